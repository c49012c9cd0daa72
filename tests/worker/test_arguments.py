"""A task's argument arrives equal, or the send is refused."""

import dataclasses
import datetime as dt
import decimal
import enum
import functools
import pathlib
import typing
import uuid
import zoneinfo
from collections.abc import Callable

import msgspec
import pydantic
import pytest
from hypothesis import given, settings, strategies as st

import rowq
import rowq.testing
from rowq.client.task import handler_of
from rowq.model.payload import decode_payload, encode_payload

pytestmark = pytest.mark.databases("sqlite")

ID, DAY = uuid.UUID(int=7), dt.date(2024, 1, 1)


def model(name, annotation, default=..., **extra):
    return pydantic.create_model(name, value=(annotation, default), **extra)


Login = model("Login", pydantic.SecretStr)
ReadAlias = model("ReadAlias", str, pydantic.Field("default", validation_alias="Value"))
WriteAlias = model("WriteAlias", str, pydantic.Field("default", serialization_alias="Value"))
BothAliases = model("BothAliases", str, pydantic.Field("default", alias="Value"))
Hidden = model("Hidden", dt.date | None, pydantic.Field(None, exclude=True))
Cents = model("Cents", typing.Annotated[int, pydantic.AfterValidator(lambda euros: euros * 100)])
Created, Deleted, Loose = model("Created", int), model("Deleted", int), model("Loose", typing.Any)
Revealed = model(
    "Revealed",
    typing.Annotated[pydantic.SecretStr, pydantic.PlainSerializer(lambda s: s.get_secret_value())],
)


@dataclasses.dataclass
class Payment:
    cents: int


@dataclasses.dataclass
class Refund(Payment):
    reason: str


@dataclasses.dataclass
class Link:
    target: uuid.UUID | str
    others: tuple[Payment | Created, ...] = ()


class Renamed(msgspec.Struct, rename="camel"):
    the_target: str | uuid.UUID


class Markup(str):
    def __str__(self):
        return self


class Colour(enum.Enum):
    RED = "red"


def task_of(annotation):
    def take(value): ...

    take.__annotations__ = {"value": annotation}
    return rowq.connect().queue("q").task(take)


def carried(task, value):
    stored = decode_payload(*encode_payload(task.draft(value).payload))
    return handler_of(task).decode(stored).arguments["value"]


