"""Revisions are added beside other users of the tables, and survive being interrupted."""

import json

import pytest
import sqlalchemy as sa

import rowq
from rowq.store.connections import migration
from rowq.store.dialects import DIALECTS
from rowq.store.schema import migrator
from rowq.store.schema.parts import NewColumn, NewIndex, NewTable
from rowq.store.schema.revisions import REVISIONS
from tests.released import dump
from tests.released.catalogue import catalogue
from tests.support.databases import plain_engine
from tests.support.staging import SERVERS, in_thread, open_transaction, rows, take_all, together
from tests.support.waiting import wait_until

NEXT = [
    NewTable("rowq_notes", {"id": "bigint NOT NULL", "note": "text"}, "id"),
    NewColumn("rowq_messages", "colour", "name"),
    NewIndex("rowq_messages", "rowq_messages_colour", "colour, id", "colour IS NOT NULL"),
]
WAITING = {
    "postgresql": "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND "
    "datname = current_database()",
    "mysql": "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() "
    "AND state LIKE 'Waiting for table%'",
}


@pytest.fixture
def url(empty_url):
    with rowq.connect(empty_url) as broker:
        broker.migrate()
    return empty_url


@pytest.fixture
def upgrade(queue, monkeypatch):
    """Makes this a release with one more revision. `queue` stays a user of the old one."""
    queue.send("before")
    return lambda: monkeypatch.setattr(migrator, "REVISIONS", [*REVISIONS, NEXT])


def is_complete(url):
    with rowq.connect(url) as broker:
        has_index = any("rowq_messages_colour" in row for row in catalogue(url))
        return has_index and broker.migration_sql(pending=True) == ""


def test_only_what_a_database_lacks_is_printed(empty_url, database):
    dump.load(empty_url, dump.SEPARATOR.join([*migrator.version_1(DIALECTS[database]), ""]))
    with rowq.connect(empty_url) as broker:
        lacking = broker.migration_sql(pending=True)
        assert "rowq_revisions" in lacking and "rowq_keys" not in lacking
        dump.load(empty_url, lacking)
        assert broker.migration_sql(pending=True) == ""
        assert not broker.migrate()
        assert "rowq_keys" in broker.migration_sql()


@pytest.mark.databases(*SERVERS)
def test_code_that_needs_a_revision_says_to_migrate(url, upgrade):
    upgrade()
    with rowq.connect(url) as broker, pytest.raises(rowq.SchemaError, match="rowq migrate"):
        broker.queue("jobs").send(1)


def test_a_revision_newer_than_the_code_is_accepted(url, broker, upgrade, monkeypatch):
    upgrade()
    assert broker.migrate()
    monkeypatch.undo()
    with rowq.connect(url) as older:
        assert not older.migrate()
        assert take_all(older.queue("jobs")) == ["before"]


def test_settings_that_the_code_does_not_know_are_kept(queue, engine):
    queue.configure(max_attempts=3)
    rows(engine, "UPDATE rowq_queues SET settings = :s", s='{"max_attempts": 3, "newer": [1]}')
    queue.configure(max_attempts=10)
    queue.pause()
    [(stored,)] = rows(engine, "SELECT settings FROM rowq_queues")
    assert json.loads(stored) == {"newer": [1], "paused": True}


@pytest.mark.parametrize("done", range(1, len(NEXT) + 1))
def test_a_revision_that_was_killed_after_any_step_is_finished(url, broker, upgrade, done):
    upgrade()
    steps = broker.migration_sql(pending=True).split(dump.SEPARATOR)
    creations = [step for step in steps if not step.startswith("DROP")]
    dump.load(url, dump.SEPARATOR.join([*creations[:done], ""]))
    assert broker.migrate()
    assert is_complete(url)


def test_many_processes_add_a_revision_once(url, upgrade):
    def migrate(_):
        with rowq.connect(url, pool_size=1) as broker:
            return broker.migrate()

    upgrade()
    assert together(migrate, 4).count(True) == 1
    assert is_complete(url)


def test_a_migration_runs_on_the_applications_own_engine(url, upgrade):
    upgrade()
    engine = plain_engine(url)
    with rowq.connect(engine) as broker:
        assert broker.migrate()
    engine.dispose()
    assert is_complete(url)


@pytest.mark.databases("postgresql")
def test_an_index_whose_build_was_killed_is_built_again(url, broker, engine, upgrade):
    upgrade()
    broker.migrate()
    index = "indexrelid = 'rowq_messages_colour'::regclass"
    rows(engine, f"UPDATE pg_index SET indisvalid = false WHERE {index}")
    assert broker.migrate()
    assert rows(engine, f"SELECT indisvalid FROM pg_index WHERE {index}") == [(True,)]


@pytest.mark.databases(*SERVERS)
def test_sends_get_through_while_a_revision_waits_for_a_transaction(
    url, database, queue, engine, upgrade
):
    upgrade()
    with rowq.connect(url) as newer, open_transaction(engine) as conn:
        queue.send("open", conn=conn)
        migrating = in_thread(newer.migrate)
        wait_until(lambda: rows(engine, WAITING[DIALECTS[database].family]))
        in_thread(queue.send, "meanwhile").result(60)
        assert not migrating.done()
        conn.commit()
        assert migrating.result(60)
    assert take_all(queue) == ["before", "open", "meanwhile"]
    assert is_complete(url)


@pytest.mark.databases(*SERVERS)
def test_a_revision_that_cannot_get_its_table_names_the_blocker(
    url, database, broker, engine, upgrade, monkeypatch
):
    upgrade()
    monkeypatch.setattr(migration, "LOCK_SECONDS", (1, 1))
    with open_transaction(engine) as conn:
        own_id = "pg_backend_pid()" if database == "postgresql" else "CONNECTION_ID()"
        who = conn.execute(sa.text(f"SELECT {own_id} FROM rowq_messages")).scalar()
        with pytest.raises(rowq.DatabaseUnavailable, match=f"connection {who}, open for"):
            broker.migrate()
    assert broker.migrate()
    assert is_complete(url)


@pytest.mark.databases("postgresql")
def test_an_index_build_leaves_the_released_migration_lock_free(url, queue, engine, upgrade):
    """The first release's migrate() waits for that lock with a snapshot, which a build awaits."""
    upgrade()
    with (
        rowq.connect(url) as newer,
        open_transaction(engine, isolation_level="REPEATABLE READ") as conn,
    ):
        conn.execute(sa.text("SELECT 1"))
        migrating = in_thread(newer.migrate)
        wait_until(lambda: rows(engine, WAITING["postgresql"]))
        assert rows(engine, f"SELECT pg_try_advisory_xact_lock({0x726F7771})") == [(True,)]
        queue.send("during the build")
        conn.commit()
        assert migrating.result(60)


def test_a_field_index_survives_a_new_column(url, database, broker, queue, upgrade, caplog):
    queue.index("n")
    queue.send({"n": 7})
    upgrade()
    assert broker.migrate()
    assert not queue.index("n")
    assert queue.find(where={"n": 7}).count() == 1
    assert ("writes to it will wait" in caplog.text) == (database == "mariadb")
