"""A spark-submit job that copies `jobs` to `copies`, and is killed in its second batch."""

import os
import signal
import sys

import rowq.spark
from rowq.spark.datasource import RowqDataSource
from rowq.spark.options import Options
from rowq.spark.readers import QueueReader
from rowq.spark.writers import StreamWriter

url, checkpoint, fatal_step = sys.argv[1:]
GROUP = os.getpgrp()  # The JVM, and every Python process of the driver.


def reach(step):
    if step == fatal_step:
        with open(f"{step}.log", "a") as log:
            log.write(".")
            if log.tell() == 2:
                log.flush()
                os.killpg(GROUP, signal.SIGKILL)


class Reader(QueueReader):
    def latestOffset(self, start, limit):
        reach("committed")
        end = super().latestOffset(start, limit)
        reach("assigned")
        return end


class Writer(StreamWriter):
    def write(self, iterator):
        staged = super().write(iterator)
        reach("staged")
        return staged

    def commit(self, messages, batchId):
        super().commit(messages, batchId)
        reach("published")


class Doomed(RowqDataSource):
    def streamReader(self, schema):
        return Reader(Options(self.options), schema)

    def streamWriter(self, schema, overwrite):
        return Writer(Options(self.options), schema)


spark = rowq.spark.session()
spark.dataSource.register(Doomed)
rows = spark.readStream.format("rowq").load(url=url, queue="jobs", maxRowsPerTrigger=10)
sink = {"url": url, "queue": "copies", "layout": "messages", "checkpointLocation": checkpoint}
rows.writeStream.format("rowq").trigger(availableNow=True).start(**sink).awaitTermination()
