"""Runs operations: on rowq's own connections or the caller's, sync or async."""
