"""A spark-submit job that is killed while each of its queries is at another step of a batch.

Each argument after the URL names a step, and the queue that a query copies to `STEP-copies`. The
query stops for good when its second batch reaches that step. The last to stop kills the job.
"""

import os
import signal
import sys
from pathlib import Path

import rowq.spark
from rowq.spark.datasource import RowqDataSource
from rowq.spark.options import Options
from rowq.spark.readers import QueueReader
from rowq.spark.writers import StreamWriter

url, *steps = sys.argv[1:]
FOLDER = Path.cwd()
GROUP = os.getpgrp()  # The JVM, this process, and the sources' processes.


def reach(step, queue):
    if queue.removesuffix("-copies") != step:
        return
    with (FOLDER / f"{step}.log").open("a") as log:
        log.write(".")
        if log.tell() < 2:
            return
    (FOLDER / f"{step}.stopped").touch()
    if len(list(FOLDER.glob("*.stopped"))) == len(steps):
        os.killpg(GROUP, signal.SIGKILL)
    signal.pause()  # Spark's daemon hangs up on its workers once the JVM is gone.


class Reader(QueueReader):
    def latestOffset(self, start, limit):
        reach("committed", self._queue)
        end = super().latestOffset(start, limit)
        reach("assigned", self._queue)
        return end


class Writer(StreamWriter):
    def write(self, iterator):
        staged = super().write(iterator)
        reach("staged", self._to.name)
        return staged

    def commit(self, messages, batchId):
        super().commit(messages, batchId)
        reach("published", self._to.name)


class Doomed(RowqDataSource):
    def streamReader(self, schema):
        return Reader(Options(self.options), schema)

    def streamWriter(self, schema, overwrite):
        return Writer(Options(self.options), schema)


spark = rowq.spark.session()
spark.dataSource.register(Doomed)
for step in steps:
    rows = spark.readStream.format("rowq").load(url=url, queue=step, maxRowsPerTrigger=10)
    sink = {"url": url, "queue": f"{step}-copies", "layout": "messages", "checkpointLocation": step}
    rows.writeStream.format("rowq").trigger(availableNow=True).start(**sink)
spark.streams.awaitAnyTermination()
