"""Runs `load` with no JVM. Its tasks and their results are pickled, as Spark would do."""

import pickle

from rowq.files import ReadOptions
from rowq.files.record import Drafter
from rowq.spark.loading import Load


def in_process(work, items):
    return [pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(work))(item))) for item in items]


def rounds(url, path, *, again=False, settle=None, executors=in_process, fields=None, **reading):
    drafter, options = Drafter({}, fields or {}), ReadOptions(**reading)
    job = Load("jobs", str(path), url, drafter, options, partitions=4, again=again, settle=settle)
    return job.rounds(executors)


def load(url, path, **options):
    return next(rounds(url, path, **options))
