"""Messages that Spark's tasks have written, and that its driver has yet to publish.

A task stages whole chunks, each one row, so staging costs next to nothing per message. The
writer's row names its last closed batch, which can be neither staged nor published again.

A write under a `txnAppId` is skipped unless its version is higher than the last. But `foreachBatch`
passes its batch number as the version, and a new checkpoint counts from 0 again: its rows would be
skipped, and the source would mark them done. So a writer remembers its last write's *origin*, and a
skip that comes from elsewhere is refused.

The origin is the id of the streaming query, which lasts as long as its checkpoint. Spark Connect
does not give that to the tasks of a `foreachBatch`. There a write with a first version number is
put down to the streams that are reading their first batch at that moment.

`load` records each file in the transaction that publishes its messages, so a killed load has done
both or neither.
"""

import uuid
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Self, TypeVar

import msgspec

from rowq.model import streaming
from rowq.model.draft import Prepared
from rowq.model.errors import InvalidInput
from rowq.model.filters import matches, parse_where
from rowq.model.limits import brief
from rowq.model.payload import decode_payload, read_json
from rowq.model.streaming import StreamError
from rowq.store import subscriptions
from rowq.store.messages.send import in_chunks, send
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import PrimaryKey, Table

STAGED = Table("rowq_staged", attempt="int", chunk="int")
WRITERS = Table("rowq_writers", name="name")
FILES = Table("rowq_files", queue="name", delta_table="name", file="name")

T = TypeVar("T")

_FILES_A_STATEMENT = 500
_LAST_FIRST_VERSION = 1  # Batch 0 is empty if the queue was empty when the query began.
_KEPT_SECONDS = 7 * 86_400
_read_drafts = msgspec.json.Decoder(list[Prepared]).decode


class Chunk(NamedTuple):
    # `lines` are JSON payloads with no send options; `drafts` is a JSON array of Prepared.
    format: Literal["lines", "drafts"]
    body: str
    size: int


class StagedBatch(NamedTuple):
    writer: str
    number: int
    recurs: bool  # A stream's row in rowq_writers is kept for ever; a single job's, for a week.

    @classmethod
    def of_a_job(cls) -> Self:
        return cls(f"job-{uuid.uuid4().hex}", 0, recurs=False)


class TaskRun(NamedTuple):
    """What one run of one task has staged."""

    id: int
    chunks: int
    size: int


class Destination(NamedTuple):
    name: str
    is_topic: bool = False
    # When a row's key counts as a mistake: if any message has it, or only another row of the batch.
    refuses_keys: Literal["taken", "repeated"] | None = None


def stage(tx: Tx, batch: StagedBatch, attempt: int, index: int, chunk: Chunk) -> Op[None]:
    dialect, bind = tx.dialect, Binder()
    format_: str = chunk.format
    body = chunk.body
    if format_ == "lines":
        format_, body = dialect.lines_format, dialect.pack_lines(body)
    values = (attempt, index, batch.writer, batch.number, format_, body)
    yield bind.statement(
        "INSERT INTO rowq_staged (attempt, chunk, writer, batch, format, body) "
        f"VALUES ({', '.join(map(bind, values))}) "
        + dialect.upsert(STAGED.name, STAGED.key_columns, {})
    )
    # Checked last, since all of the writer's tasks share this lock. A task that ends after its
    # batch was closed deletes its own chunk.
    if (yield from _lock_is_closed(tx, batch)):
        yield from STAGED.delete(dialect, [(attempt, index)])


def publish(
    tx: Tx,
    batch: StagedBatch,
    to: Destination,
    attempts: Sequence[TaskRun],
    alias: StagedBatch | None = None,
    query_id: str | None = None,  # That of the streaming query whose `foreachBatch` is writing.
) -> Op[None]:
    """Send what the attempts staged, unless the batch is closed under either of its names."""
    if alias:
        yield from _check_origin(tx, alias, query_id, any(attempt.size for attempt in attempts))
    names = [batch, alias] if alias else [batch]
    for name in names:
        if (yield from _lock_is_closed(tx, name)):
            return (yield from close(tx, batch))
    keys = [(attempt.id, index) for attempt in attempts for index in range(attempt.chunks)]
    found = yield from STAGED.select(
        tx.dialect, keys, "m.attempt, m.chunk, m.format", lock="update"
    )
    formats = {(attempt, index): format_ for attempt, index, format_ in found}
    if len(formats) < len(keys):
        raise StreamError("Some staged messages are gone, so none was sent. Run the job again.")
    sent = written = sum(attempt.size for attempt in attempts)
    sender = _Sender(tx, to)
    for key in keys:
        sent -= yield from sender.send_chunk(key, formats[key])
    for name in names:
        counts = {"written": str(written), "sent": str(sent)}
        yield from WRITERS.update(tx.dialect, [(name.writer,)], counts)
        yield from close(tx, name)


