"""Calls the data source as Spark does, with no JVM."""

import pickle
import re
from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa
from deltalake import DeltaTable
from pyspark import cloudpickle
from pyspark.sql import types
from pyspark.sql.pandas.types import from_arrow_schema

from rowq.spark.columns import HISTORY
from rowq.spark.datasource import RowqDataSource

TYPES = {
    "BIGINT": types.LongType(),
    "INT": types.IntegerType(),
    "STRING": types.StringType(),
    "TIMESTAMP": types.TimestampType(),
}
START = {"batch": 0, "mark": 0}


def schema_of(*names, payload=None):
    kinds = {name: TYPES[HISTORY[name]] for name in names or HISTORY}
    kinds |= {"payload": payload} if payload else {}
    return types.StructType([types.StructField(name, kind) for name, kind in kinds.items()])


def source(url, **options):
    return RowqDataSource({"url": url, **{name: str(value) for name, value in options.items()}})


class Query:
    """One run of a streaming query. Dropping it is as good as killing its driver."""

    def __init__(self, url, schema=None, **options):
        self._source, self._schema = source(url, **options), schema or schema_of()
        self.reader = self._source.streamReader(self._schema)

    def next(self, start):
        return self.reader.latestOffset(start, None)

    def rows(self, start, end):
        return self.read(self.reader.partitions(start, end))

    def read(self, partitions):
        return _read(self._source.streamReader(self._schema), partitions)

    def drain(self, start=START):
        """The rows of each batch until there is none, and the offset reached."""
        batches = []
        while (end := self.next(start)) != start:
            batches.append(self.rows(start, end))
            start = end
        return batches, start


def read_table(url, schema=None, **options):
    reader = source(url, **options).reader(schema or schema_of())
    return _read(reader, reader.partitions())


def _read(reader, partitions):
    reader, partitions = pickle.loads(pickle.dumps((reader, partitions)))
    return [row for part in partitions for batch in reader.read(part) for row in batch.to_pylist()]


def writer_for(url, rows: pa.Table, **options):
    schema = from_arrow_schema(rows.schema, prefer_timestamp_ntz=True)
    return source(url, queue="jobs", **options).writer(schema, False)


def task(writer, rows: pa.Table):
    return writer.write(iter(rows.to_batches()))


def write(url, rows: pa.Table, **options):
    writer = writer_for(url, rows, **options)
    writer.commit([task(writer, rows)])


def ids(rows):
    return [row["id"] for row in rows]


def payloads(queue, state="live"):
    return [message.payload for message in queue.find(state)]


def count(engine, source):
    with engine.connect() as conn:
        return conn.scalar(sa.text(f"SELECT COUNT(*) FROM {source}"))


def finish(queue, items):
    queue.send_many(items)
    for delivery in queue.receive(len(items)):
        delivery.ack()


def python_in(page):
    """A page's code, with absolute paths: the shared JVM stays in the folder where it started."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    text = text.replace('"out/', f'"{Path.cwd()}/out/')
    text = text.replace("sqlite:///shop.db", f"sqlite:///{Path.cwd()}/shop.db")
    return re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)


def in_process(work, items):
    """Stands for Spark's executors. What it is given must survive the journey to one."""
    return [pickle.loads(cloudpickle.dumps(work))(item) for item in items]


def lake_rows(path, order):
    return sorted(pa.table(DeltaTable(path).scan()).to_pylist(), key=lambda row: row[order])
