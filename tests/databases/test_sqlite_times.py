"""SQLite keeps times as text. `make versions` also runs these on 3.35, which misreads some."""

import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from rowq.client import forms
from rowq.model.flow import run
from rowq.store.dialects.sqlite import SQLite

pytestmark = pytest.mark.databases("sqlite")


@pytest.mark.parametrize("version", [(3, 35, 0), sqlite3.sqlite_version_info])
def test_every_millisecond_of_a_minute_survives_the_round_trip(monkeypatch, version):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    dialect, first = SQLite(), 1_800_000_000_000_000
    query = (
        f"WITH RECURSIVE times(t) AS (SELECT {first} UNION ALL SELECT t + 1000 FROM times"
        f" LIMIT 60000) SELECT sum({dialect.micros(dialect.moment('t'))} = t) FROM times"
    )
    with closing(sqlite3.connect(":memory:")) as conn:
        assert conn.execute(query).fetchall() == [(60_000,)]


def test_listing_history_ends_and_gives_each_message_once(queue, engine):
    queue.send_many(range(5))
    queue.find().cancel()
    with engine.begin() as conn:
        conn.exec_driver_sql("UPDATE rowq_history SET finished_at = '2100-01-01 00:00:01.001'")
    cancelled = queue.find(state="cancelled")

    first = cancelled.page(3)
    second = cancelled.page(3, first.next)

    assert [one.payload for one in first.messages + second.messages] == list(range(5))
    assert second.next is None


@pytest.mark.parametrize("seconds", ["01", "01.001", "01.5", "01.123456"])
def test_browsing_meets_each_message_once_however_plain_sql_wrote_its_time(queue, engine, seconds):
    insert = sa.text("INSERT INTO rowq_messages (queue, payload, due_at) VALUES ('jobs', :n, :at)")
    with engine.begin() as conn:
        conn.execute(insert, [{"n": str(n), "at": f"2100-01-01 00:00:{seconds}"} for n in range(5)])
    seen, after = [], None

    for _ in range(3):
        found = run(forms.timed_search(queue.find(), 2, after, seconds=60))
        seen, after = seen + [one.payload for one in found.messages], found.next

    assert (seen, after) == (list(range(5)), None)
