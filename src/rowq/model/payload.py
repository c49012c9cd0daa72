"""Turns payloads into stored text and back, refusing whatever would not come back equal."""

import base64
import dataclasses
import math
from typing import Any, Literal, NoReturn

import msgspec

from rowq.model.errors import InvalidInput, TooLarge
from rowq.model.limits import MAX_NESTING, MAX_PAYLOAD_BYTES, brief, is_storable

Encoding = Literal["json", "text", "bytes"]

_LARGEST_INTEGER = 10**308  # MySQL reads JSON numbers as doubles, and refuses larger ones.
_write_json = msgspec.json.Encoder().encode
read_json = msgspec.json.Decoder().decode


class Verbatim(msgspec.Struct, frozen=True):
    """A payload given as text, which `Message.body` returns byte for byte.

    Text that is JSON within rowq's limits is decoded for handlers and searchable by field.
    Any other text arrives as a `str`.
    """

    text: str


def write_json(value: object) -> str:
    """JSON for values that rowq made itself, unchecked."""
    return _write_json(value).decode()


def encode_payload(payload: object) -> tuple[str, Encoding]:
    """The stored text, which is valid JSON under every encoding so that no filter can fail."""
    if type(payload) is not dict:
        if isinstance(payload, bytes | bytearray | memoryview):
            _check_size(memoryview(payload).nbytes, "Payload")
            return f'"{base64.b64encode(bytes(payload)).decode()}"', "bytes"
        if isinstance(payload, Verbatim):
            return _encode_verbatim(payload.text)
        if _is_model(payload):
            payload = to_plain(payload, "Payload")
    return encode_json(payload, "Payload"), "json"


def decode_payload(text: str, encoding: str) -> Any:
    value = read_json(text)
    return base64.b64decode(value, validate=True) if encoding == "bytes" else value


def encode_json(value: object, what: str) -> str:
    try:
        _measure(value, MAX_NESTING, MAX_PAYLOAD_BYTES)
        encoded = _write_json(value)
    except _Refusal as refusal:
        raise refusal.explain(what) from None
    except TypeError as error:  # A subclass of str, int or float that the encoder does not know.
        raise InvalidInput(f"{what} cannot be written as JSON: {error}.") from None
    _check_size(len(encoded), what)
    return encoded.decode()


def encode_result(result: object) -> str | None:
    return None if result is None else encode_json(to_plain(result, "Result"), "Result")


def to_plain(value: object, what: str) -> Any:
    """Dataclasses, models, dates, UUIDs and Decimals in their JSON form."""
    try:
        return _untuple(msgspec.to_builtins(value, str_keys=True, enc_hook=_dump_pydantic))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"{what} cannot be written as JSON: {error}.") from None


def to_typed(value: object, expected: Any, what: str) -> Any:
    try:
        return msgspec.convert(value, expected, str_keys=True, dec_hook=_load_pydantic)
    except msgspec.ValidationError as error:
        name = getattr(expected, "__name__", expected)
        raise InvalidInput(f"{what} does not fit {name}: {error}") from None


def _is_model(value: object) -> bool:
    return (
        isinstance(value, msgspec.Struct)
        or dataclasses.is_dataclass(type(value))
        or hasattr(type(value), "model_dump")
    )


def _dump_pydantic(value: Any) -> Any:
    if not hasattr(type(value), "model_dump"):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    return value.model_dump(mode="json", by_alias=True)


def _load_pydantic(expected: Any, value: object) -> Any:
    if not hasattr(expected, "model_validate_json"):
        raise TypeError(f"{expected} cannot be built from JSON")
    return expected.model_validate_json(_write_json(to_plain(value, "Payload")))


def _untuple(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _untuple(item) for name, item in value.items()}
    return [_untuple(item) for item in value] if isinstance(value, list | tuple) else value


def _encode_verbatim(text: object) -> tuple[str, Encoding]:
    if not isinstance(text, str):
        raise InvalidInput(f"Verbatim takes a string, not {brief(text)}.")
    _check_size(len(text), "Payload")
    if not is_storable(text):
        raise InvalidInput("Payload holds a NUL or a lone surrogate. Send it as bytes.")
    _check_size(len(text.encode()), "Payload")
    return (text, "json") if _is_portable_json(text) else (write_json(text), "text")


def _is_portable_json(text: str) -> bool:
    import json  # Unlike msgspec, it shows repeated names, which databases resolve differently.

    def unique_names(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            raise ValueError
        return fields

    def modest_float(literal: str) -> float:
        # PostgreSQL's numeric overflows on 1e-99999, which Python reads as zero.
        if len(literal) > 300 or abs(int(literal.lower().partition("e")[2] or 0)) > 308:
            raise ValueError
        return float(literal)

    try:
        value = json.loads(text, object_pairs_hook=unique_names, parse_float=modest_float)
        _measure(value, MAX_NESTING, MAX_PAYLOAD_BYTES)
    except (ValueError, RecursionError, _Refusal):
        return False
    return True


def _check_size(size: int, what: str) -> None:
    if size > MAX_PAYLOAD_BYTES:
        raise _too_large(what, f"{size / 2**20:.1f} MiB ({size:,} bytes)")


def _too_large(what: str, size: str) -> TooLarge:
    return TooLarge(
        f"{what} is {size}; the limit is 1 MiB. Store it elsewhere and send a reference."
    )


class _Refusal(Exception):
    def __init__(self, reason: str | None) -> None:
        self.reason = reason
        self.path = ""

    def explain(self, what: str) -> InvalidInput:
        if self.reason is None:
            return _too_large(what, "over 1 MiB")
        return InvalidInput(f"{what} {self.reason} (at ${self.path[:120]}).")


def _measure(value: Any, depth: int, room: int) -> int:
    """Check a value and return the room left, stopping early so a huge one is refused quickly."""
    if isinstance(value, str):
        room -= len(value)
        if room >= 0 and not is_storable(value):
            raise _Refusal("holds a NUL or a lone surrogate; send such data as bytes")
    elif isinstance(value, int):
        if not -_LARGEST_INTEGER < value < _LARGEST_INTEGER:
            raise _Refusal("holds an integer of over 308 digits; send it as a string")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise _Refusal(f"holds {value}, which JSON cannot carry; send null or a string")
    elif isinstance(value, dict | list):
        room = _measure_items(value, depth, room)
    elif value is not None:
        _refuse_type(value)
    if room < 1:
        raise _Refusal(None)
    return room - 1


def _measure_items(items: dict[Any, Any] | list[Any], depth: int, room: int) -> int:
    if depth == 0:
        raise _Refusal(f"is nested deeper than {MAX_NESTING} levels")
    step: Any = None
    try:
        if isinstance(items, dict):
            for step, item in items.items():
                if not isinstance(step, str):
                    raise _Refusal("has a field name that is not a string")
                room = _measure(item, depth - 1, _measure(step, 0, room))
        else:
            for step, item in enumerate(items):  # noqa: B007 - the handler below reads it
                room = _measure(item, depth - 1, room)
    except _Refusal as refusal:
        refusal.path = f"[{brief(step)}]{refusal.path}"
        raise
    return room


def _refuse_type(value: object) -> NoReturn:
    raise _Refusal(
        f"holds a value of type {type(value).__name__}, which would not come back equal; "
        "use dicts, lists, strings, numbers, booleans and None, or send a dataclass"
    )
