"""The shortcut that most acks take, in the form that is quickest on each database."""
