"""What the server needs of the database beyond the public API. Nothing here speaks HTTP."""
