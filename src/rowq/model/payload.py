"""Turns payloads into stored text and back, refusing whatever would not come back equal.

The limits on JSON come first: what is within them, every database reads alike.
"""

import base64
import gc
import json
import math
from collections.abc import Callable, Sized
from contextlib import suppress
from types import NoneType
from typing import Any, Literal, TypeVar

import msgspec

from rowq.model import values
from rowq.model.errors import InvalidInput, TooLarge
from rowq.model.limits import MAX_NESTING, MAX_PAYLOAD_BYTES, brief, fit_text, is_storable
from rowq.model.values import to_plain as to_plain

Text = TypeVar("Text", bound=Sized)

MAX_DIGITS = 308  # MySQL reads JSON numbers as doubles, and refuses larger ones.

_LARGEST_INTEGER = 10**MAX_DIGITS
_CONTAINERS = (dict, list)
_LONG_TEXT = 64 * 1024
_UNSTORABLE = "holds a NUL or a lone surrogate; send such data as bytes"
_ODD_NAME = "has a field name that is not a string"
_HUGE_INTEGER = f"holds an integer of over {MAX_DIGITS} digits; send it as a string"
_TOO_DEEP = f"is nested deeper than {MAX_NESTING} levels"


def check_size(size: int, what: str) -> None:
    if size > MAX_PAYLOAD_BYTES:
        raise too_large(what, f"{size / 2**20:.1f} MiB ({size:,} bytes)")


def too_large(what: str, size: str = "over 1 MiB") -> TooLarge:
    return TooLarge(
        f"{what} is {size}; the limit is 1 MiB. Store it elsewhere and send a reference."
    )


def is_surely_too_large(text: str) -> bool:
    """Judged by its punctuation, without parsing: parsed JSON can take 25 times the memory."""
    return len(text) > MAX_PAYLOAD_BYTES and sum(map(text.count, '[]{},:"')) > MAX_PAYLOAD_BYTES


def build(parse: Callable[[Text], Any], text: Text) -> Any:
    """Parse with the cycle collector off: it finds none in JSON, and can take most of the time."""
    if len(text) < _LONG_TEXT or not gc.isenabled():
        return parse(text)
    gc.disable()
    try:
        return parse(text)
    finally:
        gc.enable()


def check_value(whole: object, what: str) -> None:
    """Stops once it has seen more than fits, so that a huge value is refused quickly.

    It goes level by level, in one loop: a call for each value would cost several times as much.
    """
    room = MAX_PAYLOAD_BYTES
    levels: list[list[Any]] = [[whole]]
    for level in levels:
        below: list[Any] = []
        for value in level:
            if isinstance(value, str):
                if (room := room - len(value) - 2) < 0:
                    raise too_large(what)
                if ("\x00" in value or not value.isascii()) and not is_storable(value):
                    raise _refusal(what, _UNSTORABLE, value, levels)
            elif isinstance(value, int):
                room -= 1
                if abs(value) >= _LARGEST_INTEGER:
                    raise _refusal(what, _HUGE_INTEGER, value, levels)
            elif isinstance(value, _CONTAINERS):
                if len(levels) > MAX_NESTING:
                    raise _refusal(what, _TOO_DEEP, value, levels)
                if (room := room - len(value) - 1) < 0:
                    raise too_large(what)
                if isinstance(value, list):
                    below += value
                elif value:
                    try:
                        names = "".join(value)
                    except TypeError:
                        raise _refusal(what, _ODD_NAME, value, levels) from None
                    if ("\x00" in names or not names.isascii()) and not is_storable(names):
                        raise _refusal(what, _UNSTORABLE, value, levels)
                    room -= len(names)
                    below += value.values()
            elif value is not None and not (isinstance(value, float) and math.isfinite(value)):
                if not values.is_lazy_text(value):
                    raise _refusal(what, _why_not_json(value), value, levels)
                check_value(str(value), what)
        if below:
            levels.append(below)
    if room < 0:
        raise too_large(what)


def is_portable_json(text: str) -> bool:
    try:
        build(lambda text: check_value(_read_strictly(text), "The text"), text)
    except (ValueError, RecursionError):
        return False
    return True


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError
    return fields


