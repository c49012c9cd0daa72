"""Loads a folder with no JVM, and kills itself at the step that it is told."""

import os
import signal
import sys

from rowq.store.pipeline import staging
from tests.spark.loading import load

url, folder, step = sys.argv[1:]


def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)


if step == "staged":
    staging.publish_files = die
elif step == "recorded":  # Inside the transaction, with the files recorded and no message sent.
    staging.publish = die
elif step == "sent":  # Inside it too, with the messages sent.
    staging.close = die
else:
    staging.totals = die
load(url, folder)
