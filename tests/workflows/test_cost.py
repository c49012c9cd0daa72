"""What workflows cost those who do not use them."""

import re

import rowq
from rowq.client.broker import handle_of
from rowq.client.upkeep import Upkeep
from rowq.model.flow import run
from tests.support.recording import recording


def about_workflows(statements):
    tables = re.compile(r"rowq_(steps|children|signals|wakeups)")
    return [one.text for one in statements if tables.search(one.text)]


def test_plain_messages_never_touch_the_tables_of_workflows(broker, queue):
    @queue.handler(max_attempts=1)
    def handle(delivery):
        assert delivery.payload

    with recording() as statements:
        queue.send_many([1, 0, rowq.Draft(2, key="k"), rowq.Draft(3, group="g")])
        queue.send(4, delay=60).cancel()
        rowq.testing.drain(broker)
        queue.find("dead").requeue()
        queue.purge()
    assert any("rowq_history" in one.text for one in statements)
    assert about_workflows(statements) == []


def test_upkeep_only_asks_whether_there_are_workflows(broker):
    upkeep = Upkeep(handle_of(broker))
    with recording() as statements:
        run(upkeep.run(60))
    assert len(about_workflows(statements)) == 1
