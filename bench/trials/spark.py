"""rowq's data source beside Spark's JDBC source and writer: the same rows, columns and table."""

import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import sqlalchemy as sa
from pyspark.sql import DataFrame, Observation, SparkSession, functions

import rowq.spark
from bench.child import Figures, TrialFailed, expect
from bench.timing import QUEUE
from bench.trials.tables import Tables

_JDBC_DRIVER = Path("/usr/share/java/postgresql.jar")
_PARTITIONS = 2
_PAYLOAD_BYTES = 200
_WARM_UP_ROWS = 20_000  # Starts Python's workers and lets the JVM compile.
_FIELDS = "n BIGINT, customer STRING, total DECIMAL(10, 2), paid BOOLEAN, at TIMESTAMP"
_FIVE_FIELDS = (
    """concat('{"n":', n, ',"customer":"c', mod(n, 1000), '","total":', mod(n, 500), '.25', """
    """',"paid":true,"at":"', to_char(timestamp '2030-01-01' + n * interval '1 s', """
    """'YYYY-MM-DD"T"HH24:MI:SS"Z"'), '"}')"""
)
_STORED_AS = {"key": "dedupe_key", "group": "group_key", "due_at": "ready_at"}


def read(url: str, count: int, source: str) -> Figures:
    tables = Tables(url)
    tables.add_history(count, payload=tables.padded_payload(_PAYLOAD_BYTES))
    tables.run("VACUUM rowq_history")  # Or the first reader would pay for marking the rows.
    tables.settle_down()
    spark = _session()

    def ours() -> DataFrame:
        options = {"url": url, "table": "history", "numPartitions": _PARTITIONS}
        return spark.read.format("rowq").load(**options)

    columns = ", ".join(f'{_STORED_AS.get(name, name)} AS "{name}"' for name in ours().columns)

    def jdbc() -> DataFrame:
        return spark.read.format("jdbc").load(
            **_jdbc_options(url),
            dbtable=f"(SELECT {columns} FROM rowq_history) history",
            partitionColumn="history_id",
            lowerBound=1,
            upperBound=count + 1,
            numPartitions=_PARTITIONS,
            fetchsize=10_000,
        )

    load = ours if source == "rowq" else jdbc
    _discard(load())  # A whole pass, so that both are timed with a warm JVM and warm caches.
    return _timed(count, lambda: expect("Rows read", _discard(load()), count))


def write(url: str, count: int, sink: str) -> Figures:
    tables, spark = Tables(url), _session()

    def records(rows: int) -> DataFrame:
        padding = f"repeat('0', {_PAYLOAD_BYTES - 32}) AS pad"
        return spark.range(rows, numPartitions=_PARTITIONS).selectExpr("id AS n", padding)

    def ours(rows: int) -> None:
        records(rows).write.save(format="rowq", mode="append", url=url, queue=QUEUE)

    def jdbc(rows: int) -> None:
        _insert_by_jdbc(records(rows), url)

    return _timed_sends(tables, count, ours if sink == "rowq" else jdbc)


def load(url: str, count: int, loader: str) -> Figures:
    """Spark's reader is given the schema, which spares it a pass over the file."""
    tables, spark, pad = Tables(url), _session(), "0" * (_PAYLOAD_BYTES - 32)
    folder = Path(tempfile.mkdtemp())
    for rows in {min(_WARM_UP_ROWS, count), count}:
        with (folder / f"{rows}.jsonl").open("w") as file:
            file.writelines(f'{{"n":{n},"pad":"{pad}"}}\n' for n in range(rows))

    def ours(rows: int) -> None:
        rowq.spark.load(spark, QUEUE, folder / f"{rows}.jsonl", url=url, partitions=_PARTITIONS)

    def jdbc(rows: int) -> None:
        _insert_by_jdbc(spark.read.json(f"{folder}/{rows}.jsonl", "n BIGINT, pad STRING"), url)

    figures = _timed_sends(tables, count, ours if loader == "rowq" else jdbc)
    return figures | ({"MB at peak": _largest_python()} if loader == "rowq" else {})


