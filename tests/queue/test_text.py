"""Text is stored as its characters, whatever its Python class or the URL's encoding."""

import enum

import pytest
import sqlalchemy as sa

import rowq
from tests.support.staging import SERVERS, payloads, rows


@pytest.mark.parametrize("base", [enum.StrEnum, None])
def test_a_member_of_a_string_enum_stands_for_its_value(broker, engine, base):
    word = (base("Word", {"A": "alpha"}) if base else enum.Enum("Word", {"A": "alpha"}, type=str)).A
    queue = broker.queue(word)
    queue.send({"w": "alpha"}, kind=word, key=word, group=word, reply_to=word)
    assert rows(
        engine, "SELECT queue, kind, dedupe_key, group_key, reply_to FROM rowq_messages"
    ) == [("alpha",) * 5]
    assert queue.find(kind=word, key=word, group=word, where={"w": word}).count() == 1
    assert queue.find(where={"w": {"$gte": word}}).count() == 1

    queue.handler(kind=word)(lambda delivery: delivery.reply(1) and None)
    rowq.Worker(broker, [word]).run(until_empty=True)
    assert payloads(broker.queue("alpha").find()) == [1]


@pytest.mark.databases(*SERVERS)
def test_an_encoding_in_the_url_changes_no_text(url, database, queue):
    option = "client_encoding" if database == "postgresql" else "charset"
    narrow = sa.make_url(url).update_query_dict({option: "latin1"})
    with rowq.connect(narrow.render_as_string(hide_password=False)) as other:
        other.queue("jobs").send("é😀")
        other.queue("jobs").send_many(["é😀"] * 2)
    assert payloads(queue.find()) == ["é😀"] * 3
