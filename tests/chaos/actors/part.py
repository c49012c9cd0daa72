"""What every actor knows: its name, the queues, and how to put something on record."""

import json
import os
import random
import signal
import threading
import time
import traceback
from pathlib import Path

EXACTLY_ONCE, AT_LEAST_ONCE, HTTP, STREAM = "exactly_once", "at_least_once", "http", "stream"
AT_MOST_ONCE, REMOTE, TENANTS, WORKFLOWS = "at_most_once", "remote", "tenants", "workflows"
MIRRORED = "chaos_mirrored"  # A table.
LEASE_SECONDS = 2
CONCURRENCY = 4
TENANT_MAX_RUNNING = 2
CHILD_QUEUES = (AT_LEAST_ONCE, HTTP, REMOTE)  # A workflow sends one child to each.


class Part:
    """One life of one actor. Its name is new after each restart."""

    def __init__(self) -> None:
        self.name = os.environ["CHAOS_NAME"]
        self.is_remote = self.name.startswith("remote")
        self.folder = Path(os.environ["CHAOS_FOLDER"])
        self.queues = os.environ["CHAOS_QUEUES"].split(",")
        self.random = random.Random(f"{os.environ['CHAOS_SEED']} {self.name}")
        self.largest_batch = int(os.environ["CHAOS_BATCH"])
        self.pause = float(os.environ["CHAOS_PAUSE"])
        self.is_over = False
        threading.excepthook = _die
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "is_over", True))

    def record(self, event: str, **facts: object) -> None:
        # To a pipe, which no file quota can refuse. A short write is never mixed with another's.
        line = json.dumps({"event": event, "by": self.name, "at": time.monotonic(), **facts})
        os.write(1, line.encode() + b"\n")

    def begin_run(self, payload: dict, claimed_at: str, **facts: object) -> str:
        """Note that this actor holds a message. The run's name is to be the message's result."""
        run = os.urandom(8).hex()
        self.record("started", run=run, name=payload["name"], claimed_at=claimed_at, **facts)
        return run


def _die(failure: threading.ExceptHookArgs) -> None:
    traceback.print_exception(failure.exc_value)
    os._exit(1)
