"""Topics are nothing but their subscriptions."""

import msgspec

from rowq.model.draft import Prepared
from rowq.model.figures import Subscription
from rowq.model.filters import Where, matches, parse_path, parse_where
from rowq.model.payload import decode_payload, read_json, to_plain, write_json
from rowq.store.messages import send
from rowq.store.statement import Binder, Op, Tx
from rowq.store.table import Table

SUBSCRIPTIONS = Table("rowq_subscriptions", topic="name", queue="name")


def subscribe(tx: Tx, topic: str, queue: str, where: Where | None) -> Op[None]:
    # Pairs, since a path may be a tuple, which a JSON object cannot have as a name.
    pairs = [(parse_path(name), wanted) for name, wanted in (where or {}).items()]
    stored = write_json(to_plain(pairs, "where")) if pairs else None
    return SUBSCRIPTIONS.put(tx.dialect, {"topic": topic, "queue": queue, "payload_filter": stored})


def unsubscribe(tx: Tx, topic: str, queue: str) -> Op[bool]:
    found = yield from SUBSCRIPTIONS.select(tx.dialect, [(topic, queue)], "m.queue", lock="update")
    yield from SUBSCRIPTIONS.delete(tx.dialect, [(topic, queue)] if found else [])
    return bool(found)


def of_topic(tx: Tx, topic: str | None) -> Op[list[Subscription]]:
    bind = Binder()
    where = "TRUE" if topic is None else f"topic = {bind(topic)}"
    records = yield from bind.fetch(
        f"SELECT topic, queue, payload_filter FROM rowq_subscriptions WHERE {where} "
        "ORDER BY topic, queue"
    )
    return [Subscription(name, queue, _read_where(text)) for name, queue, text in records]


def publish(tx: Tx, topic: str, draft: Prepared) -> Op[dict[str, send.Sent]]:
    payload = decode_payload(draft.payload, draft.encoding)
    copies = [
        msgspec.structs.replace(draft, queue=subscription.queue)
        for subscription in (yield from of_topic(tx, topic))
        if matches(parse_where(subscription.where), payload)
    ]
    sent = yield from send.send_all(tx, copies)
    return {copy.queue: one for copy, one in zip(copies, sent, strict=True)}


def _read_where(text: str | None) -> Where | None:
    if text is None:
        return None
    return {
        tuple(path) if "." in "".join(path) else ".".join(path): wanted
        for path, wanted in read_json(text)
    }