def close(tx: Tx, batch: StagedBatch) -> Op[None]:
    if not (yield from _lock_is_closed(tx, batch)):
        closed = {"closed_batch": str(int(batch.number))}
        yield from WRITERS.update(tx.dialect, [(batch.writer,)], closed)
    bind = Binder()
    yield from _delete(tx, bind, f"writer = {bind(batch.writer)} AND batch <= {bind(batch.number)}")


def discard(tx: Tx, attempt: int) -> Op[None]:
    bind = Binder()
    return _delete(tx, bind, f"attempt = {bind(attempt)}")


def totals(tx: Tx, writer: str) -> Op[tuple[int, int]]:
    """How many rows the writer's last batch had, and how many of them were new messages."""
    found = yield from WRITERS.select(tx.dialect, [(writer,)], "m.written, m.sent")
    return (found[0][0], found[0][1]) if found else (0, 0)


def sweep(tx: Tx) -> Op[bool]:
    """Drop what killed jobs left behind. Returns whether there may be more."""
    dialect, more = tx.dialect, False
    for table, stale in (
        (STAGED, f"m.staged_at < {dialect.from_now(-_KEPT_SECONDS)}"),
        (WRITERS, f"m.keep_until < {dialect.now}"),
    ):
        keys = yield from table.lock_matching(dialect, Binder(), stale, "LIMIT 100")
        yield from table.delete(dialect, keys)
        more |= len(keys) == 100
    return more


def _lock_is_closed(tx: Tx, batch: StagedBatch) -> Op[bool]:
    dialect = tx.dialect
    keep_until = "NULL" if batch.recurs else dialect.from_now(_KEPT_SECONDS)
    yield from WRITERS.put(dialect, {"name": batch.writer}, keep_until=keep_until)
    [(closed,)] = yield from WRITERS.select(dialect, [(batch.writer,)], "m.closed_batch")
    return bool(closed >= batch.number)


class _Sender:
    def __init__(self, tx: Tx, to: Destination) -> None:
        self._tx, self._to = tx, to
        # The messages that have the batch's keys: those it has sent, in order, and earlier ones.
        self._new_owners, self._old_owners = array("q"), set[int]()

    def send_chunk(self, key: PrimaryKey, format_: str) -> Op[int]:
        """Returns how many of its messages were duplicates."""
        tx, to, bind = self._tx, self._to, Binder()
        here = f"attempt = {bind(key[0])} AND chunk = {bind(key[1])}"
        if format_ == tx.dialect.lines_format and (lines := tx.dialect.lines_of("body")):
            rows = f"{lines[0]} FROM rowq_staged{lines[1]} WHERE {here}"
            if not to.is_topic:
                yield bind.statement(
                    f"INSERT INTO rowq_messages (queue, payload) SELECT {bind(to.name)}, {rows}"
                )
                tx.woken.add(to.name)
                return 0
            drafts = [
                Prepared(to.name, line) for (line,) in (yield from bind.fetch(f"SELECT {rows}"))
            ]
        else:
            [(body,)] = yield from bind.fetch(f"SELECT body FROM rowq_staged WHERE {here}")
            if format_ == "drafts":
                drafts = _read_drafts(body)
            else:  # `rowq copy` may have brought MySQL's JSON array of lines to another database.
                texts = body.split("\n") if format_ == "lines" else read_json(body)
                drafts = [Prepared(to.name, text) for text in texts]
        duplicates = 0
        for part in in_chunks((yield from self._copies(drafts)) if to.is_topic else drafts):
            for draft, (id_, is_new) in zip(part, (yield from send(tx, part)), strict=True):
                duplicates += not is_new
                if draft.dedupe_key is not None and self._is_mistake(id_, is_new):
                    raise InvalidInput(
                        f"A row would be dropped, since another message in {draft.queue!r} has its "
                        f"key {brief(draft.dedupe_key)}. Nothing was sent. A key admits one "
                        "message: to keep rows in order, as Kafka's key does, name the column "
                        "group. To drop or replace repeats, pass --on-duplicate (onDuplicate, or a "
                        "column on_duplicate) as ignore or replace."
                    )
        return duplicates

    def _copies(self, drafts: Sequence[Prepared]) -> Op[list[Prepared]]:
        if not (subscribed := (yield from subscriptions.of_topic(self._tx, self._to.name))):
            raise streaming.no_subscribers(self._to.name)
        tests = {one.queue: parse_where(one.where) for one in subscribed}
        payloads = [decode_payload(draft.payload, draft.encoding) for draft in drafts]
        return [
            msgspec.structs.replace(draft, queue=queue)
            for queue, test in tests.items()
            for draft, payload in zip(drafts, payloads, strict=True)
            if matches(test, payload)
        ]

    def _is_mistake(self, owner: int, is_new: bool) -> bool:
        if self._to.refuses_keys != "repeated":
            return self._to.refuses_keys == "taken" and not is_new
        if is_new:
            self._new_owners.append(owner)
            return False
        at = bisect_left(self._new_owners, owner)
        is_repeated = owner in self._new_owners[at : at + 1] or owner in self._old_owners
        self._old_owners.add(owner)
        return is_repeated


