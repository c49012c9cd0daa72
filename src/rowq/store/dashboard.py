"""What the dashboard remembers: the cases that each person has been shown, and early logouts.

A message says who holds it now, so only the inbox's rows can tell someone that a case was taken
from them. Such a row is also the lock and the record that make a form take effect once, however
often and to whichever server it is sent. Nothing else depends on them.

A logout is kept until its login would have expired.
"""

from collections.abc import Iterable, Mapping

import msgspec

from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import Table

INBOXES = Table("rowq_inboxes", person="name", lease_token="int")
LOGOUTS = Table("rowq_logouts", login="name")
_HELD_SECONDS = 90 * 86_400  # Longer than most absences. A later visit remembers the case anew.
_SETTLED_SECONDS = 3_600


class Entry(msgspec.Struct):
    receipt: str | None = None
    request: str | None = None  # A digest of the form that settled the case.
    report: str | None = None  # What the person was then told.


def lock(tx: Tx, person: str, token: int) -> Op[Entry]:
    """An empty entry, if there was none. Unless that is saved, upkeep removes it."""
    yield from INBOXES.ensure(tx.dialect, [(person, token)])
    return (yield from INBOXES.lock_as(tx.dialect, (person, token), Entry)) or Entry()


def save(tx: Tx, person: str, token: int, entry: Entry) -> Op[None]:
    seconds = _HELD_SECONDS if entry.report is None else _SETTLED_SECONDS
    return INBOXES.save(tx.dialect, (person, token), entry, keep_until=tx.dialect.from_now(seconds))


def get(tx: Tx, person: str, token: int) -> Op[Entry]:
    found = yield from INBOXES.select(
        tx.dialect, [(person, token)], "m.receipt, m.request, m.report"
    )
    return Entry(*found[0]) if found else Entry()


def unsettled(tx: Tx, person: str) -> Op[list[str]]:
    """The receipts of the cases that the person was shown and has not settled in the inbox."""
    bind = Binder()
    records = yield from bind.fetch(
        f"SELECT receipt FROM rowq_inboxes WHERE person = {bind(person)} "
        "AND receipt IS NOT NULL AND report IS NULL ORDER BY keep_until, lease_token"
    )
    return [receipt for (receipt,) in records]


def remember(tx: Tx, person: str, receipts: Mapping[int, str]) -> Op[None]:
    rows = sorted((person, token, receipt) for token, receipt in receipts.items())
    yield from INBOXES.ensure(tx.dialect, [row[:2] for row in rows])
    changes = {"receipt": "g.receipt", "keep_until": tx.dialect.from_now(_HELD_SECONDS)}
    yield from INBOXES.update(tx.dialect, rows, changes, receipt="text")


def note_person(tx: Tx, person: str) -> Op[None]:
    """A row of no case, by which the person is known before they have held one."""
    until = tx.dialect.from_now(_HELD_SECONDS)
    return INBOXES.put(tx.dialect, {"person": person, "lease_token": 0}, keep_until=until)


def is_known(tx: Tx, person: str) -> Op[bool]:
    return bool((yield from INBOXES.existing(tx.dialect, [(person, 0)])))


def people(tx: Tx) -> Op[set[str]]:
    """Those who have opened their inbox."""
    records = yield from Binder().fetch("SELECT DISTINCT person FROM rowq_inboxes")
    return {person for (person,) in records}


def forget(tx: Tx, person: str, tokens: Iterable[int]) -> Op[None]:
    """A case that the person has settled meanwhile keeps its row, for a repeat of that form."""
    keys = []
    for token in sorted(tokens):
        entry = yield from INBOXES.lock_as(tx.dialect, (person, token), Entry)
        if entry and entry.report is None:
            keys.append((person, token))
    yield from INBOXES.delete(tx.dialect, keys)


def add_logout(tx: Tx, login: str, seconds: int) -> Op[None]:
    return LOGOUTS.put(tx.dialect, {"login": login}, keep_until=tx.dialect.from_now(seconds))


def has_logout(tx: Tx, login: str) -> Op[bool]:
    return bool((yield from LOGOUTS.existing(tx.dialect, [(login,)])))
