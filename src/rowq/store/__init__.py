"""Every SQL statement, by concept. An operation is a generator that yields statements."""
