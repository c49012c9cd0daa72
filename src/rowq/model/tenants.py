"""A tenant's own settings, its figures, and what erasing it has done."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypedDict

import msgspec

from rowq.model.errors import InvalidInput
from rowq.model.filters import Column
from rowq.model.limits import brief, check_name
from rowq.model.row import LIVE_STATES
from rowq.model.settings import Rate, Settings, check_max_running, check_rate
from rowq.model.time import moment_to_micros

# The end of a pause that lasts until `resume`.
UNTIL_RESUMED = moment_to_micros(datetime(9000, 1, 1, tzinfo=UTC), "A pause's end")
# Filters on the pause of a message's tenant.
TENANT_IS_PAUSED = Column("tenant_pause", "=", "any")
TENANT_AWAITS_RESUME = Column("tenant_pause", "=", "until resumed")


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


class TenantStats(msgspec.Struct, frozen=True):
    """A tenant's live messages in one queue, and the limits in force for it."""

    queue: str
    tenant: str | None  # None stands for the messages that have no tenant.
    scheduled: int = 0
    ready: int = 0
    running: int = 0
    retrying: int = 0
    held: int = 0
    assigned: int = 0
    blocked: int = 0
    oldest_ready_age: float | None = None  # Seconds; None when nothing is ready.
    max_running: int | None = None
    rate: Rate | None = None
    paused: bool = False
    paused_until: datetime | None = None  # None too if it is paused until resumed.

    @property
    def live(self) -> int:
        return sum(getattr(self, state) for state in LIVE_STATES)


class Erasure(msgspec.Struct, frozen=True):
    """What `erase` has done. Unless it is complete, a worker's or a server's upkeep finishes it."""

    tenant: str
    is_complete: bool
    removed: dict[str, int]  # Rows by table, with those of earlier tries.
    running: int  # Messages that a job or a stream still holds.
    # These may have written the tenant's messages outside the database, where rowq cannot reach.
    exports: list[str]
    streams: list[str]


def tenant_filter(tenant: str | None) -> Column | None:
    return None if tenant is None else Column("tenant", "=", check_name(tenant, "tenant"))


def check_overrides(changes: Mapping[str, Any], whose: str = "A tenant") -> dict[str, Any]:
    checks = {"max_running": check_max_running, "rate": check_rate}
    if unknown := changes.keys() - checks.keys():
        raise InvalidInput(f"{whose} has no setting {brief(min(unknown))}. Use max_running, rate.")
    return {name: checks[name](value, name) for name, value in changes.items()}
