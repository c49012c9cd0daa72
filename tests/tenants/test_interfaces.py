"""A tenant is a send option and a filter in every interface. The engine has its own tests."""

import itertools
import json
from datetime import UTC, datetime

import pytest

import rowq
from rowq.client.broker import database_of
from rowq.model.draft import Prepared
from rowq.model.flow import run
from rowq.model.payload import write_json
from rowq.store.pipeline import staging
from tests.cli.conftest import cli  # noqa: F401
from tests.server.conftest import http, serve  # noqa: F401
from tests.server.serving import client
from tests.server.test_monitoring import scrape
from tests.sqs.clients import SqsQueue, connect
from tests.sqs.conftest import isolated  # noqa: F401
from tests.support.staging import rows
from tests.support.waiting import wait_until
from tests.tenants.test_turns import send, tenants_of

# ruff: noqa: F811
pytestmark = pytest.mark.databases("sqlite")

JOBS = "/v1/queues/jobs"


def test_tasks_topics_and_schedules_send_for_a_tenant(broker, queue):
    @queue.task
    def bill(n: int) -> None: ...

    bill.using(tenant="by task").send(1)
    broker.topic("events").subscribe("jobs")
    broker.topic("events").publish(2, tenant="by topic")
    assert tenants_of(queue.find()) == ["by task", "by topic"]
    broker.schedule("tick", "* * * * * *", bill.using(tenant="by schedule").draft(3))
    with rowq.Worker(broker):
        wait_until(queue.find("done", tenant="by schedule").count, timeout=30)


def test_the_command_line_sends_for_a_tenant_and_filters_by_it(cli, queue):
    cli("send", "jobs", "1", "--tenant", "acme")
    cli("send", "jobs", "--tenant-field", "c.id", input='{"c": {"id": 7}}\n{"c": {"id": "b"}}\n')
    cli("subscribe", "events", "jobs")
    cli("publish", "events", "2", "--tenant", "b")
    assert tenants_of(queue.find()) == ["acme", "7", "b", "b"]
    assert cli.one("count", "jobs", "--tenant", "b") == {"count": 2}
    assert cli.json("count", "jobs", "--by", "tenant")[0] == {"tenant": "b", "count": 2}
    assert "TENANT" in cli("list", "jobs").stdout
    assert cli.one("take", "jobs", "--as", "ann", "--tenant", "7")["tenant"] == "7"
    cli("delete", "jobs", "--tenant", "b", "--yes")
    assert tenants_of(queue.find()) == ["acme", "7"]


def test_the_command_line_lists_limits_and_pauses_tenants(cli, queue):
    assert "no live message" in cli("tenants", "jobs").stderr
    for tenant, count in (("small\x1b[2J", 1), ("large", 5), (None, 2)):
        send(queue, tenant, count)
    settings = cli("configure", "jobs", "--tenant-max-running", 2, "--tenant-rate", "9/1m").stdout
    assert ["tenant-rate", "9/1m"] in [line.split() for line in settings.splitlines()]
    cli("tenants", "jobs", "large", "--max-running", 3, "--pause")
    assert "large" not in tenants_of(queue.receive(9))
    header, large, none, small = map(str.split, cli("tenants", "jobs").stdout.splitlines())
    assert header[:5] == ["TENANT", "LIVE", "READY", "RUNNING", "OLDEST"]
    assert large[:4] + large[5:] == ["large", "5", "5", "0", "3", "9/1m", "yes"]
    assert none == ["-", "2", "0", "2", "-", "-", "-", "no"]
    assert small == ["small\\x1b[2J", "1", "0", "1", "-", "2", "9/1m", "no"]
    assert "There are more" in cli("tenants", "jobs", "--limit", 2).stderr
    assert "--resume" in cli("resume", "jobs", "--tenant", "large").stderr
    cli("tenants", "jobs", "large", "--resume", "--max-running", "none")
    assert tenants_of(queue.receive(9)) == ["large"] * 2
    until = cli.one("tenants", "jobs", "large", "--pause-for", "1h")["paused_until"]
    assert 3500 < (datetime.fromisoformat(until) - datetime.now(UTC)).total_seconds() <= 3600


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (("tenants", "jobs", "--pause"), 2, "Name the tenant"),
        (("tenants", "jobs", "a", "--pause", "--resume"), 2, "only one"),
        (("tenants", "jobs", "a", "--pause", "--rate", "fast"), 2, "--rate': It takes"),
        (("tenants", "jobs", "a", "--pause", "--in-advance", "--max-running", 0), 1, "max_running"),
        (("tenants", "jobs", "a", "--pause", "--max-running", 1), 1, "no queue 'jobs'"),
        (("erase", "a"), 2, "Pass --yes"),
        (("tenants", "jobs", "", "--pause"), 1, "tenant"),
        (("configure", "jobs", "--tenant-max-running", "x"), 2, "-running': It takes"),
        (("send", "jobs", "{}", "--tenant", "a", "--tenant-field", "c"), 2, "not both"),
        (("send", "jobs", "--tenant-field", "c"), 1, "Line 2"),
    ],
)
def test_the_command_line_refuses_with_nothing_written(cli, queue, arguments, status, said):
    records = json.dumps({"c": "good"}) + "\n" + json.dumps({"c": "x" * 129})
    assert said in cli(*arguments, input=records, status=status).stderr
    assert (queue.tenants(), queue.settings().tenant_max_running) == ([], None)


