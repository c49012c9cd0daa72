"""The errors that rowq raises, and the two that handlers raise to rowq.

`MessageFailed` holds a message, so it is in message.py.
"""

from datetime import timedelta
from typing import Any


class RowqError(Exception):
    """The base of every rowq error."""


class InvalidInput(RowqError, ValueError):
    """An argument, payload or file was refused. Nothing was written."""


class TooLarge(InvalidInput):
    """A payload, result or set of headers is over its size limit."""


class MissingExtra(RowqError, ImportError):
    """The feature needs a package that is not installed."""


def missing_extra(extra: str, feature: str) -> MissingExtra:
    return MissingExtra(f"{feature} needs the '{extra}' extra: pip install 'path/to/rowq[{extra}]'")


class SchemaError(RowqError):
    """The database is unmigrated, migrated by a newer rowq, or too old a server."""


class DatabaseError(RowqError):
    """The database refused a statement. The driver's error is the `__cause__`."""


class DatabaseUnavailable(DatabaseError):
    """The database could not be reached, or stayed locked. Nothing was written."""


class CommitInDoubt(DatabaseError):
    """The connection broke during COMMIT, so the write may or may not have happened."""


class TransactionAborted(DatabaseError):
    """The database aborted the caller's transaction. Roll it back and run it again."""


class LeaseLost(RowqError):
    """The caller no longer holds the message. Nothing was changed."""


class NotFound(RowqError, LookupError):
    """No such message is live or in history."""


class WaitTimeout(RowqError, TimeoutError):
    """The message had not finished in time. It is still queued."""


class Interrupted(RowqError):
    """Raised inside a handler that was told to stop; the text is the reason."""


class Retry(RowqError):
    """Raise in a handler to spend this attempt and try again after `delay`."""

    def __init__(
        self, delay: float | timedelta | None = None, reason: str = "Retry requested"
    ) -> None:
        super().__init__(reason)
        self.delay = delay


class Fail(RowqError):
    """Raise in a handler to make the message dead now, whatever attempts it has left."""


class StepFailed(Fail):
    """A workflow's step has failed for good. Unless the workflow catches this, it is dead."""

    _verb = "failed"

    def __init__(self, step: str, error: str) -> None:
        super().__init__(step, error)
        self.step, self.error = step, error

    def __str__(self) -> str:
        return f"Step {self.step!r} {self._verb}: {self.error}"


class StepTimeout(StepFailed):
    """A workflow's step, or what it waited for, did not end in time."""

    _verb = "timed out"


class Cancelled(BaseException):
    """Raised by one step of a workflow that was cancelled, or whose ttl has passed. Later steps run
    as usual, and then the workflow ends. `except Exception` does not catch it.

    `results` has an item for each child that the step had sent: its result, or else its error.
    """

    def __init__(self, step: str, reason: str, results: list[Any]) -> None:
        super().__init__(step, reason, results)
        self.step, self.reason, self.results = step, reason, results

    def __str__(self) -> str:
        return f"Step {self.step!r} was interrupted: {self.reason}"
