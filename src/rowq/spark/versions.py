"""What differs between the versions of PySpark that rowq supports."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

import pyarrow as pa
import pyspark
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from rowq.model.errors import RowqError

__all__ = ["SupportsTriggerAvailableNow", "arrow_schema", "check_streaming"]

# Before 4.2 Spark does not tell a source where the next batch starts. That is how rowq learns that
# the last batch was committed, so without it messages could not be acknowledged safely.
_CAN_STREAM = find_spec("pyspark.sql.streaming.datasource") is not None

if TYPE_CHECKING or _CAN_STREAM:
    from pyspark.sql.streaming.datasource import SupportsTriggerAvailableNow
else:

    class SupportsTriggerAvailableNow:
        """Stands in, so that the stream readers can be imported."""


def check_streaming() -> None:
    if not _CAN_STREAM:
        raise RowqError(
            f"Streaming from rowq needs PySpark 4.2 or later, and this is {pyspark.__version__}. "
            "Upgrade it for readStream, `run` and `export`. Batch reads, both sinks, `load` and "
            "`report` work on 4.1."
        )


def arrow_schema(schema: StructType) -> pa.Schema:
    """With timestamps in UTC, which 4.1 chooses by itself and has no argument for."""
    return to_arrow_schema(schema, timezone="UTC") if _CAN_STREAM else to_arrow_schema(schema)
