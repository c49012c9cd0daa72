"""A queue's settings, which live in the database and bind every process."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import msgspec

from rowq.model.draft import check_destination
from rowq.model.errors import InvalidInput
from rowq.model.filters import Where
from rowq.model.limits import UNLIMITED, brief, check_integer, check_max_attempts, check_name
from rowq.model.payload import encode_json
from rowq.model.people import check_outcomes, check_stages
from rowq.model.time import Duration, to_seconds

TEMPORARY_PREFIX = "temporary-"
_TEMPORARY_NAME = re.compile(TEMPORARY_PREFIX + "[0-9a-f]{32}")
MOST_RUNNING = 10_000


@dataclass(frozen=True, init=False)
class Rate:
    """At most `limit` messages start in any span of `per` seconds."""

    limit: int
    per: float

    def __init__(self, limit: int, per: Duration = 1) -> None:
        object.__setattr__(self, "limit", check_integer(limit, "A rate's limit", 1, UNLIMITED))
        object.__setattr__(self, "per", to_seconds(per, "per", positive=True))


class Settings(msgspec.Struct, frozen=True, omit_defaults=True):
    """Durations are seconds."""

    paused: bool = False
    max_attempts: int = 10
    max_crashes: int = 3
    max_running: int | None = None
    rate: Rate | None = None
    dead_letter: str | None = None
    history: bool = True
    retention: float | None = 7 * 86_400.0
    dedupe_window: float = 0.0
    max_age: float | None = None
    tags: dict[str, str] = {}
    idle: float | None = None  # Set on temporary queues only.
    # `max_running` and `rate` for each tenant that has none of its own.
    tenant_max_running: int | None = None
    tenant_rate: Rate | None = None
    outcomes: dict[str, Any] = {}  # The results that may finish a case, by name. With none, any.
    stages: list[str] = []  # The queues that a person may move a case to. With none, any.
    limit: str | None = None  # The name of a limit that it shares with other queues.
    second_person: bool = False  # Only people take its cases, and none who held them before.
    sqs: dict[str, Any] = {}  # What the SQS front end keeps about the queue.


PUBLIC_FIELDS = {name: kind for name, kind in Settings.__annotations__.items() if name != "sqs"}


def is_limited(settings: Settings) -> bool:
    return not (settings.max_running is None and settings.rate is None and settings.limit is None)


class Description(msgspec.Struct, frozen=True):
    """A queue that exists. Times are the database's, in microseconds."""

    settings: Settings
    created_at: int | None  # Of its first settings; None if it has never had any.
    now: int


class SettingChanges(TypedDict, total=False):
    max_attempts: int
    max_crashes: int
    max_running: int | None
    rate: Rate | None
    dead_letter: str | None
    history: bool
    retention: Duration | None
    dedupe_window: Duration
    max_age: Duration | None
    tags: Mapping[str, str]
    tenant_max_running: int | None
    tenant_rate: Rate | None
    outcomes: Mapping[str, Any] | Sequence[str] | None
    stages: Sequence[str] | None
    second_person: bool
    limit: str | None


def new_temporary_name() -> str:
    return TEMPORARY_PREFIX + os.urandom(16).hex()


def is_temporary_name(queue: str) -> bool:
    return _TEMPORARY_NAME.fullmatch(queue) is not None


def check_changes(queue: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := changes.keys() - _CHECKS.keys():
        known = ", ".join(_CHECKS)
        raise InvalidInput(f"Unknown setting {brief(min(unknown))}. The settings are {known}.")
    checked = {name: _CHECKS[name](value) for name, value in changes.items()}
    if checked.get("dead_letter") == queue:
        raise InvalidInput("A queue cannot be its own dead-letter queue.")
    if queue in checked.get("stages", ()):
        raise InvalidInput("A queue cannot be one of its own stages.")
    return checked


def check_max_running(value: object, what: str) -> int | None:
    return None if value is None else check_integer(value, what, 1, MOST_RUNNING)


def check_rate(value: object, what: str) -> Rate | None:
    if value is not None and not isinstance(value, Rate):
        raise InvalidInput(f"{what} must be a Rate, not {brief(value)}.")
    return value


def _optional(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else check(value)


def _instance_of(expected: type, what: str) -> Callable[[Any], Any]:
    def check(value: object) -> object:
        if not isinstance(value, expected):
            raise InvalidInput(f"{what} must be a {expected.__name__}, not {brief(value)}.")
        return value

    return check


def _check_tags(tags: object) -> dict[str, str]:
    if not isinstance(tags, Mapping) or not all(isinstance(tag, str) for tag in tags.values()):
        raise InvalidInput("tags must be a dict of strings.")
    encode_json(dict(tags), "tags")
    return dict(tags)


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "max_attempts": check_max_attempts,
    "max_crashes": lambda value: check_integer(value, "max_crashes", 1, UNLIMITED),
    "max_running": lambda value: check_max_running(value, "max_running"),
    "rate": lambda value: check_rate(value, "rate"),
    "dead_letter": _optional(lambda value: check_destination(value, "dead_letter")),
    "history": _instance_of(bool, "history"),
    "retention": _optional(lambda value: to_seconds(value, "retention")),
    "dedupe_window": lambda value: to_seconds(value, "dedupe_window"),
    "max_age": _optional(lambda value: to_seconds(value, "max_age", positive=True)),
    "tags": _check_tags,
    "tenant_max_running": lambda value: check_max_running(value, "tenant_max_running"),
    "tenant_rate": lambda value: check_rate(value, "tenant_rate"),
    "outcomes": check_outcomes,
    "stages": check_stages,
    "limit": _optional(lambda value: check_name(value, "limit")),
    "second_person": _instance_of(bool, "second_person"),
}


@dataclass
class Setup:
    """The settings and subscriptions that a program has made, to give a test's database."""

    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # By queue.
    limits: dict[str, dict[str, Any]] = field(default_factory=dict)  # Shared ones, by name.
    # By topic and queue.
    subscriptions: dict[tuple[str, str], Where | None] = field(default_factory=dict)

    def forget_queue(self, queue: str) -> None:
        self.settings.pop(queue, None)
        for subscription in [one for one in list(self.subscriptions) if one[1] == queue]:
            self.subscriptions.pop(subscription, None)
