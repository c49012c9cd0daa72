"""Session settings that change what SQL means, or which rows a transaction may lock."""

import pytest
import sqlalchemy as sa

import rowq
from rowq.client.broker import database_of
from rowq.client.doctor import setting_findings
from rowq.store.connections.pool import Mode
from rowq.store.dialects import DIALECTS, diagnostics
from tests.support.databases import plain_engine
from tests.support.staging import open_transaction, rows

SETTINGS = "SELECT @@sql_mode, @@sql_safe_updates, @@wait_timeout"


@pytest.mark.databases("mysql", "mariadb")
@pytest.mark.parametrize("is_engine", [False, True])
def test_a_servers_modes_change_nothing_and_stay_for_the_application(url, database, is_engine):
    modes = "ORACLE,EMPTY_STRING_IS_NULL" if database == "mariadb" else "ANSI,HIGH_NOT_PRECEDENCE"
    command = f"SET sql_mode = '{modes}', sql_safe_updates = 1, sql_select_limit = 1"
    target = sa.make_url(url).update_query_dict({"init_command": command})
    engine = plain_engine(target.render_as_string(hide_password=False), pool_size=1)
    [usual] = rows(engine, SETTINGS)

    with rowq.connect(engine if is_engine else target) as broker:
        queue = broker.queue("jobs")

        @queue.handler(guarantee="exactly_once", max_attempts=1)
        def tell_settings(delivery):
            return list(delivery.conn.exec_driver_sql(SETTINGS).one())

        queue.configure(max_running=5)
        assert [queue.send("", key="k", group="g").is_new for _ in range(2)] == [True, False]
        queue.send_many([rowq.Draft(n, group="g") for n in range(2)])
        queue.find().prioritize(5)
        rowq.Worker(broker).run(until_empty=True)
        broker.upkeep()
        assert [set(one.result[0].split(",")) for one in queue.find(state="done")] == [
            set(usual[0].split(","))
        ] * 3
    assert rows(engine, SETTINGS) == [usual]
    engine.dispose()


@pytest.mark.databases("mysql", "mariadb")
@pytest.mark.parametrize("options", [{}, {"key": "k", "group": "g"}])
def test_a_renewed_message_is_acked_in_an_older_snapshot(queue, engine, database, options):
    ticket = queue.send(1, **options)
    [delivery] = queue.receive()
    with open_transaction(engine, isolation_level="REPEATABLE READ") as conn:
        if database == "mariadb":
            conn.exec_driver_sql("SET SESSION innodb_snapshot_isolation = ON")
        conn.exec_driver_sql("SELECT count(*) FROM rowq_messages")
        delivery.renew(60)
        delivery.ack(conn=conn)
        if database == "mariadb":
            assert conn.exec_driver_sql("SELECT @@innodb_snapshot_isolation").scalar() == 1
        conn.commit()
    assert ticket.get().state == "done"


@pytest.mark.databases("postgresql")
def test_postgresql_names_the_remedy_for_an_older_snapshot_and_it_works(queue, engine):
    ticket = queue.send(1)
    [delivery] = queue.receive()
    with open_transaction(engine, isolation_level="REPEATABLE READ") as conn:
        conn.exec_driver_sql("SELECT 1")
        delivery.renew(60)
        with pytest.raises(rowq.TransactionAborted, match="the transaction's first statement"):
            delivery.ack(conn=conn)
    with open_transaction(engine, isolation_level="REPEATABLE READ") as conn:
        delivery.ack(conn=conn)
        conn.commit()
    assert ticket.get().state == "done"


@pytest.mark.databases("postgresql")
def test_doctor_names_that_remedy_where_snapshots_are_the_default(url):
    option = {"options": "-cdefault_transaction_isolation=serializable"}
    with rowq.connect(sa.make_url(url).update_query_dict(option)) as broker:
        asking = diagnostics.settings(DIALECTS["postgresql"])
        findings = setting_findings(database_of(broker).pool.run(asking, Mode.READ))
    assert any("READ COMMITTED" in finding.remedy for finding in findings)
