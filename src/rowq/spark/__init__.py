"""The `rowq` data source for Spark, and the pipeline's jobs. See docs/spark.md."""

from importlib.util import find_spec

from rowq.model.errors import missing_extra

if not (find_spec("pyspark") and find_spec("pyarrow")):
    raise missing_extra("spark", "The pipeline")

from rowq.spark.datasource import register
from rowq.spark.jobs import export, mirror, preview, run
from rowq.spark.loading import load
from rowq.spark.outputs import delta_writer
from rowq.spark.reporting import report
from rowq.spark.sessions import session

__all__ = [
    "delta_writer",
    "export",
    "load",
    "mirror",
    "preview",
    "register",
    "report",
    "run",
    "session",
]
