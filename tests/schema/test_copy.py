"""`rowq copy`. tests/released finishes the work of a database that was copied in mid-flight."""

import os
import signal
import subprocess
import sys

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

import rowq
from rowq import pipeline
from rowq.cli.app import app
from rowq.client.copying import copy
from rowq.store import copying
from rowq.store.pipeline import mirrors
from tests.released import dump
from tests.support.databases import plain_engine
from tests.support.staging import rows
from tests.support.waiting import wait_until


def copy_to(broker, url, on_progress=lambda *_: None):
    with rowq.connect(url) as target:
        return copy(broker, target, on_progress)


def test_all_of_it_arrives_and_new_ids_go_on_after_those_that_were_deleted(broker, queue, tmp_path):
    texts = ["it's \\ 😀 %s", "x" * 900_000, "y" * 900_000, b"\x00\xff", *range(100)]
    queue.send_many(rowq.Draft(one, key=f"key {n}", tenant="é") for n, one in enumerate(texts))
    [running] = queue.receive(lease=600)
    last = queue.send("deleted").id
    queue.find(id=last).delete()
    before = [(one.id, one.payload, one.state) for one in queue.find("all")]

    assert copy_to(broker, f"sqlite:///{tmp_path}/new.db").rows["rowq_messages"] == len(texts)
    with rowq.connect(f"sqlite:///{tmp_path}/new.db") as new:
        jobs = new.queue("jobs")
        assert [(one.id, one.payload, one.state) for one in jobs.find("all")] == before
        assert not jobs.send("twin", key="key 7", tenant="é").is_new
        assert jobs.send("next").id > last
        new.lease(running.receipt).ack()
    assert [(one.id, one.payload, one.state) for one in queue.find("all")] == before


def test_the_command_says_what_it_copied_and_what_it_could_not(empty_url, tmp_path):
    source = f"sqlite:///{tmp_path}/old.db"
    dump.load_release(source, "5bcb1b5", "sqlite")
    with rowq.connect(source) as old:
        old.queue("orders").index("n")
        last = old.queue("orders").send("deleted").id
        old.queue("orders").find(id=last).delete()
    result = CliRunner().invoke(app, ["copy", "--url", source, "--to", empty_url])
    assert result.exit_code == 0, result.output
    assert (
        "attached table invoices" in result.output and "index rowq_messages_by_n" in result.output
    )
    with rowq.connect(empty_url) as new:
        assert new.queue("orders").send(1).id == last + 1


@pytest.mark.databases("sqlite", "postgresql")
def test_a_target_in_use_and_a_source_with_a_worker_are_refused(broker, queue, empty_url):
    queue.send(1)
    with pytest.raises(rowq.InvalidInput, match="has rows in rowq_messages"):
        copy(broker, broker, print)
    broker.queue("other").handler(print)
    with rowq.Worker(broker) as worker:
        wait_until(broker.workers)
        with pytest.raises(rowq.InvalidInput, match=worker.name):
            copy_to(broker, empty_url)
    assert queue.stats().ready == 1


@pytest.mark.parametrize("change", ["send", "edit"])
def test_a_copy_of_a_source_that_changed_is_not_used_until_it_is_made_again(
    broker, queue, empty_url, change
):
    queue.send(1)
    changes = [{"send": lambda: queue.send(2), "edit": lambda: queue.find().prioritize(5)}[change]]
    with pytest.raises(rowq.RowqError, match="source changed"):
        copy_to(broker, empty_url, lambda *_: changes and changes.pop()())
    with rowq.connect(empty_url) as new:
        for use in (new.migrate, new.queue("jobs").stats):
            with pytest.raises(rowq.SchemaError, match="rowq copy"):
                use()
        copy_to(broker, empty_url)
        assert new.queue("jobs").stats().ready == queue.stats().ready


KILLED = """
import os, signal, sys, rowq
from rowq.client.copying import copy
copy(rowq.connect(), rowq.connect(sys.argv[1]), lambda *_: os.kill(os.getpid(), signal.SIGKILL))
"""


@pytest.mark.slow
def test_a_killed_copy_never_passes_for_a_whole_one(url, broker, queue, empty_url):
    queue.send_many(range(copying.MOST_ROWS))
    command = [sys.executable, "-c", KILLED, empty_url]
    assert subprocess.run(command, env=os.environ | {"ROWQ_URL": url}).returncode == -signal.SIGKILL
    with rowq.connect(empty_url) as new:
        with pytest.raises(rowq.SchemaError, match="rowq copy"):
            new.queue("jobs").receive()
        copy_to(broker, empty_url)
        assert new.queue("jobs").stats().ready == copying.MOST_ROWS


def test_a_mirror_and_a_column_of_the_users_are_named(empty_url, request, tmp_path):
    broker, engine = rowq.connect(empty_url), plain_engine(empty_url, poolclass=sa.NullPool)
    request.addfinalizer(broker.close)
    broker.migrate()
    rows(engine, "CREATE TABLE prices (id INTEGER PRIMARY KEY)")
    described = pipeline.read(broker, mirrors.describe, "prices", None)
    pipeline.install_triggers(broker, described)
    pipeline.write(broker, mirrors.report_in, "prices", "lake", True)
    with pytest.raises(rowq.InvalidInput, match="mirror 'prices'"):
        copy_to(broker, f"sqlite:///{tmp_path}/new.db")
    rows(engine, "UPDATE rowq_mirrors SET seen_at = NULL")
    rows(engine, "ALTER TABLE rowq_history ADD COLUMN audited INTEGER")
    broker.queue("jobs").index("n")
    mirror, index, column = copy_to(broker, f"sqlite:///{tmp_path}/new.db").left_behind
    assert "table prices" in mirror and "triggers" in mirror and "field index" in index
    assert "rowq_history.audited" in column


def test_settings_that_a_deployment_has_put_in_the_target_give_way(broker, queue, empty_url):
    queue.configure(max_running=3)
    with pytest.raises(rowq.InvalidInput, match="has rows in"):
        copy(broker, broker, print)
    queue.send(1)
    with rowq.connect(empty_url) as new:
        new.migrate()
        new.queue("jobs").configure(max_running=9)
        copy_to(broker, empty_url)
        assert new.queue("jobs").settings().max_running == 3