def _delete(tx: Tx, bind: Binder, where: str) -> Op[None]:
    """By key: a range would make MySQL wait for chunks that are still being staged."""
    found = yield from bind.fetch(f"SELECT attempt, chunk FROM rowq_staged WHERE {where}")
    yield from STAGED.delete(tx.dialect, map(tuple, found))


class _Origin(msgspec.Struct):
    query_id: str | None = None
    new_streams: frozenset[int] = frozenset()  # Their lease tokens, which a release renews.


def _check_origin(tx: Tx, write: StagedBatch, query_id: str | None, has_rows: bool) -> Op[None]:
    """Record the origin of a write that will count. Refuse one that would be skipped wrongly."""
    dialect, key = tx.dialect, [(write.writer,)]
    yield from WRITERS.ensure(dialect, key)
    [(closed, stored)] = yield from WRITERS.select(dialect, key, "m.closed_batch, m.origin")
    origin = _Origin(query_id)
    if write.number <= _LAST_FIRST_VERSION:
        tokens = yield from Binder().fetch(
            "SELECT lease_token FROM rowq_streams "
            "WHERE previous_mark = 0 AND planned = 1 AND held > 0"
        )
        origin.new_streams = frozenset(token for (token,) in tokens)
    if write.number > closed:
        bind = Binder()
        changes = {"origin": bind(msgspec.json.encode(origin).decode())}
        yield from WRITERS.update(dialect, key, changes, bind)
    elif has_rows:
        last = msgspec.json.decode(stored or "{}", type=_Origin)
        if _is_restart(origin, last, is_lower=write.number < closed):
            raise StreamError(
                f"The txnAppId {write.writer!r} has reached version {closed} under another "
                f"checkpoint, so this write of version {write.number} would be skipped as a "
                "repeat. Nothing was sent or lost. A new checkpoint numbers its batches from 0: "
                "give it a new txnAppId."
            )


def _is_restart(origin: _Origin, last: _Origin, is_lower: bool) -> bool:
    if origin.query_id and last.query_id:
        return origin.query_id != last.query_id
    if origin.query_id and is_lower:  # A query repeats only its last batch.
        return True
    return bool(origin.new_streams) and origin.new_streams.isdisjoint(last.new_streams)


class FileKey(NamedTuple):
    """Paths may be longer than a key, so it holds their hashes."""

    queue: str
    delta_table: str  # Empty unless the file is part of one.
    file: str


class Version(NamedTuple):
    stamp: str  # The size and times, which spare reading a file that nobody has touched.
    digest: str


class StagedFile(NamedTuple):
    key: FileKey
    path: str
    version: Version
    attempts: Sequence[TaskRun] | None  # None if it was only touched since it was sent.


def file_versions(tx: Tx, keys: Sequence[FileKey]) -> Op[dict[FileKey, Version]]:
    """The version that was last sent, for each of the files that has one."""
    found = {}
    for part in _in_parts(keys):
        columns = f"{FILES.key_list(tx.dialect)}, m.stamp, m.digest"
        for *key, stamp, digest in (yield from FILES.select(tx.dialect, part, columns)):
            found[FileKey(*key)] = Version(stamp, digest)
    return found


def files_of(tx: Tx, queue: str, delta_table: str) -> Op[set[FileKey]]:
    bind = Binder()
    found = yield from bind.fetch(
        f"SELECT file FROM rowq_files WHERE queue = {bind(queue)} "
        f"AND delta_table = {bind(delta_table)}"
    )
    return {FileKey(queue, delta_table, file) for (file,) in found}


def publish_files(
    tx: Tx,
    batch: StagedBatch,
    queue: str,
    files: Sequence[StagedFile],
    forgotten: Sequence[FileKey],
    again: bool,
) -> Op[int]:
    """Send the files in order, but for those that another load has sent meanwhile.

    Returns how many were sent, also when it is repeated after a commit in doubt.
    """
    dialect, by_key, new = tx.dialect, {one.key: one for one in files}, set()
    for part in _in_parts(sorted(by_key)):
        yield from FILES.ensure(dialect, part)
        columns = f"{FILES.key_list(dialect)}, m.digest, m.job"
        rows = []
        for *key, digest, job in (yield from FILES.select(dialect, part, columns, lock="update")):
            file = by_key[FileKey(*key)]
            is_same = digest == file.version.digest
            if file.attempts is not None and (again or not is_same or job == batch.writer):
                new.add(file.key)
                rows.append((*key, file.path, *file.version, batch.writer))
            elif is_same:
                rows.append((*key, file.path, *file.version, job))
        changes = {name: f"g.{name}" for name in ("path", "stamp", "digest", "job")}
        yield from FILES.update(
            dialect, rows, changes, path="text", stamp="name", digest="name", job="name"
        )
    for part in _in_parts(forgotten):
        yield from FILES.delete(dialect, part)
    attempts = [attempt for one in files if one.key in new for attempt in one.attempts or ()]
    yield from publish(tx, batch, Destination(queue), attempts, None)
    return len(new)


def _in_parts(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[at : at + _FILES_A_STATEMENT] for at in range(0, len(items), _FILES_A_STATEMENT))
