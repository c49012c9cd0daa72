"""The options that choose messages."""

import contextlib
import json
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

from rowq.cli.options import OptionGroup, WhereTexts, moment_option, option, where_of

if TYPE_CHECKING:
    from rowq import Queue, Selection

Kind = Annotated[str | None, option("--kind", metavar="NAME", help="Of this kind.")]
Tenant = Annotated[str | None, option("--tenant", metavar="NAME", help="Of this tenant.")]


@dataclass
class Filters(OptionGroup):
    state: Annotated[
        list[str] | None,
        option("--state", metavar="STATE", help="A state, or live, finished or all. Repeatable."),
    ] = None
    where: WhereTexts = None
    id: Annotated[
        list[str] | None, option("--id", metavar="ID", help="With this id. Repeatable.")
    ] = None
    kind: Kind = None
    key: Annotated[str | None, option("--key", metavar="KEY", help="With this key.")] = None
    group: Annotated[str | None, option("--group", metavar="KEY", help="In this group.")] = None
    tenant: Tenant = None
    parent: Annotated[
        int | None, option("--parent", metavar="ID", help="Children of this workflow.")
    ] = None
    assignee: Annotated[
        str | None, option("--assignee", metavar="NAME", help="Assigned to this person.")
    ] = None
    error: Annotated[
        str | None, option("--error", metavar="TEXT", help="Whose last error contains this.")
    ] = None
    error_group: Annotated[
        str | None,
        option("--error-group", metavar="GROUP", help="As `count --by error_group` shows it."),
    ] = None
    min_attempts: Annotated[
        int | None, option("--min-attempts", metavar="N", help="Tried at least this often.")
    ] = None
    since: Annotated[
        datetime | None, moment_option("--since", "Sent, or in history ended, at or after this.")
    ] = None
    until: Annotated[
        datetime | None, moment_option("--until", "Sent, or in history ended, before this.")
    ] = None

    def states(self, default: str) -> list[str]:
        return [
            name.strip().lower() for text in self.state or [default] for name in text.split(",")
        ]

    def select(self, queue: "Queue", default_state: str = "live") -> "Selection":
        from rowq.client.find.selection import with_ids
        from rowq.model.filters import only_given

        given = only_given(
            kind=self.kind,
            key=self.key,
            group=self.group,
            tenant=self.tenant,
            parent=self.parent,
            assignee=self.assignee,
            error=self.error,
            error_group=self.error_group,
            min_attempts=self.min_attempts,
            since=self.since,
            until=self.until,
            where=where_of(self.where),
        )
        found = queue.find(self.states(default_state), **given)
        return with_ids(found, list(map(message_id, self.id))) if self.id else found


def message_id(text: str) -> Any:
    """A number, or an attached table's key: text, or a JSON array if it has several parts."""
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(text)
        if type(value) is list:
            return tuple(value)
        if type(value) is int and str(value) == text:
            return value
    return text
