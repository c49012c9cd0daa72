"""A mirror on each database. Its tasks run in this process, with no JVM."""

import json
import math
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
import sqlalchemy as sa

import rowq
from rowq import pipeline
from rowq.client.doctor import examine
from rowq.spark import mirroring
from rowq.spark.delta.table import Snapshot
from rowq.spark.mirroring import Mirror
from rowq.store.pipeline import mirrors
from tests.spark.driving import in_process, lake_rows
from tests.support.databases import autocommit
from tests.support.outages import ordinary_user

PEOPLE = "CREATE TABLE people (id INTEGER PRIMARY KEY, name VARCHAR(20))"


class Shop:
    """A database of its own, since a mirror's triggers would outlast the test."""

    def __init__(self, url, lake):
        self.url, self.lake, self.broker = url, lake, rowq.connect(url)
        self.broker.migrate()

    def run(self, *statements):
        with autocommit(self.url) as conn:
            for statement in statements:
                conn.execute(sa.text(statement.replace(":", r"\:")))

    def mirror(self, table="people", spread=in_process, **options):
        return Mirror(table, self.lake, self.url, **options).follow(spread, once=True)

    def rows(self, order="id"):
        return [tuple(row.values()) for row in lake_rows(self.lake, order)]

    def warnings(self, patience=300):
        found = examine(self.broker, patience)
        return [one.text for one in found if (one.check, one.level) == ("mirrors", "warning")]


@pytest.fixture
def shop(empty_url, tmp_path):
    shop = Shop(empty_url, tmp_path / "lake")
    with shop.broker:
        yield shop


def test_rows_that_change_before_during_and_after_the_first_copy_end_equal(shop, monkeypatch):
    monkeypatch.setattr(mirroring, "_ROWS_A_CUT", 3)
    monkeypatch.setattr(mirroring, "_PAGE_ROWS", 2)
    shop.run(PEOPLE, f"INSERT INTO people VALUES {', '.join(f'({n}, null)' for n in range(1, 9))}")
    meanwhile = ["UPDATE people SET id = 20 WHERE id = 1", "UPDATE people SET id = 0 WHERE id = 8"]

    def interrupted(work, items):
        first = in_process(work, items[:1])
        while meanwhile:
            shop.run(meanwhile.pop())
        return first + in_process(work, items[1:])

    assert shop.mirror(spread=interrupted) == (8, 4)
    assert [id_ for id_, _ in shop.rows()] == [0, 2, 3, 4, 5, 6, 7, 20]
    shop.run(
        "DELETE FROM people WHERE id BETWEEN 2 AND 7",
        "INSERT INTO people VALUES (3, 'Zoë 🙂')",
        "UPDATE people SET name = '' WHERE id = 20",
    )
    assert shop.mirror() == (0, 7)
    assert shop.rows() == [(0, None), (3, "Zoë 🙂"), (20, "")]
    assert shop.mirror() == (0, 0)


@pytest.mark.databases("postgresql", "mysql", "mariadb")
def test_a_change_that_commits_late_is_not_passed_over(shop):
    shop.run(PEOPLE)
    shop.mirror()
    with autocommit(shop.url) as slow:
        slow.exec_driver_sql("BEGIN")
        slow.exec_driver_sql("INSERT INTO people VALUES (1, 'slow')")
        shop.run("INSERT INTO people VALUES (2, 'quick')")
        assert shop.mirror() == (0, 1)
        slow.exec_driver_sql("COMMIT")
    assert shop.mirror() == (0, 1)
    assert shop.rows() == [(1, "slow"), (2, "quick")]


@pytest.mark.databases("sqlite")
def test_a_mirror_that_stalls_cannot_commit_over_anothers_newer_rows(shop):
    shop.run(PEOPLE)
    shop.mirror()
    shop.run("INSERT INTO people VALUES (1, 'old')")
    overtakings = ["UPDATE people SET name = 'new'"]

    def stalling(work, items):
        results = in_process(work, items)
        while overtakings:
            shop.run(overtakings.pop())
            shop.mirror()
        return results

    shop.mirror(spread=stalling)
    assert shop.rows() == [(1, "new")]


@pytest.mark.databases("sqlite")
def test_changes_outlast_a_round_that_dies_at_its_commit(shop, monkeypatch):
    shop.run(PEOPLE, "INSERT INTO people VALUES (1, 'first')")
    for name in ("copied", "merged"):
        shop.run(f"UPDATE people SET name = '{name}'")
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(Snapshot, "commit", lambda *_, **__: 1 / 0)
            shop.mirror()
        shop.mirror()
        assert shop.rows() == [(1, name)]


