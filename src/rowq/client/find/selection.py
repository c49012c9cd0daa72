"""The messages that match a search. Nothing is read until it is listed, counted or edited.

Pages follow each other by key, so a late page costs no more than the first.
"""

from __future__ import annotations

import base64
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import msgspec

from rowq.client.calls import Awaitables, awaitable, blocking, steps
from rowq.client.find.search import Search, Section
from rowq.model import limits
from rowq.model.draft import check_destination
from rowq.model.error_text import count_groups
from rowq.model.errors import InvalidInput
from rowq.model.figures import EditResult
from rowq.model.filters import parse_path
from rowq.model.flow import Flow, run
from rowq.model.message import Message
from rowq.model.payload import encode_converted, read_json
from rowq.model.row import HOLD, PERSON
from rowq.model.time import Duration, moment_to_micros, to_micros
from rowq.model.trail import check_author
from rowq.store.messages import edit
from rowq.store.reads import select
from rowq.store.table import PrimaryKey

_PAGE_BYTES = 8 * 1024 * 1024
_COUNTED = {
    **{name: name for name in ("state", "kind", "priority", "attempts", "tenant")},
    "error": "last_error",
    "error_group": "last_error",
    "group": "group_key",
    "assignee": "holder_name",
}
_LISTING_PAGE = 1_000


class Page(NamedTuple):
    messages: list[Message[Any]]
    next: str | None  # None on the last page.


def to_token(*place: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(place)).decode()


def from_token(token: str, shape: Any) -> Any:
    """Raises ValueError or MsgspecError for one of another shape."""
    return msgspec.json.decode(base64.urlsafe_b64decode(token[:8192]), type=shape)


def _parse(token: str, sections: Sequence[Section]) -> tuple[int, PrimaryKey]:
    try:
        index, position = from_token(token, tuple[int, tuple[int | str, ...]])
        layout = sections[index].layout
        if layout.is_attached:
            return index, layout.key_of(position)
        if index >= 0 and len(position) == len(layout.page_order()):
            return index, tuple(layout.key_of(part)[0] for part in position)
    except (ValueError, TypeError, IndexError, msgspec.MsgspecError):
        pass
    raise InvalidInput(f"{limits.brief(token)} is not the `next` of a page of this search.")


