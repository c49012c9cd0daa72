"""The declared schema, its numbered upgrades, and the migrator that applies them."""
