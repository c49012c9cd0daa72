"""An edit whose messages have been counted, and what has become of it."""

from collections.abc import Collection
from typing import Any, Self

import msgspec

from rowq.model.trail import NOBODY, Author

# How long after its count an edit may be confirmed, or taken up again after a failure.
VALID_SECONDS = 3_600
KEPT_SECONDS = 86_400  # How long its page goes on telling what was changed.
# A count that has stored nothing for this long has probably lost its server.
SILENT_SECONDS = 60
_EXAMPLES = 5


class EditRequest(msgspec.Struct, frozen=True):
    queue: str
    action: str
    criteria: dict[str, str]  # The search, as it was typed.


class Answer(msgspec.Struct, frozen=True):
    """What an edit is confirmed with."""

    value: str = ""  # Such as the queue to move to. Empty for an edit that asks nothing.
    author: Author = NOBODY


class Aftermath(msgspec.Struct, frozen=True):
    """Of the messages that were changed, those for which the edit is not the whole truth."""

    asked: int = 0  # They run on, and were only asked to stop.
    stuck: int = 0  # They will not run when they fall due.
    examples: list[Any] = []  # The ids of the first few of those.

    def __add__(self, other: "Aftermath") -> "Aftermath":
        examples = [*self.examples, *other.examples][:_EXAMPLES]
        return Aftermath(self.asked + other.asked, self.stuck + other.stuck, examples)


class Tally(msgspec.Struct):
    changed: int = 0
    skipped: int = 0
    aftermath: Aftermath = msgspec.field(default_factory=Aftermath)

    def become_sum_of(self, parts: Collection["Tally"]) -> Self:
        self.changed = sum(one.changed for one in parts)
        self.skipped = sum(one.skipped for one in parts)
        self.aftermath = sum((one.aftermath for one in parts), Aftermath())
        return self


class Confirmation(msgspec.Struct, frozen=True):
    name: str  # Random, and so hard to guess.
    request: EditRequest
    counts: dict[str, int]  # By state.
    is_counted: bool
    error: str | None  # Why the count failed.
    answer: Answer | None  # None until it is confirmed.
    age: float  # Seconds since the count last stored anything.
    tally: Tally

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    @property
    def remaining(self) -> int:
        return self.total - self.tally.changed - self.tally.skipped

    @property
    def is_expired(self) -> bool:
        return self.age > VALID_SECONDS

    @property
    def is_counting(self) -> bool:
        return not self.is_counted and self.error is None and self.age < SILENT_SECONDS