class Selection:
    """Live messages come in id order, then each final state in the order of ending.

    Edits go in batches, each its own transaction, unless `conn` is given. They skip messages that
    are running, or in a state that the edit does not apply to. `by` and `comment` go in the trail.
    """

    def __init__(self, search: Search) -> None:
        self._search = search

    @property
    def aio(self) -> AsyncSelection:
        return AsyncSelection(self)

    def __iter__(self) -> Iterator[Message[Any]]:
        page = None
        while page is None or page.next is not None:
            page = self.page(_LISTING_PAGE, page and page.next)
            yield from page.messages

    async def __aiter__(self) -> AsyncIterator[Message[Any]]:
        page = None
        while page is None or page.next is not None:
            page = await self.aio.page(_LISTING_PAGE, page and page.next)
            for message in page.messages:
                yield message

    @blocking
    def page(self, limit: int = 100, after: str | None = None, *, conn: Any = None) -> Flow[Page]:
        """Up to `limit` messages. Pass the page's `next` as `after` for the following ones."""
        limit = limits.check_integer(limit, "limit", 1, limits.MAX_RECEIVE)
        sections = yield from self._search.sections(conn)
        first, position = (0, None) if after is None else _parse(after, sections)
        messages: list[Message[Any]] = []
        size, last = 0, (first, position)
        for index, section in enumerate(sections[first:], first):
            paging = partial(self._search.read, section, select.page, conn)
            # One more than is wanted tells whether a next page exists.
            while rows := (yield from paging(limit=limit + 1 - len(messages), after=position)):
                for row in rows:
                    if len(messages) == limit or size > _PAGE_BYTES:
                        return Page(messages, to_token(*last))
                    messages.append(Message(row))
                    position = section.layout.page_position(row)
                    size, last = size + row.size, (index, position)
            position = None
        return Page(messages, None)

    @blocking
    def count(self, limit: int | None = None, *, conn: Any = None) -> Flow[int]:
        """With a `limit` it stops counting there, which bounds the cost."""
        most = None if limit is None else limits.check_integer(limit, "limit", 0, limits.MAX_ID)
        total = 0
        for section in (yield from self._search.sections(conn)):
            left = None if most is None else most - total
            total += yield from self._search.read(section, select.count, conn, most=left)
        return total

    @blocking
    def count_by(self, field: str, *, conn: Any = None) -> Flow[dict[Any, int]]:
        """Counts by error, state, kind, group, tenant, assignee, priority or attempts.

        The largest come first.
        `error_group` counts errors together if they differ only in ids, numbers and the like.
        """
        if not isinstance(field, str) or field not in _COUNTED:
            raise InvalidInput(f"Cannot count by {limits.brief(field)}. Use {', '.join(_COUNTED)}.")
        counts, column = Counter[Any](), _COUNTED[field]
        for section in (yield from self._search.sections(conn)):
            counts += yield from self._search.read(section, select.count_by, conn, field=column)
        if field == "error_group":
            counts = count_groups(counts)
        return dict(sorted(counts.items(), key=lambda item: (-item[1], str(item[0]))))

    @blocking
    def requeue(
        self,
        limit: int | None = None,
        spread: Duration | None = None,
        *,
        by: str | None = None,
        comment: str | None = None,
        conn: Any = None,
    ) -> Flow[EditResult]:
        """Make ended messages live again, with the same ids and fresh attempts.

        `spread` spaces their due times evenly over that long. A dead letter goes back to its own
        queue. One whose key is taken is skipped, as is a child that its workflow has given up.
        """
        most = None if limit is None else limits.check_integer(limit, "limit", 0, limits.MAX_ID)
        author = check_author(by, comment)
        span = 0 if spread is None else to_micros(spread, "spread")
        gap = span / max((yield from steps(self.count)(most, conn=conn)), 1) if span else 0
        requeuing = self._search.edit_in_batches(
            lambda done: edit.Requeue(round(done * gap), gap, author), conn, most
        )
        return (yield from requeuing)

    @blocking
    def reschedule(
        self,
        at: datetime | None = None,
        *,
        delay: Duration | None = None,
        by: str | None = None,
        comment: str | None = None,
        conn: Any = None,
    ) -> Flow[EditResult]:
        """Make them due at a time, after a delay, or else now."""
        if at is not None and delay is not None:
            raise InvalidInput("Give delay or at, not both.")
        moment = None if at is None else moment_to_micros(at, "at")
        span = to_micros(delay or 0, "delay")
        return self._search.edit(edit.reschedule(moment, span, check_author(by, comment)), conn)

    @blocking
    def prioritize(
        self, priority: int, *, by: str | None = None, comment: str | None = None, conn: Any = None
    ) -> Flow[EditResult]:
        author = check_author(by, comment)
        return self._search.edit(edit.prioritize(limits.check_priority(priority), author), conn)

    @blocking
    def patch(
        self,
        fields: Mapping[Any, Any],
        *,
        by: str | None = None,
        comment: str | None = None,
        conn: Any = None,
    ) -> Flow[EditResult]:
        """Set payload fields, named as in filters, in live or ended messages."""
        if not isinstance(fields, Mapping) or not fields:
            raise InvalidInput("patch takes a dict of the fields to set.")
        values = read_json(encode_converted(list(fields.values()), "The patch"))
        by_path = dict(zip(map(parse_path, fields), values, strict=True))
        return self._search.edit(edit.patch(by_path, check_author(by, comment)), conn)

    @blocking
    def hold(
        self, *, by: str | None = None, comment: str | None = None, conn: Any = None
    ) -> Flow[EditResult]:
        """Keep them from being claimed until `resume`."""
        return self._search.edit(edit.hold(check_author(by, comment)), conn)

    @blocking
    def resume(
        self, *, by: str | None = None, comment: str | None = None, conn: Any = None
    ) -> Flow[EditResult]:
        return self._search.edit(edit.give_back(HOLD, "resumed", check_author(by, comment)), conn)

    @blocking
    def cancel(
        self,
        *,
        force: bool = False,
        by: str | None = None,
        comment: str | None = None,
        conn: Any = None,
    ) -> Flow[EditResult]:
        """End waiting messages as cancelled, and tell the handlers of running ones.

        A workflow that has begun first runs its cleanup, unless you `force` it to end.
        """
        limits.check_flag(force, "force")
        return self._search.edit(edit.cancel(check_author(by, comment), force=force), conn)

    @blocking
    def delete(self, *, conn: Any = None) -> Flow[EditResult]:
        """Remove them for good. An attached table's rows only leave the queue."""
        return self._search.edit(edit.delete, conn)

    @blocking
    def move(
        self, queue: str, *, by: str | None = None, comment: str | None = None, conn: Any = None
    ) -> Flow[EditResult]:
        """Hand them to another queue, with their ids and trails and fresh attempts."""
        if self._search.address.table is not None:
            raise InvalidInput("The rows of an attached table cannot move to another queue.")
        moving = edit.move(check_destination(queue), check_author(by, comment))
        return self._search.edit(moving, conn)

    @blocking
    def assign(
        self, name: str, *, by: str | None = None, comment: str | None = None, conn: Any = None
    ) -> Flow[EditResult]:
        """Give them to a person, also from another person."""
        name = limits.check_name(name, "The assignee's name")
        return self._search.edit(edit.assign(name, check_author(by, comment)), conn)

    @blocking
    def unassign(
        self, *, by: str | None = None, comment: str | None = None, conn: Any = None
    ) -> Flow[EditResult]:
        author = check_author(by, comment)
        return self._search.edit(edit.give_back(PERSON, "unassigned", author), conn)


def so_far(selection: Selection) -> Selection:
    return Selection(run(search_of(selection).so_far()))


def with_ids(selection: Selection, ids: Iterable[Any]) -> Selection:
    return Selection(search_of(selection).with_ids(ids))


def search_of(selection: Selection) -> Search:
    return selection._search  # noqa: SLF001


class AsyncSelection(Awaitables[Selection]):
    page = awaitable(Selection.page)
    count = awaitable(Selection.count)
    count_by = awaitable(Selection.count_by)
    requeue = awaitable(Selection.requeue)
    reschedule = awaitable(Selection.reschedule)
    prioritize = awaitable(Selection.prioritize)
    patch = awaitable(Selection.patch)
    hold = awaitable(Selection.hold)
    resume = awaitable(Selection.resume)
    cancel = awaitable(Selection.cancel)
    delete = awaitable(Selection.delete)
    move = awaitable(Selection.move)
    assign = awaitable(Selection.assign)
    unassign = awaitable(Selection.unassign)

    def __aiter__(self) -> AsyncIterator[Message[Any]]:
        return aiter(self._owner)