def test_the_api_gives_turns_and_filters_by_tenant(http, queue):
    def receive(**options):
        found = http.post(f"{JOBS}/receive", json=options).raise_for_status().json()["messages"]
        return [one["tenant"] for one in found]

    items = [{"payload": 1, "tenant": tenant} for tenant in ["flood"] * 20 + ["quiet"] * 3]
    http.post(f"{JOBS}/messages", json=items).raise_for_status()
    assert receive() + receive() + receive() == ["flood", "quiet", "flood"]
    assert receive(tenant="quiet", limit=9) == ["quiet"] * 2
    assert http.get(f"{JOBS}/count", params={"tenant": "quiet"}).json() == {"count": 3}
    held = http.post(f"{JOBS}/messages/hold", json={"find": {"tenant": "flood"}})
    assert held.json() == {"changed": 18, "skipped": 2}


def test_the_api_settles_nothing_beside_a_bad_tenant(http, queue):
    queue.send(1)
    settle = [{"action": "ack", "receipt": queue.receive()[0].receipt}]
    assert http.post(f"{JOBS}/receive", json={"tenant": "", "settle": settle}).status_code == 400
    assert queue.stats().running == 1


def test_the_api_lists_limits_and_pauses_tenants(serve, queue):
    send(queue, "a/b", 5)
    send(queue, "c", 1)
    base, path = serve(tokens={"boss": "admin", "worker": "work"}), f"{JOBS}/tenants/a%2Fb"
    with client(base, "boss") as boss, client(base, "worker") as worker:
        boss.patch(path, json={"max_running": 2, "rate": {"limit": 9, "per": "1m"}})
        assert boss.patch(path, json={"max_running": 0}).status_code == 400
        assert worker.post(f"{path}/pause", json={"duration": "1h"}).status_code == 204
        assert tenants_of(queue.receive(9)) == ["c"]
        [largest] = boss.get(f"{JOBS}/tenants", params={"limit": 1}).json()["tenants"]
        assert (largest["tenant"], largest["ready"], largest["paused"]) == ("a/b", 5, True)
        assert largest["rate"] == {"limit": 9, "per": 60}
        boss.post(f"{path}/resume")
        assert tenants_of(queue.receive(9)) == ["a/b"] * 2
        assert boss.get(path).json()["running"] == 2


def test_metrics_count_paused_tenants_and_name_none(http, queue):
    send(queue, "customer-0", 1)
    few = scrape(http)
    queue.send_many(rowq.Draft(n, tenant=f"customer-{n}") for n in range(50))
    queue.tenant("customer-1").pause()
    queue.tenant("customer-2").pause(0)
    many = scrape(http)
    assert many.keys() == few.keys()
    assert (few["rowq_paused_tenants", "jobs"], many["rowq_paused_tenants", "jobs"]) == (0, 1)


