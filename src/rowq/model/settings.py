"""The settings of a queue, a tenant and a shared limit. In the database, they bind everyone."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from types import NoneType
from typing import Annotated, Any, TypedDict, get_args

import msgspec

from rowq.model.draft import check_destination
from rowq.model.errors import InvalidInput
from rowq.model.filters import Where
from rowq.model.limits import UNLIMITED, brief, check_flag, check_integer, check_name
from rowq.model.payload import encode_converted, encode_json, read_json
from rowq.model.time import Duration, moment_to_micros, to_seconds

TEMPORARY_PREFIX = "temporary-"
_TEMPORARY_NAME = re.compile(TEMPORARY_PREFIX + "[0-9a-f]{32}")
# The end of a tenant's pause that lasts until `resume`.
UNTIL_RESUMED = moment_to_micros(datetime(9000, 1, 1, tzinfo=UTC), "A pause's end")
_MOST_CHOICES = 50
_LONGEST_OUTCOME = 2_000  # Every claim reads the settings, so they are kept small.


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


class Overrides(msgspec.Struct, frozen=True, omit_defaults=True):
    """Each that is None leaves the queue's setting for its tenants in force."""

    max_running: int | None = None
    rate: Rate | None = None

    def applied_to(self, settings: Settings) -> tuple[int | None, Rate | None]:
        return self.max_running or settings.tenant_max_running, self.rate or settings.tenant_rate


class LimitSettings(msgspec.Struct, frozen=True):
    """A limit that counts the messages of all the queues that name it."""

    name: str
    max_running: int | None = None
    rate: Rate | None = None
    queues: list[str] = []


class LimitChanges(TypedDict, total=False):
    max_running: int | None
    rate: Rate | None


def new_temporary_name() -> str:
    return TEMPORARY_PREFIX + os.urandom(16).hex()


def is_temporary_name(queue: str) -> bool:
    return _TEMPORARY_NAME.fullmatch(queue) is not None


def check_changes(queue: str, changes: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := changes.keys() - SettingChanges.__optional_keys__:
        known = ", ".join(SettingChanges.__annotations__)
        raise InvalidInput(f"Unknown setting {brief(min(unknown))}. The settings are {known}.")
    checked = {name: _check(name, value) for name, value in changes.items()}
    if checked.get("dead_letter") == queue:
        raise InvalidInput("A queue cannot be its own dead-letter queue.")
    if queue in checked.get("stages", ()):
        raise InvalidInput("A queue cannot be one of its own stages.")
    return checked


def check_overrides(changes: Mapping[str, Any], whose: str = "A tenant") -> dict[str, Any]:
    if unknown := changes.keys() - LimitChanges.__optional_keys__:
        raise InvalidInput(f"{whose} has no setting {brief(min(unknown))}. Use max_running, rate.")
    return {name: _check(name, value) for name, value in changes.items()}


def _check(name: str, value: object) -> Any:
    may_be_none = NoneType in get_args(Settings.__annotations__[name])
    _, check = get_args(SettingChanges.__annotations__[name])
    return None if value is None and may_be_none else check(value, name)


def _check_rate(value: object, what: str) -> Rate:
    if not isinstance(value, Rate):
        raise InvalidInput(f"{what} must be a Rate, not {brief(value)}.")
    return value


def _check_tags(tags: object, what: str) -> dict[str, str]:
    if not isinstance(tags, Mapping) or not all(isinstance(tag, str) for tag in tags.values()):
        raise InvalidInput(f"{what} must be a dict of strings.")
    encode_json(dict(tags), what)
    return dict(tags)


def _check_outcomes(given: object, what: str) -> dict[str, Any]:
    """Results by name. In a list, each name is its own result."""
    if isinstance(given, list | tuple):
        given = {check_name(name, "An outcome's name"): name for name in given}
    if given is not None and (not isinstance(given, Mapping) or len(given) > _MOST_CHOICES):
        raise InvalidInput(
            f"{what} is a list of up to {_MOST_CHOICES} names, or a dict from names to results."
        )
    outcomes = {}
    for name, result in (given or {}).items():
        text = encode_converted(result, f"The result of the outcome {brief(name)}")
        if len(text) > _LONGEST_OUTCOME:
            raise InvalidInput(f"An outcome's result is over {_LONGEST_OUTCOME:,} characters.")
        outcomes[check_name(name, "An outcome's name")] = read_json(text)
    return outcomes


def _check_stages(given: object, what: str) -> list[str]:
    if given is not None and (not isinstance(given, list | tuple) or len(given) > _MOST_CHOICES):
        raise InvalidInput(f"{what} is a list of up to {_MOST_CHOICES} queues.")
    return list(dict.fromkeys(check_destination(one, "A stage") for one in given or ()))


_check_count = partial(check_integer, low=1, high=UNLIMITED)
_check_slots = partial(check_integer, low=1, high=10_000)


class SettingChanges(TypedDict, total=False):
    """What `configure` takes, each with its check."""

    max_attempts: Annotated[int, _check_count]
    max_crashes: Annotated[int, _check_count]
    max_running: Annotated[int | None, _check_slots]
    rate: Annotated[Rate | None, _check_rate]
    dead_letter: Annotated[str | None, check_destination]
    history: Annotated[bool, check_flag]
    retention: Annotated[Duration | None, to_seconds]
    dedupe_window: Annotated[Duration, to_seconds]
    max_age: Annotated[Duration | None, partial(to_seconds, positive=True)]
    tags: Annotated[Mapping[str, str], _check_tags]
    tenant_max_running: Annotated[int | None, _check_slots]
    tenant_rate: Annotated[Rate | None, _check_rate]
    outcomes: Annotated[Mapping[str, Any] | Sequence[str] | None, _check_outcomes]
    stages: Annotated[Sequence[str] | None, _check_stages]
    limit: Annotated[str | None, check_name]
    second_person: Annotated[bool, check_flag]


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