def test_what_fires_no_trigger_is_noticed(shop, database):
    shop.run(PEOPLE, "INSERT INTO people VALUES (1, 'a'), (2, 'b')")
    shop.mirror()
    if database == "sqlite":  # The row that it pushes out is deleted in silence.
        shop.run("CREATE UNIQUE INDEX names ON people (name)", "DELETE FROM people WHERE id = 2")
        shop.run("REPLACE INTO people VALUES (3, 'a')")
    else:
        shop.run("TRUNCATE people", "INSERT INTO people VALUES (3, 'a')")
    shop.mirror()
    assert shop.rows() == [(3, "a")]

    moment = "TIMESTAMP" if database == "postgresql" else "DATETIME"
    shop.run(f"ALTER TABLE people ADD COLUMN seen {moment} DEFAULT '2024-01-31 00:00:00'")
    shop.mirror()
    assert shop.rows() == [(3, "a", datetime(2024, 1, 31))]

    wider = PEOPLE.replace("INTEGER", "BIGINT")
    shop.run("DROP TABLE people", wider, f"INSERT INTO people VALUES ({2**40}, 'again')")
    shop.mirror()
    shop.run("UPDATE people SET name = 'followed'")
    assert shop.mirror() == (0, 1)
    assert shop.rows() == [(2**40, "followed")]


@pytest.mark.databases("postgresql", "mysql", "mariadb")
def test_a_new_type_that_rewrites_values_is_copied_though_the_lakes_type_stays(shop, database):
    shop.run(PEOPLE, "INSERT INTO people VALUES (1, 'Ada  ')")
    shop.mirror()
    retype = "ALTER name TYPE text USING trim(name)" if database == "postgresql" else ""
    shop.run(f"ALTER TABLE people {retype or 'MODIFY name CHAR(20)'}")
    assert (shop.mirror(), shop.rows()) == ((1, 0), [(1, "Ada")])


@pytest.mark.databases("postgresql")
def test_columns_may_change_places_and_a_date_may_become_a_time(shop):
    shop.run("CREATE TABLE people (born DATE, id INTEGER PRIMARY KEY)")
    shop.mirror()
    shop.run("ALTER TABLE people DROP born, ADD born DATE")
    shop.mirror()
    shop.run("ALTER TABLE people ALTER born TYPE timestamp")
    shop.mirror()
    shop.run("INSERT INTO people VALUES (1, '2024-01-31 09:30')")
    assert (shop.mirror(), shop.rows()) == ((0, 1), [(1, datetime(2024, 1, 31, 9, 30))])


@pytest.mark.parametrize("step", ["is_installed", "first_changes"])
def test_a_mirror_that_is_dropped_while_it_runs_leaves_nothing_behind(shop, monkeypatch, step):
    shop.run(PEOPLE)
    shop.mirror()
    shop.run("INSERT INTO people VALUES (1, 'a')")

    def after_a_drop(*arguments):
        monkeypatch.undo()
        pipeline.drop_mirror(shop.broker, "people")
        return getattr(mirrors, step)(*arguments)

    monkeypatch.setattr(mirrors, step, after_a_drop)
    with pytest.raises(rowq.InvalidInput, match="dropped while it ran"):
        shop.mirror()
    shop.run("INSERT INTO people VALUES (2, 'b')")
    assert pipeline.list_mirrors(shop.broker) == []


