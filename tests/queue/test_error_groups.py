import pytest

import rowq
from rowq.client.find import search

TIMEOUTS = "TimeoutError: order * timed out"


def fail_with(queue, errors):
    queue.send_many(list(errors))
    for delivery in queue.receive(len(errors)):
        delivery.fail(delivery.payload)


def test_errors_that_differ_only_by_an_id_are_counted_and_requeued_together(queue):
    alike = ["TimeoutError: order book timed out", "timeouterror: order 1 timed out"]
    timeouts = [f"TimeoutError: order {n} timed out" for n in range(33)]
    fail_with(queue, [*timeouts, *["Card declined"] * 4, *alike, "17"])
    queue.send("untried")

    counts = queue.find("all").count_by("error_group")

    assert list(counts.items())[:2] == [(TIMEOUTS, 33), ("Card declined", 4)]
    assert counts.pop(None) == 1
    assert {group: queue.find("all", error_group=group).count() for group in counts} == counts
    assert queue.find("dead", error_group="Card").count() == 0
    assert queue.find("dead", error_group=TIMEOUTS).requeue().changed == 33
    assert sorted(message.payload for message in queue.find()) == sorted([*timeouts, "untried"])


@pytest.mark.databases("sqlite")
def test_a_group_that_cannot_be_told_from_its_neighbours_is_refused(queue, monkeypatch):
    monkeypatch.setattr(search, "_MOST_TEXTS", 1)
    fail_with(queue, ["No 1", "No 2", "No tea", "No milk"])
    with pytest.raises(rowq.InvalidInput, match="Narrow it"):
        queue.find("dead", error_group="No *").delete()
    with pytest.raises(rowq.InvalidInput, match="error_group takes"):
        queue.find(error_group=7)
