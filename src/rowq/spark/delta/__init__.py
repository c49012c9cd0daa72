"""Delta tables through the `deltalake` package, with no jar.

Tasks write Parquet files into the table's folder, where no reader of Delta sees them. The driver
then adds them to the table in one commit, which also records the writer's id and the batch's
number. A batch that is run again finds its number there, and is dropped.
"""

from importlib.util import find_spec

from rowq.model.errors import missing_extra

if not find_spec("deltalake"):
    raise missing_extra("delta", "A Delta table")
