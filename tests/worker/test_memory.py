"""The garbage collector does not look inside jobs, so they must let go of what handlers touch."""

import contextvars
import gc
import weakref
from dataclasses import dataclass

import pytest

import rowq
from rowq.model.claims import Claimed
from tests.support.waiting import wait_until

pytestmark = pytest.mark.databases("sqlite")


@dataclass(eq=False)
class Order:
    number: int


@pytest.mark.parametrize("batch", [None, 3])
@pytest.mark.parametrize("shape", [Order, None])
def test_a_payload_that_refers_back_to_its_job_is_freed(queue, drain, shape, batch):
    markers = []

    @queue.handler(payload=shape, batch=batch)
    def handle(given):
        for delivery in given if batch else [given]:
            fields = vars(delivery.payload) if shape else delivery.payload
            fields.update(delivery=delivery, context=contextvars.copy_context(), marker=Order(0))
            markers.append(weakref.ref(fields["marker"]))

    queue.send_many({"number": n} for n in range(6))
    drain()
    assert len(markers) == 6

    def are_freed():
        gc.collect()
        return not any(marker() for marker in markers)

    wait_until(are_freed)


def test_code_that_outlives_its_handler_still_has_the_payload(queue, drain):
    kept = []
    queue.handler(payload=Order)(
        lambda delivery: kept.extend([delivery, contextvars.copy_context()])
    )
    queue.send(Order(7))
    drain()
    delivery, context = kept
    assert delivery.payload.number == context.run(rowq.current_delivery).payload.number == 7


def test_a_claims_payloads_do_not_wait_for_a_garbage_collection(queue, drain):
    queue.handler(lambda delivery: None)
    queue.send_many(range(20))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        drain()
        gc.collect()
        assert [one for one in gc.garbage if isinstance(one, Claimed)] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