# Each is a type, a value in SQL, and the value in the lake. The first four make the primary key.
_AT = datetime(2024, 3, 31, 1, 30, 0, 123456)
_MYSQL = [
    ("BIGINT UNSIGNED", str(2**64 - 1), Decimal(2**64 - 1)),
    ("VARBINARY(4)", "x'00ff'", b"\0\xff"),
    ("TIMESTAMP(6)", "'2024-03-31 07:15:00.123456'", _AT.replace(tzinfo=UTC)),
    ("VARCHAR(9)", "'it''s \"é\"'", 'it\'s "é"'),
    ("FLOAT", "16777215", 16777215.0),
    ("DOUBLE", "PI()", math.pi),
    ("DECIMAL(10, 2)", "12.5", Decimal("12.50")),
    ("DATETIME(6)", f"'{_AT}'", _AT),
    ("DATE", "'2024-01-31'", date(2024, 1, 31)),
    ("BIT(9)", "256", Decimal(256)),
    ("TINYINT(1)", "2", 2),
    ("TIME", "'-100:00:00'", "-100:00:00"),
    ("JSON", "'[1]'", "[1]"),
    ("BLOB", "NULL", None),
]
_TYPED = {
    "sqlite": [
        ("BIGINT", str(2**63 - 1), 2**63 - 1),
        ("DATE", "'2024-01-31'", date(2024, 1, 31)),
        ("DATETIME", f"'{_AT}+00:00'", _AT),
        ("TEXT", "'007'", "007"),
        ("REAL", repr(math.pi), math.pi),
        ("NUMERIC(10, 2)", "12", 12.0),
        ("BOOLEAN", "1", True),
        ("BLOB", "x'00ff'", b"\0\xff"),
        ("BLOB", "NULL", None),
    ],
    "postgresql": [
        ("uuid", f"'{'0' * 32}'", "00000000-0000-0000-0000-000000000000"),
        ("bytea", "decode('00ff', 'hex')", b"\0\xff"),
        ("timestamptz", f"'{_AT}Z'", _AT.replace(tzinfo=UTC)),
        ("numeric(10, 2)", "12.5", Decimal("12.50")),
        ("numeric", "1e40", "1" + "0" * 40),
        ("real", "16777215", 16777215.0),
        ("float8", "pi()", math.pi),
        ("boolean", "true", True),
        ("timestamp", f"'{_AT}'", _AT),
        ("date", "'2024-01-31'", date(2024, 1, 31)),
        ("int[]", "'{1,2}'", "[1, 2]"),
        ("json", "'\"x\"'", '"x"'),
        ("text", "repeat('x', 3000000)", "x" * 3_000_000),
    ],
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
}


def test_values_arrive_whole_and_a_deleted_rows_key_matches_its_copy(shop, database, monkeypatch):
    monkeypatch.setattr(mirroring, "_ROWS_A_CUT", 1)
    kinds, literals, values = zip(*_TYPED[database], strict=True)
    quote = "`" if database in ("mysql", "mariadb") else '"'
    name, table = "Odd's %", f"{quote}Odd's %{quote}"
    columns = ", ".join(f"c{at} {kind}" for at, kind in enumerate(kinds))
    insert = f"INSERT INTO {table} VALUES ({', '.join(literals)})"
    shop.run(f"CREATE TABLE {table} ({columns}, PRIMARY KEY (c3, c0, c1, c2))", insert)
    assert (shop.mirror(name), shop.rows("c0")) == ((1, 0), [values])
    shop.run(f"DELETE FROM {table}")
    assert (shop.mirror(name), shop.rows("c0")) == ((0, 1), [])
    shop.run(insert)
    assert (shop.mirror(name), shop.rows("c0")) == ((0, 1), [values])


@pytest.mark.databases("sqlite", "mysql", "mariadb")
def test_a_key_that_changes_only_its_case_leaves_one_row(shop, database):
    ignoring_case = "COLLATE NOCASE" if database == "sqlite" else "COLLATE utf8mb4_general_ci"
    shop.run(f"CREATE TABLE people (id VARCHAR(9) {ignoring_case} PRIMARY KEY)")
    shop.run("INSERT INTO people VALUES ('ann')")
    shop.mirror()
    shop.run("UPDATE people SET id = 'Ann'")
    assert (shop.mirror(), shop.rows()) == ((0, 2), [("Ann",)])


def test_a_table_that_cannot_be_kept_equal_is_refused_with_nothing_installed(shop, database):
    refused = {"id INTEGER": "has no primary key", "id FLOAT PRIMARY KEY": "'id' of 'refused'"}
    if database != "postgresql":
        odd = "id INTEGER PRIMARY KEY, spot" + " POINT" * (database != "sqlite")
        refused[odd] = "'spot' of 'refused' is .*, which a mirror cannot carry"
    if database in ("mysql", "mariadb"):
        owned = "id INTEGER PRIMARY KEY, FOREIGN KEY (id) REFERENCES people (id) ON DELETE CASCADE"
        refused = {owned: "of 'refused' cascades"} | refused
    shop.run(PEOPLE)
    for columns, reason in refused.items():
        shop.run("DROP TABLE IF EXISTS refused", f"CREATE TABLE refused ({columns})")
        with pytest.raises(rowq.InvalidInput, match=reason):
            shop.mirror("refused")
        with pytest.raises(rowq.NotFound):
            pipeline.drop_mirror(shop.broker, "refused")
    assert not shop.lake.exists()
    if database != "postgresql":
        assert shop.mirror("refused", columns=["id"]) == (0, 0)


