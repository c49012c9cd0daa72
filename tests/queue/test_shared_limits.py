"""One `max_running` and one `rate` for several queues."""

import runpy
from types import SimpleNamespace

import pytest

import rowq
import rowq.testing
from rowq.model import throttle
from tests.cli.conftest import cli  # noqa: F401
from tests.server.conftest import http, serve  # noqa: F401
from tests.support.staging import ack_all, lapse, payloads, rows, together
from tests.test_examples import ROOT

# ruff: noqa: F811


@pytest.fixture
def sharing(broker, monkeypatch):
    """Gives two queues with backlogs, under a shared limit with these settings."""
    monkeypatch.setattr(throttle, "_PLACE_KEPT", 10**9)  # However slowly the test runs.

    def make(**settings):
        broker.limit("api").configure(**settings)
        queues = broker.queue("chat"), broker.queue("mail")
        for queue in queues:
            queue.configure(limit="api")
            queue.send_many(range(20))
        return queues

    return make


def test_slots_are_shared_and_every_ending_frees_one_for_the_other_queue(sharing):
    chat, mail = sharing(max_running=3)
    first, second, third = chat.receive(3)
    assert mail.receive(9) == []
    first.ack()
    assert payloads(mail.receive(1)) == [0]
    lapse(second)
    assert payloads(mail.receive(1)) == [1]
    with pytest.raises(rowq.LeaseLost):
        second.renew(60)
    third.move("elsewhere")
    assert payloads(mail.receive(9)) == [2]


def test_a_message_that_runs_in_another_queue_since_holds_no_slot(broker, sharing):
    chat, mail = sharing(max_running=1)
    chat.receive()[0].move("elsewhere")
    assert len(broker.queue("elsewhere").receive()) == 1
    assert len(mail.receive()) == 1


def test_a_rate_is_shared_beside_each_queues_own_limit(broker, sharing):
    chat, mail = sharing(rate=rowq.Rate(5, per=3600))
    chat.configure(max_running=2)
    assert (len(chat.receive(9)), len(mail.receive(9)), chat.receive(9)) == (2, 3, [])
    broker.limit("api").configure(rate=None)
    assert len(mail.receive(9)) == 9


def test_a_queue_that_claims_first_each_time_starves_no_other(sharing):
    chat, mail = sharing(max_running=1)
    served = []
    for _ in range(8):
        [delivery] = chat.receive(5) + mail.receive(5) + chat.receive(5)
        served.append(delivery.queue)
        delivery.ack()
    assert served[2:] == ["mail", "chat"] * 3


def test_a_queue_with_nothing_due_keeps_nobody_waiting(sharing):
    chat, mail = sharing(max_running=1)
    mail.find().reschedule(delay=3600)
    for n in range(3):
        [delivery] = chat.receive(5)
        assert (delivery.payload, mail.receive()) == (n, [])
        delivery.ack()


def test_a_queue_gets_its_turn_once_its_only_tenants_pause_is_over(sharing, engine):
    chat, mail = sharing(max_running=1)
    mail.find().delete()
    mail.send_many(rowq.Draft(n, tenant="a") for n in range(3))
    mail.tenant("a").pause(3600)
    assert mail.receive() == []
    running = chat.receive(5)
    rows(engine, "UPDATE rowq_limits SET paused_until = NULL")  # As when the hour has passed.
    rows(engine, "UPDATE rowq_lanes SET opens_at = 1")
    served = []
    for _ in range(3):
        ack_all(running)
        running = chat.receive(5) + mail.receive(5)
        served += [one.queue for one in running]
    assert "mail" in served


@pytest.mark.parametrize("tenant", [None, "a"])
def test_a_consumer_of_other_kinds_neither_takes_nor_gives_up_its_queues_place(sharing, tenant):
    chat, mail = sharing(max_running=1)
    mail.find().delete()
    mail.send_many(rowq.Draft(n, kind="letter", tenant=tenant) for n in range(3))
    running = chat.receive()
    assert mail.receive(kind="parcel") == []
    ack_all(running)
    [running] = chat.receive()
    assert mail.receive(kind="letter") == mail.receive(kind="parcel") == []
    running.ack()
    assert mail.receive(kind="parcel") == chat.receive() == []
    assert payloads(mail.receive(kind="letter")) == [0]


