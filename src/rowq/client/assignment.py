"""A message that a person has taken."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from rowq.client.address import Address
from rowq.client.calls import Awaitables, awaitable, blocking
from rowq.client.delivery import Holder
from rowq.client.settler import Settler
from rowq.model.errors import InvalidInput, LeaseLost, RowqError
from rowq.model.flow import Flow
from rowq.model.limits import check_name
from rowq.model.message import Message
from rowq.model.outcome import Action
from rowq.model.payload import encode_result
from rowq.model.people import no_longer_held
from rowq.model.row import Row
from rowq.model.time import moment_to_micros
from rowq.model.trail import check_comment
from rowq.store.reads import select


class Assignment(Holder, Message[Any]):
    """Held with no time limit. Each call raises LeaseLost once it has been reassigned.

    The trail records each call under the assignee's name, with its `comment` for the next person.
    """

    def __init__(self, address: Address, row: Row) -> None:
        Message.__init__(self, row)
        self._settler = Settler(address, row.id, row.lease_token or 0, row.has_dependents)

    @property
    def aio(self) -> AsyncAssignment:
        return AsyncAssignment(self)

    @blocking
    def finish(
        self,
        result: Any = None,
        *,
        outcome: str | None = None,
        comment: str | None = None,
        conn: Any = None,
    ) -> Flow[None]:
        """If the queue declares outcomes, give the name of one, or the result that it has."""
        if outcome is not None and result is not None:
            raise InvalidInput("Give a result or an outcome, not both.")
        return self._settle(
            "finish",
            conn,
            result=encode_result(result),
            choice=None if outcome is None else check_name(outcome, "outcome"),
            comment=check_comment(comment),
        )

    @blocking
    def defer(self, until: datetime, *, comment: str | None = None, conn: Any = None) -> Flow[None]:
        """Put it back, for anyone to take from `until` on."""
        at = moment_to_micros(until, "until")
        return self._settle("release", conn, at=at, comment=check_comment(comment))

    @blocking
    def move(self, queue: str, *, comment: str | None = None, conn: Any = None) -> Flow[None]:
        """Hand it to another queue: to one of this queue's stages, if it declares any."""
        return self._move(queue, conn, comment=check_comment(comment))

    @blocking
    def unassign(self, *, comment: str | None = None, conn: Any = None) -> Flow[None]:
        """Put it back in its place."""
        return self._settle("release", conn, comment=check_comment(comment))

    def _settle(self, action: Action, conn: Any, **details: Any) -> Flow[None]:
        try:
            yield from super()._settle(action, conn, **details)
        except LeaseLost as lost:
            try:
                row = yield from read_case(self._settler.address, self.id)
            except RowqError:  # As on a remote broker. That the case is lost matters more than why.
                raise lost from None
            raise no_longer_held(self.id, row, self.assignee or "") from None


def read_case(address: Address, message_id: Any) -> Flow[Row | None]:
    """The message, in whichever queue it now is."""
    layout = yield from address.layout()
    return (yield from address.database.read(lambda tx: select.get(tx, layout, message_id)))


class AsyncAssignment(Awaitables[Assignment]):
    finish = awaitable(Assignment.finish)
    defer = awaitable(Assignment.defer)
    unassign = awaitable(Assignment.unassign)
    move = awaitable(Assignment.move)
