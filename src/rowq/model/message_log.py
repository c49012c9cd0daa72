"""Log records about one message. They name it in attributes, for collectors to index."""

import logging
from typing import Any, NamedTuple

from rowq.model.error_text import is_fit_for_logs, own_frames, summary_of, traceback_of
from rowq.model.row import Row

# The prefix keeps them apart from an application's `extra=`, which may not overwrite an attribute.
RECORD_FIELDS = ("rowq_id", "rowq_queue", "rowq_kind", "rowq_attempt")


class Subject(NamedTuple):
    id: Any
    queue: str
    kind: str | None
    attempt: int

    @classmethod
    def of(cls, row: Row) -> "Subject":
        return cls(row.id, row.queue, row.kind, row.attempts)

    def mark(self, record: logging.LogRecord) -> None:
        record.__dict__.update(zip(RECORD_FIELDS, self, strict=True))

    def log(
        self,
        logger: logging.Logger,
        level: int,
        text: str,
        *values: object,
        error: BaseException | None = None,
    ) -> None:
        """`text` goes on from the message's name."""
        if not logger.isEnabledFor(level):
            return
        info = None if error is None else (type(error), error, own_frames(error.__traceback__))
        path, line, function, _ = logger.findCaller(stacklevel=2)
        text, values = f"Message %r in %r {text}", (self.id, self.queue, *values)
        record = logger.makeRecord(logger.name, level, path, line, text, values, info, function)
        if error is not None and not is_fit_for_logs(error):
            record.exc_text = traceback_of(error) or summary_of(error)  # Formatters prefer this.
        self.mark(record)
        logger.handle(record)


class Death(NamedTuple):
    """Noted as a transaction stores it, and logged once that has committed."""

    subject: Subject
    error: str | None
    dead_letter: str | None

    def log(self) -> None:
        text, logger = "%s: %r", logging.getLogger("rowq")
        self.subject.log(logger, logging.ERROR, text, fate(self.dead_letter), self.error)


def fate(dead_letter: str | None) -> str:
    return "is dead" if dead_letter is None else f"is dead, and moves to {dead_letter!r}"
