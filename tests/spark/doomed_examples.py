"""Runs both examples of the lake on a cluster, and is killed while each is merging.

The outbox has committed a batch that is not yet acknowledged. The mirror has written the files of a
merge that is not yet committed. The arguments are the URL, the master and the examples' folder.
"""

import os
import runpy
import signal
import sys
import threading
from pathlib import Path

import rowq.spark
from rowq.spark.delta.table import Snapshot

url, master, examples = sys.argv[1:]
committing = Snapshot.commit
stopped = threading.Barrier(2, lambda: os.killpg(os.getpgrp(), signal.SIGKILL))


def commit(table, batch, added, removed=(), overwrite=None):
    if table.location.endswith("mirrored_table") and removed:
        stopped.wait()
    is_committed = committing(table, batch, added, removed, overwrite)
    if table.location.endswith("outbox_to_lake"):
        stopped.wait()
    return is_committed


def run(name):
    try:
        runpy.run_path(f"{examples}/{name}.py")["main"](url, str(Path.cwd() / name))
    finally:
        stopped.abort()


Snapshot.commit = commit
conf = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "2"}
rowq.spark.session(master, conf=conf | {"spark.rowq.executorWait": "15m"})
threading.Thread(target=run, args=["mirrored_table"]).start()
run("outbox_to_lake")
