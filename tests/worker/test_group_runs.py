"""A batch handler with `group_runs` gets each group in order, also through failures."""

import pytest

import rowq

AT_ONCE = rowq.fixed(0)


def send(queue, count, groups="g"):
    queue.send_many(rowq.Draft([g, n], group=g) for n in range(count) for g in groups)


def test_a_group_comes_in_full_batches_only_to_the_handler_that_asks(queue, drain):
    calls = {"runs": [], "single": []}
    for kind, seen in calls.items():
        queue.handler(kind=kind, batch=10, group_runs=kind == "runs")(
            lambda batch, seen=seen: seen.append([d.payload for d in batch])
        )
    queue.send_many(rowq.Draft(n, kind="runs", group="a") for n in range(25))
    queue.send_many(rowq.Draft(n, kind="single", group="b") for n in range(3))
    drain()
    assert calls["runs"] == [list(range(10)), list(range(10, 20)), list(range(20, 25))]
    assert calls["single"] == [[0], [1], [2]]


@pytest.mark.parametrize("guarantee", ["at_least_once", "exactly_once"])
@pytest.mark.parametrize("how", ["raises", "retries"])
def test_no_member_is_called_past_one_that_came_back_from_a_halved_batch(
    queue, drain, guarantee, how
):
    done = {"g": [], "h": []}

    @queue.handler(batch=20, group_runs=True, guarantee=guarantee, backoff=AT_ONCE)
    def handle(batch):
        for delivery in batch:
            if delivery.payload == ["g", 2] and delivery.attempts == 1:
                if how == "retries":
                    delivery.retry(delay=0)
                raise RuntimeError("not yet")
        for group, n in (delivery.payload for delivery in batch):
            done[group].append(n)

    send(queue, 8, "gh")
    drain(concurrency=1)
    assert done == {"g": list(range(8)), "h": list(range(8))}
    assert queue.find("done").count_by("attempts") == {1: 15, 2: 1}


def test_a_dead_member_lets_the_rest_of_a_halved_batch_go_on(queue, drain):
    done = []

    @queue.handler(batch=10, group_runs=True)
    def handle(batch):
        if ["g", 2] in [delivery.payload for delivery in batch]:
            raise rowq.Fail("never")
        done.extend(delivery.payload[1] for delivery in batch)

    send(queue, 6)
    drain()
    assert (done, queue.find("dead").count()) == ([0, 1, 3, 4, 5], 1)


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("options", "remedy"),
    [({"group_runs": True}, "batch="), ({"group_runs": "yes", "batch": 5}, "True or False")],
)
def test_group_runs_is_a_flag_of_batch_handlers(queue, options, remedy):
    with pytest.raises(rowq.InvalidInput, match=remedy):
        queue.handler(**options)(print)