def test_a_standard_sqs_queue_takes_the_message_group_for_the_tenant(serve, broker, queue):
    sqs = connect(serve())
    standard, fifo = SqsQueue(sqs, "jobs"), SqsQueue(sqs, "jobs.fifo", FifoQueue="true")
    for group in ("flood", "flood", "flood", "quiet"):
        standard.send(MessageGroupId=group)
    queue.send("from Python", tenant="rowq")
    groups = [standard.one()["Attributes"]["MessageGroupId"] for _ in range(5)]
    assert groups == ["flood", "quiet", "rowq", "flood", "flood"]
    fifo.send(MessageGroupId="g", MessageDeduplicationId="1")
    assert [(one.group, one.tenant) for one in broker.queue("jobs.fifo").find()] == [("g", None)]


def test_a_null_in_the_api_selects_the_messages_that_have_none(http, queue):
    for tenant in ("acme", None, None):
        queue.send(1, tenant=tenant)
    received = http.post(f"{JOBS}/receive", json={"tenant": None}).json()["messages"]
    assert [one["tenant"] for one in received] == [None]
    assert http.post(f"{JOBS}/messages/delete", json={"find": {"since": None}}).status_code == 400
    http.post(f"{JOBS}/messages/delete", json={"find": {"tenant": None}}).raise_for_status()
    assert tenants_of(queue.find("ready")) == ["acme"]


def test_a_pause_finds_its_queue_or_tenant_or_suggests_one(cli, broker, queue):
    queue.send(1, tenant="acme")
    queue.receive()[0].ack()
    for command in ("pause", "resume"):
        assert "Did you mean 'jobs'?" in cli(command, "jobz", status=1).stderr
    for way in ("--pause", "--pause-for=1h", "--resume"):
        assert "Did you mean 'acme'?" in cli("tenants", "jobs", "acmee", way, status=1).stderr
    assert ([one.name for one in broker.queues()], queue.tenants()) == (["jobs"], [])
    cli("tenants", "jobs", "acme", "--pause")
    cli("tenants", "jobs", "new", "--pause", "--in-advance")
    cli("pause", "new", "--in-advance")
    assert broker.queue("new").stats().paused
    assert [one.paused for one in queue.tenants()] == [True, True]


def test_a_program_can_pause_only_what_it_finds_and_learns_no_other_name(serve, broker, queue):
    queue.send(1, tenant="acme")
    queue.receive()[0].ack()
    base = serve(tokens={"boss": "admin", "narrow": {"scopes": "admin", "queues": "jobz"}})
    with client(base, "narrow") as http, rowq.connect(base, token="narrow") as remote:
        for path in ("/v1/queues/jobz/pause", "/v1/queues/jobz/tenants/acme/pause"):
            answer = http.post(path, json={"in_advance": False})
            assert answer.status_code == 404 and "no queue 'jobz'. Nothing" in answer.text
        with pytest.raises(rowq.NotFound, match=r"no queue 'jobz'\. Nothing"):
            remote.queue("jobz").pause(in_advance=False)
    with pytest.raises(rowq.NotFound, match="Did you mean 'jobs'"):
        broker.queue("jobz").pause(in_advance=False)
    with pytest.raises(rowq.NotFound, match="Did you mean 'acme'"):
        queue.tenant("acmee").pause(in_advance=False)
    assert ([one.name for one in broker.queues()], queue.tenants()) == (["jobs"], [])
    queue.tenant("acme").pause()
    queue.tenant("retry-after").pause(600)
    with client(base, "boss") as http:
        for path in (f"{JOBS}/tenants/new/pause", "/v1/queues/new/pause"):
            http.post(path).raise_for_status()
    assert [one.paused for one in (*queue.tenants(), broker.queue("new").stats())] == [True] * 4


def test_requeue_asks_before_done_jobs_and_move_before_a_new_queue(cli, queue):
    queue.send_many([1, 2])
    done, dead = queue.receive(2)
    done.ack()
    dead.fail("no")
    assert "1 done message" in cli("requeue", "jobs", "--state", "all", status=2).stderr
    assert cli.one("requeue", "jobs", "--state", "all", "--error", "no")["changed"] == 1
    assert cli.one("requeue", "jobs", "--state", "done", "--yes")["changed"] == 1
    assert "Did you mean 'jobs'?" in cli("move", "jobs", "--to", "jobz", status=2).stderr
    assert cli.one("move", "jobs", "--to", "jobz", "--yes")["changed"] == 2