def _modest_float(literal: str) -> float:
    # PostgreSQL's numeric overflows on 1e-99999, which Python reads as zero.
    exponent = literal.lower().partition("e")[2]
    if len(literal) > 300 or (exponent and abs(int(exponent)) > MAX_DIGITS):
        raise ValueError
    return float(literal)


# Unlike msgspec, it shows repeated names, which databases resolve differently.
_read_strictly = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_modest_float).decode


def _why_not_json(value: object) -> str:
    if isinstance(value, float):
        return f"holds {value}, which JSON cannot carry; send null or a string"
    return (
        f"holds a value of type {type(value).__name__}, which would not come back equal; "
        "use dicts, lists, strings, numbers, booleans and None, or a dataclass or an annotation "
        "that gives its type"
    )


def _refusal(what: str, reason: str, culprit: object, levels: list[list[Any]]) -> InvalidInput:
    index = next(at for at, value in enumerate(levels[-1]) if value is culprit)
    path = ""
    for level in reversed(levels[:-1]):
        index, step = _parent_of(index, level)
        path = f"[{brief(step)}]{path}"
    return InvalidInput(f"{what} {reason} (at ${path[:120]}).")


def _parent_of(index: int, above: list[Any]) -> tuple[int, object]:
    """Where in the level above a value's parent is, and the value's name or place in it."""
    for at, parent in enumerate(above):
        if isinstance(parent, _CONTAINERS):
            if index < len(parent):
                return at, list(parent)[index] if isinstance(parent, dict) else index
            index -= len(parent)
    return 0, "?"  # Another thread has changed it.


Encoding = Literal["json", "text", "bytes"]

_write_json = msgspec.json.Encoder(enc_hook=values.to_builtin).encode
read_json = msgspec.json.Decoder().decode


class Verbatim(msgspec.Struct, frozen=True):
    """A payload given as text, which `Message.body` returns byte for byte.

    Text that is JSON within rowq's limits is decoded for handlers and searchable by field.
    Any other text arrives as a `str`.
    """

    text: str


class Portable(Verbatim, frozen=True):
    """Text that has passed `is_portable_json` and fits, so it is not checked again."""


def write_json(value: object) -> str:
    """JSON for values that rowq made itself, unchecked."""
    return _write_json(value).decode()


def encode_payload(payload: object) -> tuple[str, Encoding]:
    """The stored text, which is valid JSON under every encoding so that no filter can fail."""
    if type(payload) not in (dict, list, str, int):
        if isinstance(payload, (bytes, bytearray, memoryview)):
            check_size(memoryview(payload).nbytes, "Payload")
            return f'"{base64.b64encode(bytes(payload)).decode()}"', "bytes"
        if isinstance(payload, Verbatim):
            is_checked = type(payload) is Portable
            return (payload.text, "json") if is_checked else _encode_verbatim(payload.text)
        if values.is_model(payload):
            payload = values.model_to_plain(payload, "Payload")
    return encode_json(payload, "Payload"), "json"


def decode_payload(text: str, encoding: str) -> Any:
    value = read_json(text)
    return base64.b64decode(value, validate=True) if encoding == "bytes" else value


def encode_json(value: object, what: str) -> str:
    check_value(value, what)
    encoded = _write_json(value)
    check_size(len(encoded), what)
    return encoded.decode()


# Where a result's JSON fits an earlier member of its union too, this field names the right one. A
# result that is no object is then put in one.
_MEMBERS, _WRAPPED = "$rowq.types", "$rowq.value"
# In place of a result that was refused: why, and the annotation that it did not fit.
_REFUSED, _UNFIT = "$rowq.error", "$rowq.annotation"


class RefusedResult(InvalidInput):
    """The job is done, but what it returned cannot be given back as it was."""