@pytest.mark.databases("sqlite")
def test_a_value_that_does_not_fit_stops_the_mirror_until_it_is_mended(shop):
    shop.run("CREATE TABLE people (id BIGINT PRIMARY KEY, age INTEGER)")
    shop.mirror()
    shop.run("INSERT INTO people VALUES (1, 'unknown'), (2, 30)")
    with pytest.raises(rowq.InvalidInput, match=r"'age' of 'people' .*unknown"):
        shop.mirror()
    shop.run("UPDATE people SET age = NULL WHERE id = 1")
    shop.mirror()
    assert shop.rows() == [(1, None), (2, 30)]
    shop.run("INSERT INTO people VALUES ('three', 3)", "UPDATE people SET id = 3 WHERE age = 3")
    with pytest.raises(rowq.InvalidInput, match=r"'id' of 'people' .*three"):
        shop.mirror()
    shop.mirror()
    assert shop.rows()[2:] == [(3, 3)]


@pytest.mark.databases("sqlite")
def test_a_table_has_one_mirror_and_a_folder_one_table(shop, tmp_path):
    shop.run(PEOPLE, PEOPLE.replace("people", "others"))
    shop.mirror()
    with pytest.raises(rowq.InvalidInput, match="is a mirror of 'people'"):
        shop.mirror("others")
    shop.lake = tmp_path / "elsewhere"
    with pytest.raises(rowq.InvalidInput, match="a table has one mirror"):
        shop.mirror()


def test_triggers_that_nobody_runs_are_reported_until_they_are_dropped(shop):
    shop.run(PEOPLE)
    shop.run(*pipeline.trigger_sql(shop.broker, "people", None))
    shop.run("INSERT INTO people VALUES (1, 'a')")
    [text] = shop.warnings()
    assert "people has 2 changes to take" in text and "nobody runs it" in text
    assert (shop.mirror(), shop.warnings(patience=0)) == ((1, 0), [])
    shop.run("UPDATE people SET name = 'b'")
    assert (len(shop.warnings()), len(shop.warnings(patience=0))) == (0, 1)
    pipeline.drop_mirror(shop.broker, "people")
    shop.run("UPDATE people SET name = 'c'")
    assert pipeline.list_mirrors(shop.broker) == []
    shop.mirror()
    assert shop.rows() == [(1, "c")]


@pytest.mark.databases("postgresql")
def test_the_application_needs_no_rights_on_rowqs_own_schema(empty_url, tmp_path):
    shop = Shop(f"{empty_url}?schema_name=Queue", tmp_path)
    shop.url, with_schema = empty_url, shop.url
    shop.run(f"{PEOPLE} PARTITION BY HASH (id)")
    shop.run("CREATE TABLE part PARTITION OF people FOR VALUES WITH (MODULUS 1, REMAINDER 0)")
    mirror = Mirror("people", tmp_path, with_schema)
    mirror.follow(in_process, once=True)
    with shop.broker, ordinary_user(empty_url) as user, autocommit(user) as application:
        application.exec_driver_sql("INSERT INTO people VALUES (1, 'a')")
        assert mirror.follow(in_process, once=True) == (0, 1)
        pipeline.drop_mirror(shop.broker, "people")


@pytest.mark.databases("sqlite")
def test_the_command_prints_lists_and_drops_a_mirror_without_spark(shop, cli):
    shop.run(PEOPLE)
    script = cli("pipeline", "mirror", "people", "--sql", "--url", shop.url)
    with closing(sqlite3.connect(sa.make_url(shop.url).database)) as conn:
        conn.executescript(f"{script} INSERT INTO people VALUES (1, 'a');")
    listed = json.loads(cli("pipeline", "streams", "--json", "--url", shop.url))
    assert (listed["type"], listed["name"], listed["backlog"]) == ("mirror", "people", 2)
    assert "people" in cli("pipeline", "streams", "--url", shop.url)
    assert "Dropped" in cli("pipeline", "mirror", "people", "--drop", "--url", shop.url)
    assert pipeline.list_mirrors(shop.broker) == []