def test_only_commands_that_set_up_send_or_serve_make_the_default_file(cli, tmp_path, monkeypatch):
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.chdir(folder)
    cli.url = None
    for command in ("pause q", "stats", "configure q", "erase a --yes", "delete q --yes", "doctor"):
        assert "no ./rowq.db" in cli(*command.split(), status=2).stderr
    assert not (folder / "rowq.db").exists()
    cli("configure", "q", "--max-attempts", 3)
    cli("pause", "q")


def test_the_command_line_says_what_an_erase_removed_and_what_it_could_not(cli, queue, engine):
    rows(engine, "INSERT INTO rowq_exports (name) VALUES ('archive')")
    send(queue, "acme", 3)
    [running] = queue.receive(lease=600)
    first = cli("erase", "acme", "--yes", "--wait", 0, status=1)
    assert "still holds 1 message" in first.stderr and "reach: archive" in first.stderr
    assert first.stdout.splitlines()[1].split() == ["rowq_messages", "2"]
    running.ack()
    assert cli.one("erase", "acme", "--yes")["removed"]["rowq_history"] == 1
    assert "Found nothing" in cli("erase", "acme", "--yes").stdout


def test_only_an_unlimited_admin_erases_through_a_server(serve, queue):
    tokens = {"boss": "admin", "worker": "work", "limited": {"scopes": "admin", "queues": "jobs"}}
    base, path = serve(tokens=tokens), "/v1/tenants/a%2Fb/erase"
    for tenant in ("a/b", "c", "d"):
        send(queue, tenant, 2)
    for token in ("worker", "limited"):
        with client(base, token) as http, rowq.connect(base, token=token) as remote:
            assert http.post(path).status_code == 403
            with pytest.raises(rowq.DatabaseError, match="token"):
                remote.tenant("c").erase()
    with client(base, "boss") as http, rowq.connect(base, token="boss") as remote:
        assert http.post(path).json()["removed"]["rowq_messages"] == 2
        assert remote.tenant("c").erase().removed["rowq_messages"] == 2
    assert tenants_of(queue.find()) == ["d", "d"]


@pytest.mark.databases("sqlite", "postgresql", "mysql", "mariadb")
def test_a_key_belongs_to_its_tenant_whoever_sends_it(broker, queue, cli, http, serve):
    def by_schedule(tenant):
        draft = rowq.Draft(1, key="k", tenant=tenant, queue="jobs")
        broker.save_schedule(tenant, "@yearly", draft).run_now()

    numbers = itertools.count()

    def by_spark(tenant):
        number = next(numbers)
        drafts = write_json([Prepared("jobs", "1", dedupe_key="k", tenant=tenant)])
        batch, task = staging.StagedBatch("job", number, False), staging.TaskRun(number, 1, 1)
        for step in (
            lambda tx: staging.stage(tx, batch, number, 0, staging.Chunk("drafts", drafts, 1)),
            lambda tx: staging.publish(tx, batch, staging.Destination("jobs"), [task], None),
        ):
            run(database_of(broker).transaction(step))

    broker.topic("events").subscribe("jobs")
    with rowq.connect(serve()) as remote:
        senders = [
            lambda tenant: queue.send(1, key="k", tenant=tenant),
            lambda tenant: remote.queue("jobs").send(1, key="k", tenant=tenant),
            lambda tenant: broker.topic("events").publish(1, key="k", tenant=tenant),
            lambda tenant: cli("send", "jobs", 1, "--key", "k", "--tenant", tenant),
            lambda tenant: http.post(
                f"{JOBS}/messages", json={"payload": 1, "key": "k", "tenant": tenant}
            ),
            *(by_schedule, by_spark),
        ]
        for number, sender in enumerate(senders * 2):
            sender(f"tenant {number % len(senders)}")
    assert tenants_of(queue.find()) == [f"tenant {number}" for number in range(len(senders))]