def encode_result(
    result: object, expected: Any = Any, what: str = "Result", *, is_strict: bool = False
) -> str | None:
    """As for a payload, it is plain JSON or a model, unless `expected` says what else it is.

    With `is_strict` it is checked as a task's argument is, so plain JSON too must fit `expected`,
    and a model needs one. Otherwise a job that has run is not failed for its annotation alone.
    """
    if result is None and (expected in (Any, NoneType) or not is_strict):
        return None
    if expected is Any and values.is_model(result) and not is_strict:
        return encode_json(values.model_to_plain(result, what), what)
    members: dict[str, str] = {}
    plain, text = result, None
    try:
        text = encode_json(result, what)
    except InvalidInput as error:
        if expected is Any or isinstance(error, TooLarge):
            raise
        text = encode_json(plain := to_plain(result, what), what)
    if expected is Any or (plain is result and type(result) is expected):
        return text
    if plain is result and not is_strict:
        with suppress(InvalidInput):
            values.to_typed(plain, expected, what, "$", values.noting_members(result, "$", members))
    elif is_strict or values.can_be_built(expected):
        values.check_faithful(result, plain, expected, what, "$", members)
    if not members:
        return None if result is None else text
    fields = plain if isinstance(plain, dict) else {_WRAPPED: plain}
    return encode_json({**fields, _MEMBERS: members}, what)


def encode_job_result(
    result: object, expected: Any = Any, *, may_raise: bool = False
) -> str | None:
    """With `may_raise`, a result that has no JSON form is refused to the caller."""
    try:
        return encode_result(result, expected)
    except InvalidInput as error:
        if may_raise:
            encode_converted(result, "Result")
        return encode_refused(result, expected, error)


def encode_refused(result: object, expected: Any, error: InvalidInput) -> str:
    """The work is done whatever it returned, so the reason is stored in place of a result that is
    refused. Its JSON form goes with that, for a reader whose annotation has been mended since, and
    so do its models' names, since that annotation may be a union."""
    reason = fit_text(str(error))
    note = {_REFUSED: f"{reason} Declare its function with `-> None` to go on without it."}
    note[_UNFIT] = values.type_name(expected)
    if isinstance(error, TooLarge):
        return write_json(note)
    try:
        plain = read_json(encode_converted(result, "Result"))
        if expected is Any:
            reason += f" Declare its function with `-> {values.annotation_for(result)}`."
        parts = values.walk(result, "$")
        models = {path: type(part).__name__ for path, part in parts if values.fields_of(part)}
        whole = {**note, _REFUSED: reason, _WRAPPED: plain, _MEMBERS: models}
        return encode_json(whole, "Result")
    except InvalidInput:
        return write_json(note)


def decode_result(text: str | None, expected: Any = Any, what: str = "The result") -> Any:
    """With no `expected` it is plain JSON. No result at all is None, whatever was expected."""
    if text is None:
        return None
    value, members = _read_result(text)
    is_plain = expected in (Any, NoneType) or (
        type(value) is not expected and not values.can_be_built(expected)
    )
    if isinstance(value, dict) and _REFUSED in value:
        is_mended = value.get(_UNFIT) != values.type_name(expected)
        if is_mended and expected is NoneType:
            return None
        if is_plain or _WRAPPED not in value or not is_mended:
            raise RefusedResult(f"{what} cannot be given, although it is done. {value[_REFUSED]}")
        value = value[_WRAPPED]
    if is_plain or type(value) is expected:
        return value
    return values.to_typed(value, expected, what, "$", values.named_members(members))


def shown_result(text: str | None) -> Any:
    """As plain JSON, in which a refused result is an object that says why."""
    return None if text is None else _read_result(text)[0]


def _read_result(text: str) -> tuple[Any, dict[str, str]]:
    value = read_json(text)
    if isinstance(value, dict) and isinstance(value.get(_MEMBERS), dict):
        members = value.pop(_MEMBERS)
        return value if _REFUSED in value else value.get(_WRAPPED, value), members
    return value, {}


def encode_converted(value: object, what: str) -> str:
    """JSON for a value that may hold dates or models. Plain JSON is tried first, since
    `to_plain` copies a value before its size is known."""
    try:
        return encode_json(value, what)
    except TooLarge:
        raise
    except InvalidInput:
        pass
    text = encode_json(plain := to_plain(value, what), what)
    values.check_lossless(value, plain, what)
    return text


def _encode_verbatim(text: object) -> tuple[str, Encoding]:
    if not isinstance(text, str):
        raise InvalidInput(f"Verbatim takes a string, not {brief(text)}.")
    check_size(len(text), "Payload")
    if not is_storable(text):
        raise InvalidInput("Payload holds a NUL or a lone surrogate. Send it as bytes.")
    check_size(len(text.encode()), "Payload")
    return (text, "json") if is_portable_json(text) else (write_json(text), "text")
