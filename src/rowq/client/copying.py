"""Copies all that rowq stores into an empty database of any kind.

The source is only read, a page at a time. It is read a second time at the end, and a copy counts
only if nothing has changed there in between. Until then the target is marked, so that no process
can take a part for the whole.
"""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import msgspec

from rowq.client.broker import Broker, database_of
from rowq.model.draft import ATTACHED_PREFIX
from rowq.model.errors import DatabaseError, InvalidInput, RowqError
from rowq.model.flow import run
from rowq.store import copying
from rowq.store.connections.pool import Mode
from rowq.store.dialects.base import Dialect
from rowq.store.dialects.ddl import ddl_of
from rowq.store.schema import migrator
from rowq.store.schema.tables import TABLES
from rowq.store.statement import Op
from rowq.store.table import Records

T = TypeVar("T")


class Copied(NamedTuple):
    rows: dict[str, int]  # By table.
    left_behind: list[str]  # A sentence for each thing that the copy cannot take.


class _Side:
    """A database, reached without the check of its schema, which a marked one would fail."""

    def __init__(self, broker: Broker) -> None:
        self.database = database_of(broker)
        self.dialect = run(self.database.identify())

    def read(self, build: Callable[[Dialect], Op[T]]) -> T:
        return self._run(build, Mode.READ)

    def write(self, build: Callable[[Dialect], Op[T]]) -> T:
        return self._run(build, Mode.WRITE)

    def _run(self, build: Callable[[Dialect], Op[T]], mode: Mode) -> T:
        pool = self.database.pool
        return self.database.retrying(
            lambda _: pool.run(build(self.dialect), mode, is_patient=True)
        )

    def pages(self, table: str) -> Iterator[Records]:
        page: Records = []

        def following(dialect: Dialect) -> Op[Records]:
            # Rows are measured before they are read, so few are asked for while they are large.
            most = min(2 * len(page) + 16, copying.MOST_ROWS)
            return copying.read_page(dialect, table, page[-1] if page else None, most)

        while page := self.read(following):
            yield page

    def queue_names(self) -> set[str]:
        return self.read(lambda _: copying.queue_names())

    def last_ids(self) -> dict[str, int]:
        return self.read(lambda dialect: ddl_of(dialect).last_ids(copying.NUMBERED))


def copy(source: Broker, target: Broker, on_progress: Callable[[str, int, int], object]) -> Copied:
    """`on_progress` gets what is being done, the rows that are done, and their total."""
    url = database_of(source).url
    if url.get_backend_name() == "sqlite" and not os.path.exists(url.database or ""):
        raise InvalidInput(f"{url.database} does not exist, so there is nothing to copy.")
    old = _Side(source)
    if error := old.read(migrator.shortfall):
        raise error
    if live := old.read(migrator.live_processes):
        raise InvalidInput(f"Nothing is copied while the database is in use: {live}")
    new, mark = _Side(target), 1 + secrets.randbelow(2**31 - 1)
    if not (is_repeat := bool(new.read(copying.marks))):
        _check_empty(new, old)
        target.migrate()
    new.write(lambda _: copying.begin(mark, is_repeat=is_repeat))

    last_ids, counts = old.last_ids(), old.read(lambda _: copying.counts())

    def go_through(doing: str, each: Callable[[str, Records], object]) -> dict[str, bytes]:
        digests, done = {}, 0
        for table in copying.COPIED:
            digest = hashlib.blake2b()
            for page in old.pages(table):
                each(table, page)
                digest.update(msgspec.msgpack.encode(page))
                on_progress(doing, done := done + len(page), sum(counts.values()))
            digests[table] = digest.digest()
        return digests

    def store(table: str, page: Records) -> None:
        try:
            new.write(lambda dialect: copying.write_page(dialect, table, page))
        except DatabaseError as error:
            raise type(error)(f"Rows of {table} could not be copied. {error}") from error

    copied = go_through("copied", store)
    new.write(lambda dialect: ddl_of(dialect).continue_ids(copying.NUMBERED, last_ids))
    again = go_through("checked", lambda table, page: None)
    if again != copied or old.last_ids() != last_ids:
        raise _unfinished("The source changed during the copy. Stop whatever still uses it")
    if new.read(lambda _: copying.counts()) != counts or new.read(copying.marks) != [mark]:
        raise _unfinished("The target has other rows than were copied. Let nothing else use it")
    new.write(lambda _: copying.end(mark))
    return Copied(counts, _left_behind(old))


def _check_empty(target: _Side, source: _Side) -> None:
    if not target.read(migrator.installed):
        return
    if error := target.read(migrator.shortfall):
        raise InvalidInput(f"The target must be empty, and has an older rowq's tables. {error}")
    used = target.read(lambda _: copying.tables_in_use())
    # Only the source has ever had a message, so the two are not the same database.
    is_fresh = source.last_ids()["rowq_messages"] and not target.last_ids()["rowq_messages"]
    if is_fresh and target.queue_names() <= source.queue_names():
        used = [table for table in used if table not in copying.SETTINGS]
    if used:
        raise InvalidInput(
            f"{target.database} is in use: it has rows in {', '.join(used)}. Copy into a database "
            "that no rowq process has written to."
        )


def _unfinished(why: str) -> RowqError:
    return RowqError(f"{why}, and copy again. Until then rowq refuses to use the target.")


def _left_behind(source: _Side) -> list[str]:
    attached = [name for name in source.queue_names() if name.startswith(ATTACHED_PREFIX)]
    present = source.read(lambda dialect: ddl_of(dialect).catalogue())
    columns = [name.partition(".")[::2] for name in present if "." in name]
    named: dict[str, Iterable[str]] = {
        "The attached table {} is yours to move, with its rowq_ columns.": (
            name.removeprefix(ATTACHED_PREFIX) for name in attached
        ),
        "The mirrored table {} is yours to move, without its rowq_mirror_ triggers. The next "
        "`rowq pipeline mirror` makes them again, and copies the table anew.": source.read(
            lambda _: copying.mirrored_tables()
        ),
        "The field index {} is not copied. Make it again with `rowq index`.": (
            name for name in present if name.startswith("rowq_messages_by_")
        ),
        "The column {} is not rowq's, and is not copied.": (
            f"{table}.{column}"
            for table, column in columns
            if table in TABLES and column not in TABLES[table].columns
            if not column.startswith(f"{table}_by_")  # A field index's.
        ),
    }
    return [sentence.format(name) for sentence, names in named.items() for name in sorted(names)]
