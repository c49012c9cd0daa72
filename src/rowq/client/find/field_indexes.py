from rowq.client.queue_admin import create_index as create, drop_index as drop, index_sql as sql

__all__ = ["create", "drop", "sql"]
