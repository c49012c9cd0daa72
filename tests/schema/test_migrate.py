import pytest

import rowq
from rowq.client.broker import database_of
from rowq.client.doctor import examine
from rowq.store.dialects import DIALECTS, dialect_of
from rowq.store.schema import migrator
from tests.released.catalogue import catalogue
from tests.support.databases import autocommit
from tests.support.staging import SERVERS, rows, take_all, together


def test_many_migrations_at_once_run_one_at_a_time(empty_url):
    def migrate(_):
        with rowq.connect(empty_url) as broker:
            return broker.migrate()

    assert sorted(together(migrate, 6)) == [False] * 5 + [True]
    with rowq.connect(empty_url) as broker:
        assert broker.queue("jobs").send(1).is_new


def test_a_migration_that_was_killed_halfway_can_be_run_again(empty_url, database):
    steps = migrator.whole_script(DIALECTS[database])
    with autocommit(empty_url) as conn:
        for step in steps[: len(steps) // 2]:
            conn.exec_driver_sql(step, execution_options={"no_parameters": True})
    with rowq.connect(empty_url) as broker:
        assert broker.migrate()
        assert broker.queue("jobs").send(1, key="k", group="g").is_new
        with autocommit(empty_url) as conn:  # As if killed just before its last step.
            conn.exec_driver_sql("DELETE FROM rowq_schema")
        assert broker.migrate()
        assert take_all(broker.queue("jobs")) == [1]


def test_what_someone_dropped_is_reported_and_made_again(empty_url, database, url):
    with rowq.connect(empty_url) as broker, autocommit(empty_url) as conn:
        broker.migrate()
        conn.exec_driver_sql("DROP VIEW rowq_all")
        conn.exec_driver_sql("DROP TABLE rowq_keys")
        [finding] = [one for one in examine(broker, 60) if one.check == "schema"]
        assert finding.text == "These are missing: rowq_keys, rowq_keys_expiry, rowq_all."
        assert broker.migrate()
    assert catalogue(empty_url) == catalogue(url)


@pytest.mark.databases("postgresql")
def test_the_tables_that_churn_are_vacuumed_sooner_than_the_default(engine):
    tuned = rows(
        engine,
        "SELECT relname FROM pg_class, pg_options_to_table(reloptions) "
        "WHERE option_name = 'autovacuum_vacuum_scale_factor' AND option_value::real < 0.2",
    )
    assert {name for (name,) in tuned} >= {"rowq_messages", "rowq_keys", "rowq_groups"}


def test_printed_sql_makes_a_working_schema(empty_url):
    with rowq.connect(empty_url) as broker:
        with autocommit(empty_url) as conn:
            for statement in broker.migration_sql().split(";\n\n")[:-1]:
                conn.exec_driver_sql(statement, execution_options={"no_parameters": True})
        assert not broker.migrate()
        broker.queue("jobs").send(1)
        assert broker.queue("jobs").stats().ready == 1


@pytest.mark.databases(*SERVERS)
def test_an_unmigrated_server_says_what_to_run(empty_url):
    with rowq.connect(empty_url) as broker, pytest.raises(rowq.SchemaError, match="rowq migrate"):
        broker.queue("jobs").send(1)


def test_sqlite_migrates_itself_into_wal_mode(tmp_path):
    url = f"sqlite:///{tmp_path}/new.db"
    with rowq.connect(url) as broker:
        assert broker.queue("jobs").send(1).id == 1
        with database_of(broker).pool.engine.connect() as conn:
            assert conn.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
            assert conn.exec_driver_sql("PRAGMA synchronous").scalar() == 2  # FULL


def test_a_newer_schema_says_to_upgrade(empty_url):
    with rowq.connect(empty_url) as broker:
        broker.migrate()
    with autocommit(empty_url) as conn:
        conn.exec_driver_sql("INSERT INTO rowq_schema (version) VALUES (99)")
    with rowq.connect(empty_url) as broker:
        for call in (broker.migrate, broker.queue("jobs").stats):
            with pytest.raises(rowq.SchemaError, match="Upgrade rowq"):
                call()


@pytest.mark.parametrize(
    ("family", "version"),
    [("mysql", "5.7.44-log"), ("mysql", "10.5.23-MariaDB"), ("postgresql", "11.22 (Debian)")],
)
def test_a_server_that_is_too_old_is_refused(family, version):
    with pytest.raises(rowq.SchemaError, match="or later"):
        dialect_of(family, version)


def test_without_a_url_the_first_use_raises(monkeypatch, tmp_path):
    monkeypatch.delenv("ROWQ_URL", raising=False)
    queue = rowq.connect().queue("jobs")
    with pytest.raises(rowq.InvalidInput, match="ROWQ_URL"):
        queue.send(1)
    monkeypatch.setenv("ROWQ_URL", f"sqlite:///{tmp_path}/env.db")
    assert queue.send(1).is_new


@pytest.mark.parametrize(
    "url", ["nonsense", "oracle://u:secret@h/d", "sqlite://", "mysql://u:se@cret@h:x/d", 7]
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(rowq.InvalidInput) as refusal:
        rowq.connect(url)
    assert "cret" not in str(refusal.value)


@pytest.mark.databases(*SERVERS)
def test_a_wrong_password_is_not_shown(url):
    import sqlalchemy as sa

    wrong = sa.make_url(url).set(password="hunter2")
    with rowq.connect(wrong) as broker, pytest.raises(rowq.DatabaseError) as failure:
        broker.queue("jobs").stats()
    assert "hunter2" not in f"{failure.value} {failure.value.__cause__} {broker} {broker.url}"