def test_a_queue_whose_consumers_have_gone_loses_its_place(sharing, monkeypatch):
    chat, mail = sharing(max_running=1)
    running = chat.receive()
    assert mail.receive() == []
    ack_all(running)
    assert chat.receive() == []
    monkeypatch.setattr(throttle, "_PLACE_KEPT", 200_000)
    assert payloads(chat.receive(wait=30)) == [1]


def test_it_counts_what_ran_before_a_queue_joined_or_it_had_slots(broker, sharing):
    chat, mail = sharing()
    late = broker.queue("late")
    late.send_many(range(3))
    assert (len(chat.receive(2)), len(late.receive(2))) == (2, 2)
    broker.limit("api").configure(max_running=5)
    late.configure(limit="api")
    assert len(mail.receive(9)) == 1


def test_claims_at_once_keep_it(url, sharing):
    sharing(max_running=7)

    def claim(index):
        with rowq.connect(url, pool_size=1) as broker:
            queue = broker.queue(("chat", "mail")[index % 2])
            return sum(len(queue.receive(2, lease=600)) for _ in range(6))

    with rowq.connect(url) as broker:
        taken = sum(together(claim, 4))
        taken += sum(len(broker.queue(name).receive(9)) for name in ("chat", "mail") * 4)
    assert taken == 7


@pytest.mark.databases("sqlite")
def test_an_unknown_name_or_a_bad_setting_is_refused(broker, queue):
    for refused in (
        lambda: queue.configure(limit="typo", max_attempts=2),
        lambda: broker.limit(""),
        lambda: broker.limit("api").configure(paused=True),
        lambda: broker.limit("api").configure(max_running=0),
        lambda: broker.attach("orders").configure(limit="api"),
    ):
        with pytest.raises(rowq.InvalidInput):
            refused()
    with pytest.raises(rowq.NotFound):
        broker.limit("api").settings()
    assert (broker.limits(), queue.settings()) == ([], rowq.Settings())


@pytest.mark.databases("sqlite")
def test_the_command_line_and_http_set_and_show_it(broker, cli, http):
    cli("limits", "api", "--max-running", "4", "--rate", "10/s")
    cli("configure", "chat", "--limit", "api")
    assert http.patch("/v1/queues/mail/settings", json={"limit": "api"}).json()["limit"] == "api"
    changed = http.patch("/v1/limits/api", json={"max_running": None}).json()
    assert [changed] == http.get("/v1/limits").json()["limits"]
    assert broker.limits() == [rowq.LimitSettings("api", None, rowq.Rate(10), ["chat", "mail"])]
    assert cli("limits").stdout.split()[-4:] == ["-", "10/1s", "chat,", "mail"]
    cli("configure", "chat", "--no-limit")
    with rowq.connect(str(http.base_url)) as remote:
        assert remote.limit("api").configure(max_running=2) == remote.limit("api").settings()
        assert [(one.max_running, one.queues) for one in remote.limits()] == [(2, ["mail"])]


def test_the_example_keeps_its_quota_until_time_is_skipped(url):
    app = SimpleNamespace(**runpy.run_path(ROOT / "examples" / "shared_limit.py"))
    with rowq.testing.scratch(app.broker, url):
        app.set_up()
        app.broker.limit("model-api").configure(rate=rowq.Rate(4, per=3600))
        app.summaries.send_many(app.summarize.draft(f"text {n}") for n in range(9))
        asked = app.answer.send("hello")
        assert rowq.testing.drain(app.broker) == 4
        assert asked.wait(0) == "HELLO"
        assert rowq.testing.drain(app.broker, skip_ahead=True) == 6


def test_skipping_ahead_passes_timed_pauses_and_rates(broker, queue):
    queue.configure(tenant_rate=rowq.Rate(1, per=600))
    queue.tenant("resting").pause(3600)
    queue.tenant("stopped").pause()
    queue.send_many(rowq.Draft(t, tenant=t) for t in ("rated", "rated", "resting", "stopped"))
    for span, due in ((0, ["rated"]), (300, []), (301, ["rated"]), (None, ["resting"])):
        rowq.testing.skip_ahead(broker, span)
        assert payloads(queue.receive(9)) == due
