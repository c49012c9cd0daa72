"""What changes for a worker whose process will be replaced when it ends.

Limits say when a process makes way for a new one, for applications that leak.
"""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass

from rowq.model.errors import InvalidInput
from rowq.model.limits import brief

logger = logging.getLogger("rowq.worker")


_MEBIBYTE = 2**20


@dataclass(frozen=True)
class Limits:
    jobs: int | None = None
    memory: int | None = None  # Resident bytes.

    def reason_to_retire(self, started: int) -> str | None:
        if self.jobs is not None and started >= self.jobs:
            return f"has reached --max-jobs {self.jobs}"
        # One job always runs, or a limit below the application's own size would stop all work.
        if self.memory is not None and started:
            import psutil

            if (size := psutil.Process().memory_info().rss) > self.memory:
                return f"has passed --max-memory with {size // _MEBIBYTE} MiB"
        return None


def parse_size(text: str) -> int:
    """A bare number is refused, since other tools take it for bytes, kilobytes or megabytes."""
    found = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*([kmgt])i?b?\s*", text, re.I | re.A)
    size = found and round(float(found[1]) * 1024 ** ("kmgt".index(found[2].lower()) + 1))
    if not size:
        raise InvalidInput(f"{brief(text)} is not a size. Give one with a unit, as in 512M or 2G.")
    return int(size)


@dataclass
class Supervision:
    limits: Limits
    end_programs: Callable[[], None]  # Ends every program that its jobs have started.
    is_stuck: bool = False  # It stops because a handler would not.
    is_retiring: bool = False  # It takes no more jobs, and ends with its last.

    def should_retire(self, jobs_started: int) -> bool:
        if not self.is_retiring and (reason := self.limits.reason_to_retire(jobs_started)):
            logger.info("This process %s, so it takes no more jobs.", reason)
            self.is_retiring = True
        return self.is_retiring
