"""The data source's options, and the database that they name to executors.

Spark hands options over as text, under lower-case names.
"""

import os
import socket
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar, cast

from rowq.client.broker import Broker, connect, database_of
from rowq.client.find.search import FindOptions
from rowq.model.draft import ATTACHED_PREFIX
from rowq.model.errors import InvalidInput
from rowq.model.filters import Filter, Where, all_of, kind_filter, parse_where, tenant_filter
from rowq.model.limits import brief, check_integer, check_name
from rowq.text.times import parse_moment
from rowq.text.where import parse_where_text

T = TypeVar("T")

_SPARKS_OWN = {"checkpointlocation", "queryname", "paths"}
SQLITE_IS_LOCAL = (
    "SQLite is a file on one machine, and a cluster's executors run on others. "
    "Use a local master, or PostgreSQL, MySQL or MariaDB."
)


class Target:
    """A database's URL. It is no dataclass, since that repr would show the password."""

    def __init__(self, url: str | None, schema_name: str | None = None) -> None:
        with connect(url, schema_name=schema_name) as broker:
            database = database_of(broker)
        parsed = database.url
        if name := database.schema_name:  # Executors have another environment.
            parsed = parsed.update_query_dict({"schema_name": name})
        self.url = parsed.render_as_string(hide_password=False)
        self.is_sqlite = parsed.get_backend_name() == "sqlite"
        self._file = parsed.database if self.is_sqlite and "uri" not in parsed.query else None
        self._host = socket.gethostname()

    def connect(self, pool_size: int = 1) -> Broker:
        if self.is_sqlite and socket.gethostname() != self._host:
            raise InvalidInput(SQLITE_IS_LOCAL)
        if self._file is not None and not os.path.isdir(os.path.dirname(self._file)):
            raise InvalidInput(f"The folder of the SQLite file {self._file!r} does not exist.")
        return connect(self.url, pool_size=pool_size)


class Options:
    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = {name.lower(): value for name, value in given.items()}

    def only(self, use: str, *known: str) -> None:
        """Refuse any other option: a misspelt filter would let a stream consume too much."""
        unknown = self._given.keys() - {"url", "schemaname", *map(str.lower, known)} - _SPARKS_OWN
        if unknown:
            raise InvalidInput(
                f"{use} has no option {brief(min(unknown))}. It takes url, {', '.join(known)}."
            )

    def text(self, name: str) -> str | None:
        return self._given.get(name.lower())

    def names(self, name: str) -> list[str] | None:
        text = self.text(name)
        return None if text is None else [part.strip() for part in text.split(",")]

    def choice(self, name: str, choices: Iterable[str]) -> str:
        """The first choice is the default."""
        known = list(choices)
        if (value := self.text(name) or known[0]) not in known:
            raise InvalidInput(f"The option {name} is {' or '.join(known)}, not {brief(value)}.")
        return value

    def boolean(self, name: str) -> bool | None:
        text = self.text(name)
        if text is not None and text.lower() not in ("true", "false"):
            raise InvalidInput(f"The option {name} is true or false, not {brief(text)}.")
        return None if text is None else text.lower() == "true"

    def integer(self, name: str, default: int, low: int, high: int) -> int:
        text = self.text(name)
        if text is None:
            return default
        value = int(text) if text.isdecimal() and len(text) < 20 else text
        return check_integer(value, f"The option {name}", low, high)

    def target(self) -> Target:
        return Target(self.text("url"), self.text("schemaName"))

    def queue(self) -> str:
        name = check_name(self.text("queue"), "The option queue")
        if name.startswith(ATTACHED_PREFIX):
            raise InvalidInput(
                f"{brief(name)} is an attached table. Use Spark's JDBC source on the table itself."
            )
        return name

    @property
    def reads_history(self) -> bool:
        return self.choice("table", ("messages", "history")) == "history"

    @property
    def partitions(self) -> int:
        return self.integer("numPartitions", 4, 1, 1_000)

    @property
    def where(self) -> Where | None:
        text = self.text("where")
        return None if text is None else parse_where_text(text)

    @property
    def test(self) -> Filter | None:
        """Which messages a stream takes."""
        kind, tenant = kind_filter(self.text("kind")), tenant_filter(self.text("tenant"))
        return all_of(all_of(kind, parse_where(self.where)), tenant)

    def criteria(self) -> FindOptions:
        names = ("kind", "key", "group", "tenant")
        found: dict[str, Any] = {name: self.text(name) for name in names}
        for name in ("since", "until"):
            if (text := self.text(name)) is not None:
                found[name] = parse_moment(text, f"The option {name}")
        return cast(FindOptions, found | {"where": self.where})


def split(whole: Sequence[T], partitions: int) -> list[Sequence[T]]:
    """Into at most that many runs of about one length."""
    count = min(partitions, len(whole))
    return [whole[len(whole) * n // count : len(whole) * (n + 1) // count] for n in range(count)]