def run(url: str, count: int, job: str) -> Figures:
    """JDBC's job is not exactly once: a kill before its last statement would write rows twice."""
    tables, spark, folder = Tables(url), _session(), Path(tempfile.mkdtemp())
    tables.run("CREATE TABLE done (LIKE rowq_messages)")

    def ours(out: Path) -> None:
        options = {"schema": _FIELDS, "stream": out.name, "partitions": _PARTITIONS}
        rowq.spark.run(spark, QUEUE, out, url=url, once=True, **options)

    def jdbc(out: Path) -> None:
        first, last = tables.row("SELECT min(id), max(id) FROM rowq_messages")
        rows = spark.read.format("jdbc").load(
            **_jdbc_options(url),
            dbtable="(SELECT id, payload::text FROM rowq_messages) messages",
            partitionColumn="id",
            lowerBound=first,
            upperBound=last + 1,
            numPartitions=_PARTITIONS,
            fetchsize=10_000,
        )
        typed = rows.select(functions.from_json("payload", _FIELDS).alias("fields"))
        typed.select("fields.*").write.parquet(str(out))
        tables.run(
            f"WITH gone AS (DELETE FROM rowq_messages WHERE id <= {last} RETURNING *) "
            "INSERT INTO done SELECT * FROM gone"
        )

    def timed(name: str, rows: int) -> Figures:
        tables.run("TRUNCATE rowq_messages")
        tables.send(rows, payload=_FIVE_FIELDS)
        tables.run("VACUUM rowq_messages")
        tables.settle_down()
        figures = _timed(rows, lambda: (ours if job == "rowq" else jdbc)(folder / name))
        sums = spark.read.parquet(str(folder / name)).selectExpr("count(at)", "sum(n)").first()
        expect("Rows, and the sum of n", tuple(sums), (rows, rows * (rows + 1) // 2))
        expect("Messages left", tables.count("rowq_messages"), 0)
        return figures

    timed("warm", min(_WARM_UP_ROWS, count))
    return timed("timed", count)


def _largest_python() -> float:
    """The peak of the driver or of a task's process. Records of a load pass through no JVM."""
    here = psutil.Process()
    pythons = [one for one in (here, *here.children(recursive=True)) if one.name() != "java"]
    statuses = "".join(Path(f"/proc/{one.pid}/status").read_text() for one in pythons)
    return max(map(int, re.findall(r"VmHWM:\s+(\d+) kB", statuses))) * 1024 / 1e6


def _insert_by_jdbc(records: DataFrame, url: str) -> None:
    messages = records.selectExpr(f"'{QUEUE}' AS queue", "to_json(struct(*)) AS payload")
    tuning = {"reWriteBatchedInserts": "true", "batchsize": 10_000}
    messages.write.save(
        format="jdbc", mode="append", dbtable="rowq_messages", **_jdbc_options(url), **tuning
    )


def _timed_sends(tables: Tables, count: int, save: Callable[[int], None]) -> Figures:
    save(min(_WARM_UP_ROWS, count))
    tables.run("TRUNCATE rowq_messages")
    tables.settle_down()
    figures = _timed(count, lambda: save(count))
    found = tables.row("SELECT count(*), count(DISTINCT payload::json ->> 'n') FROM rowq_messages")
    expect("Messages, and distinct ones", found, (count, count))
    return figures


def _session() -> SparkSession:
    if not _JDBC_DRIVER.exists():
        raise TrialFailed(
            f"{_JDBC_DRIVER} is missing. Run `apt-get install libpostgresql-jdbc-java`."
        )
    conf = {
        "spark.driver.extraClassPath": str(_JDBC_DRIVER),
        "spark.driver.extraJavaOptions": f"-Djava.io.tmpdir={tempfile.gettempdir()}",
    }
    return rowq.spark.session(f"local[{_PARTITIONS}]", conf=conf)


def _jdbc_options(url: str) -> dict[str, str]:
    parts = sa.make_url(url)
    return {
        "url": f"jdbc:postgresql://{parts.host}:{parts.port}/{parts.database}",
        "driver": "org.postgresql.Driver",
        "user": str(parts.username),
        "password": str(parts.password),
    }


def _discard(rows: DataFrame) -> int:
    """Reads every column, which `count()` would let the JDBC source leave out."""
    seen = Observation()
    rows.observe(seen, functions.count("*").alias("rows")).write.save(format="noop", mode="append")
    return int(seen.get["rows"])


def _timed(count: int, work: Callable[[], object]) -> Figures:
    started = time.monotonic()
    work()
    seconds = time.monotonic() - started
    return {"s": seconds, "rows/s": count / seconds}
