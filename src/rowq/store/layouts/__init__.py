"""Where messages are kept: rowq's own tables, or a table of the user's."""
