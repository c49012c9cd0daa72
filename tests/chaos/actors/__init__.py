"""The programs that a fault run starts. Each records what it tried and what it was told."""
