"""A broker and a worker's backend that reach the database through `rowq serve`."""
