"""A mirror's steps in the database, and its administration. Nothing here needs Spark."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from rowq.client.broker import Broker
from rowq.model.errors import DatabaseError, DatabaseUnavailable, InvalidInput, NotFound
from rowq.model.limits import brief, check_name
from rowq.model.payload import read_json
from rowq.pipeline.outages import OUTAGE, read, write
from rowq.store.pipeline import mirrors
from rowq.store.pipeline.mirrors import (
    MirroredColumn as MirroredColumn,
    MirroredTable as MirroredTable,
    MirrorInfo,
)
from rowq.store.table import PrimaryKey as PrimaryKey, Records as Records

_PAGE_ROWS = 1_000
_REMOVED_AT_ONCE = 5_000


class Changes(NamedTuple):
    ids: list[int]
    keys: list[PrimaryKey] | None  # Each once. None if the whole table must be copied.


def list_mirrors(broker: Broker) -> list[MirrorInfo]:
    return read(broker, mirrors.listing, seconds=0)


def describe(
    broker: Broker, name: str, columns: Sequence[str] | None, seconds: float = 0
) -> MirroredTable:
    check_name(name, "The table's name")
    return read(broker, partial(mirrors.describe, name=name, chosen=columns), seconds)


def installation(broker: Broker, table: MirroredTable) -> list[str]:
    return read(broker, partial(mirrors.installation, table=table), seconds=0)


def is_installed(broker: Broker, table: MirroredTable) -> bool:
    """A table that was made again, as some migrations do it, has lost its triggers."""
    return read(broker, partial(mirrors.is_installed, table=table))


def install(broker: Broker, table: MirroredTable) -> None:
    try:
        _remove_triggers(broker, table.name)
        # On MySQL each statement commits by itself, so a kill could keep the last one back.
        ask_for_copy(broker, table.name)
        write(broker, partial(mirrors.install, table=table), seconds=0)
    except DatabaseError as error:
        kind = DatabaseUnavailable if isinstance(error, OUTAGE) else DatabaseError
        raise kind(
            f"Cannot make the triggers on {brief(table.name)}: {error} End long transactions on "
            "it, or have its owner run what `rowq pipeline mirror TABLE --sql` prints."
        ) from error


def drop(broker: Broker, name: str) -> None:
    """Remove a mirror's triggers and waiting changes. The Delta table stays."""
    was_known = write(broker, partial(mirrors.forget, name=name), seconds=0)
    if not (_remove_triggers(broker, name) or was_known):
        raise NotFound(f"There is no mirror of {brief(name)}. `rowq pipeline streams` lists them.")


def _remove_triggers(broker: Broker, name: str) -> bool:
    found = write(broker, partial(mirrors.uninstall, name=name), seconds=0)
    while left := read(broker, partial(mirrors.first_changes, name=name, most=_REMOVED_AT_ONCE)):
        remove_changes(broker, [id_ for id_, _ in left])
        found = True
    return found


def report_in(broker: Broker, name: str, location: str, *, is_start: bool = False) -> None:
    write(broker, partial(mirrors.report_in, name=name, location=location, is_start=is_start))


def ask_for_copy(broker: Broker, name: str) -> None:
    write(broker, partial(mirrors.ask_for_copy, name=name))


def first_changes(broker: Broker, table: MirroredTable, most: int) -> Changes:
    records = read(broker, partial(mirrors.first_changes, name=table.name, most=most))
    ids, width = [id_ for id_, _ in records], len(table.key)
    if any(text is None for _, text in records):
        return Changes(ids, None)
    values = [value for _, text in records for value in read_json(text)]
    keys = (tuple(values[at : at + width]) for at in range(0, len(values), width))
    # SQLite allows a null key. Such a row stops a copy, and so the lake never has it.
    return Changes(ids, [key for key in dict.fromkeys(keys) if None not in key])


def remove_changes(broker: Broker, ids: Sequence[int]) -> None:
    for at in range(0, len(ids), _REMOVED_AT_ONCE):
        write(broker, partial(mirrors.remove_changes, ids=ids[at : at + _REMOVED_AT_ONCE]))


def counts(broker: Broker, table: MirroredTable) -> tuple[int, int]:
    return read(broker, partial(mirrors.counts, table=table))


def rows_by_key(
    broker: Broker, table: MirroredTable, keys: Sequence[PrimaryKey]
) -> Iterator[tuple[slice, Records]]:
    """Some of the keys at a time, with the rows that they find."""
    for at in range(0, len(keys), _PAGE_ROWS):
        page = slice(at, at + _PAGE_ROWS)
        yield page, read(broker, partial(mirrors.rows_by_key, table=table, keys=keys[page]))


def cuts(broker: Broker, table: MirroredTable, rows: int) -> list[PrimaryKey]:
    """Keys with that many rows from one to the next."""
    found: list[PrimaryKey] = []
    ahead = partial(mirrors.key_ahead, table=table, rows=rows)
    while key := read(broker, partial(ahead, after=found[-1] if found else None)):
        found.append(_whole(table, key))
    return found


def rows_between(
    broker: Broker, table: MirroredTable, after: PrimaryKey | None, last: PrimaryKey | None
) -> Iterator[Records]:
    places = [table.columns.index(column) for column in table.key]
    between = partial(mirrors.rows_between, table=table, last=last, most=_PAGE_ROWS)
    while page := read(broker, partial(between, after=after)):
        *_, after = [_whole(table, tuple(record[at] for at in places)) for record in page]
        yield page


def _whole(table: MirroredTable, key: PrimaryKey) -> PrimaryKey:
    if None in key:
        raise InvalidInput(f"A row of {brief(table.name)} has a null primary key. Give it one.")
    return key