@pytest.mark.parametrize(
    ("annotation", "sent", "field"),
    [
        (Login, Login(value="hunter2"), "value.value is a secret"),
        (typing.Any | None, [Login(value="hunter2")], r"value\[0\].value is a secret"),
        (ReadAlias, ReadAlias(Value="hunter2"), "value.value"),
        (list[WriteAlias], [WriteAlias(value="hunter2")], r"value\[0\].value"),
        (Hidden, Hidden(value=DAY), "value.value"),
        (Cents, Cents(value=5), "value.value"),
        (dict, {1: "number", "1": "text"}, "two keys"),
        (Loose, Loose(value={1: "number", "1": "text"}), "value.value has two keys"),
        (dict[int, str], {"1": "a", 1: "b"}, "two keys"),
        (Payment, Refund(5, "broken"), "value.reason"),
        (Payment, {"cents": 5, "reason": "broken"}, "value is dict"),
        (set[int], [1, 1], "1 of its 2"),
    ],
)
def test_a_value_that_would_lose_information_is_refused_by_its_field(annotation, sent, field):
    with pytest.raises(rowq.InvalidInput, match=field) as refusal:
        task_of(annotation).draft(sent)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (dict, {7: "seven"}),
        (dict[str, typing.Any], {"day": DAY}),
        (list, [(1,)]),
        (dict, Payment(5)),
        (Payment, {"cents": 5}),
        (uuid.UUID, ID.hex),
        (decimal.Decimal, 0.1),
        (str, Colour.RED),
        (Loose, Loose(value=DAY)),
    ],
)
def test_a_value_that_would_arrive_as_another_type_is_refused(annotation, sent):
    with pytest.raises(rowq.InvalidInput, match=r"would arrive as .* annotate the type"):
        task_of(annotation).draft(sent)


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        *[(uuid.UUID | str, sent) for sent in ("abc", ID, str(ID))],
        *[(str | pathlib.Path, sent) for sent in ("a/b", pathlib.Path("a/b"))],
        *[(Created | Deleted, kind(value=1)) for kind in (Created, Deleted)],
        (dict[int, list[Created | Deleted]], {1: [Deleted(value=1), Created(value=1)]}),
        (Link, Link(str(ID), (Payment(1), Created(value=2)))),
        (Renamed | None, Renamed(ID)),
        (BothAliases, BothAliases(Value="real")),
        (Revealed, Revealed(value="real")),
        (Markup, Markup("<b>")),
        (object, {"a": [1]}),
        (dt.datetime, dt.datetime(2027, 6, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"))),
    ],
)
def test_ordinary_values_arrive_equal_and_of_their_own_type(annotation, sent):
    arrived = carried(task_of(annotation), sent)
    assert (arrived, type(arrived)) == (sent, type(sent))


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\x00"), max_size=3)
LEAVES = [
    (int, st.integers()),
    (str, TEXT | st.uuids().map(str) | st.dates().map(str)),
    (bytes, st.binary(max_size=3)),
    (uuid.UUID, st.uuids()),
    (dt.date, st.dates()),
    (decimal.Decimal, st.decimals(allow_nan=False)),
    (Payment, st.builds(Payment, st.integers())),
    (Created, st.builds(Created, value=st.integers())),
    (Deleted, st.builds(Deleted, value=st.integers())),
]
# Each is an annotation, and a strategy for its values.
TYPES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.one_of(
        inner.map(lambda t: (list[t[0]], st.lists(t[1], max_size=2))),
        inner.map(lambda t: (dict[int, t[0]], st.dictionaries(st.integers(), t[1], max_size=2))),
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])), inner, inner),
        st.builds(lambda a, b: (a[0] | b[0], a[1] | b[1]), inner, inner),
    ),
    max_leaves=4,
)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(TYPES, TYPES, st.booleans(), st.data())
def test_any_value_arrives_equal_or_is_refused(declared, other, is_fitting, data):
    sent = data.draw((declared if is_fitting else other)[1])
    try:
        assert carried(task_of(declared[0]), sent) == sent
    except rowq.InvalidInput:
        assert not is_fitting


def test_a_subclass_of_str_is_sent_as_its_text(queue):
    assert carried(task_of(str), Markup("<b>")) == "<b>"
    sent = queue.send({Markup("body"): Markup("<b>")})
    assert sent.get().payload == {"body": "<b>"}


def test_a_model_that_is_a_whole_payload_is_refused_unless_its_class_reads_it_back(queue):
    lossy = [Login(value="real"), WriteAlias(value="real"), Hidden(value=DAY), Loose(value=DAY)]
    for sent in (*lossy, Payment(Login(value="real")), Payment({1: 1, "1": 2}), Payment("5")):
        with pytest.raises(rowq.InvalidInput, match=r"not come back equal|not be read back"):
            queue.send(sent)
    assert queue.send(BothAliases(Value="real")).get().payload == {"Value": "real"}


