#!/bin/sh
# Runs a local session's Python workers. Spark leads their path with its zipped PySpark, which each
# would compile afresh; the installed copy is the same, and has its bytecode cached.
PYTHONPATH="${PYTHONPATH#*/pyspark.zip:}"
exec "$PYSPARK_DRIVER_PYTHON" "$@"
