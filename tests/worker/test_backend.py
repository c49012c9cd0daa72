"""What a worker asks of its backend, and the answers, survive being sent as bytes."""

import typing

import msgspec

import rowq
from rowq.client.backend import WorkerBackend
from tests.support.staging import in_thread
from tests.support.waiting import wait_until

CROSSING = ("prepare", "exchange", "renew", "has_work", "report", "sign_off")


class Serializing:
    def __init__(self, backend, used):
        self._backend, self._used = backend, used

    def __getattr__(self, name):
        if name not in CROSSING:
            return getattr(self._backend, name)
        *types, answer = typing.get_type_hints(getattr(WorkerBackend, name)).values()

        def call(*arguments):
            self._used.add("check" if name == "renew" and arguments[1] is None else name)
            copies = map(_sent_and_received, arguments, types)
            return _sent_and_received(getattr(self._backend, name)(*copies), answer)

        return call


def _sent_and_received(value, kind):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=kind)


def test_a_worker_runs_on_a_backend_that_it_shares_no_object_with(broker, queue, gate, monkeypatch):
    used, direct = set(), broker._backend
    monkeypatch.setattr(broker, "_backend", lambda: Serializing(direct(), used))
    queue.handler(where={"n": {"$gt": 1}}, batch=5)(lambda batch: ["large"] * len(batch))
    queue.handler(kind="slow")(lambda delivery: gate.wait())
    queue.handler(where={"n": {"$exists": True}})(lambda delivery: "small")
    tickets = [queue.send({"n": n}) for n in range(4)] + [queue.send(b"", kind="slow")]
    working = in_thread(rowq.Worker(broker, lease=4).run, until_empty=True)
    wait_until(lambda: {"check", "renew"} <= used)
    gate.set()
    working.result(60)
    assert [ticket.wait(0) for ticket in tickets] == ["small", "small", "large", "large", True]
    assert used == {*CROSSING, "check"}