@pytest.mark.parametrize(
    ("annotation", "result", "stored"),
    [
        (typing.Any, Payment(5), {"cents": 5}),
        (dict[int, dt.date], {7: DAY}, {"7": "2024-01-01"}),
        (typing.Any, {7: "seven"}, None),
        (typing.Any, DAY, None),
        (dict, {"day": DAY}, None),
        (Login, Login(value="real"), None),
    ],
)
def test_a_result_that_could_not_be_read_back_leaves_its_job_done_and_raises_for_its_reader(
    broker, queue, annotation, result, stored
):
    def one():
        return result

    def many(deliveries):
        return [result]

    one.__annotations__, many.__annotations__ = {"return": annotation}, {"return": list[annotation]}
    queue.handler(kind="many", batch=2)(many)
    tickets = [queue.task(one).send(), queue.send(1, kind="many")]
    rowq.testing.drain(broker, raise_errors=True)
    for ticket in tickets:
        message = ticket.get()
        assert message.state == "done"
        if stored:
            assert message.result == stored
            continue
        assert "Result" in message.to_dict()["result"]["$rowq.error"]
        for read in (ticket.wait, lambda message=message: message.result):
            with pytest.raises(rowq.InvalidInput, match="although it is done"):
                read()


@pytest.mark.databases("sqlite", "postgresql", "mysql", "mariadb")
def test_a_workflow_goes_on_once_its_childs_result_has_the_annotation_that_was_named(broker, url):
    ran = []

    def declare(application, annotations):
        def split():
            ran.append("split")
            return 7, DAY

        split.__annotations__ = annotations
        child = application.queue("jobs").task(guarantee="exactly_once")(split)

        @application.queue("jobs").workflow
        def flow(steps):
            try:
                return steps.call("split", child.draft())[1].year
            except rowq.StepFailed:
                ran.append("undo")

        return flow

    ticket = declare(broker, {}).send()
    rowq.testing.drain(broker, raise_errors=False)
    assert "`-> tuple[int, date]`" in ticket.get().last_error
    assert ticket.steps()[0].result["$rowq.value"] == [7, "2024-01-01"]
    with rowq.connect(url) as mended:
        declare(mended, {"return": tuple[int, dt.date]})
        assert mended.queue("jobs").find("dead").requeue().changed == 1
        rowq.testing.drain(mended, raise_errors=True)
    assert (ticket.wait(0), ran) == (2024, ["split"])


def test_an_ack_finishes_its_message_although_json_would_change_its_result(queue):
    ticket = queue.send(1)
    [delivery] = queue.receive()
    with pytest.raises(rowq.InvalidInput, match="cannot be written as JSON"):
        delivery.ack(object())
    delivery.ack({7: "seven"})
    with pytest.raises(rowq.InvalidInput, match=r"although it is done.*not a string"):
        ticket.wait(0)


def test_partials_objects_and_names_for_type_checkers_make_tasks(broker, queue):
    def later(days: int, day: "dt.date", note: "Unimported | None" = None) -> "Unimported":  # noqa: F821
        return str(day + dt.timedelta(days))

    class Year:
        def __call__(self, day: "dt.date"):
            return day.year

    tomorrow = queue.task(functools.partial(later, 1))
    tickets = [tomorrow.send(DAY, note="plain"), queue.task(Year()).send(DAY)]
    with pytest.raises(rowq.InvalidInput, match="Unimported"):
        tomorrow.send(DAY, note=Payment(1))
    rowq.testing.drain(broker)
    assert [(t.get().kind, t.wait(0)) for t in tickets] == [("later", "2024-01-02"), ("Year", 2024)]


def test_what_cannot_work_is_refused_where_it_is_defined(queue):
    class Mailer:
        def send(self, to): ...

    for annotation in (Mailer, Callable[[], None], pydantic.SecretStr):
        with pytest.raises(rowq.InvalidInput, match="cannot be built from JSON"):
            task_of(annotation)
    with pytest.raises(rowq.InvalidInput, match="is a method"):
        queue.task(Mailer.send)
    with pytest.raises(rowq.InvalidInput, match="cannot be built from JSON"):
        queue.handler(payload=Mailer)(print)
    for option in ({"batch": 5}, {"payload": int}):
        with pytest.raises(rowq.InvalidInput, match=r"Use @queue\.handler"):
            queue.task(**option)(lambda n: n)

    @queue.task
    def with_default(mailer: Mailer = Mailer()): ...  # noqa: B008

    assert with_default.draft().payload == {}
