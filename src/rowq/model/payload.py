"""Turns payloads into stored text and back, refusing whatever would not come back equal."""

import base64
from typing import Any, Literal

import msgspec

from rowq.model.errors import InvalidInput, TooLarge
from rowq.model.json_limits import check_size, check_value, is_portable_json
from rowq.model.limits import brief, is_storable
from rowq.model.values import (
    is_model,
    losses,
    model_to_plain,
    refusal,
    to_builtin,
    to_plain as to_plain,
    warn,
)

Encoding = Literal["json", "text", "bytes"]

_write_json = msgspec.json.Encoder(enc_hook=to_builtin).encode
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
    if type(payload) is not dict:
        if isinstance(payload, (bytes, bytearray, memoryview)):
            check_size(memoryview(payload).nbytes, "Payload")
            return f'"{base64.b64encode(bytes(payload)).decode()}"', "bytes"
        if isinstance(payload, Verbatim):
            is_checked = type(payload) is Portable
            return (payload.text, "json") if is_checked else _encode_verbatim(payload.text)
        if is_model(payload):
            payload = model_to_plain(payload)
    return encode_json(payload, "Payload"), "json"


def decode_payload(text: str, encoding: str) -> Any:
    value = read_json(text)
    return base64.b64decode(value, validate=True) if encoding == "bytes" else value


def encode_json(value: object, what: str) -> str:
    check_value(value, what)
    encoded = _write_json(value)
    check_size(len(encoded), what)
    return encoded.decode()


def encode_result(result: object) -> str | None:
    """The job has run, so a loss in its result is worth a warning but not its death."""
    return None if result is None else encode_converted(result, "Result", may_lose=True)


def encode_converted(value: object, what: str, *, may_lose: bool = False) -> str:
    """JSON for a value that may hold dates or models. Plain JSON is tried first, since
    `to_plain` copies a value before its size is known."""
    try:
        return encode_json(value, what)
    except TooLarge:
        raise
    except InvalidInput:
        pass
    text = encode_json(plain := to_plain(value, what), what)
    if loss := next(losses(value, plain, "$"), None):
        if not may_lose:
            raise refusal(what, loss)
        warn(str(refusal(what, loss)))
    return text


def _encode_verbatim(text: object) -> tuple[str, Encoding]:
    if not isinstance(text, str):
        raise InvalidInput(f"Verbatim takes a string, not {brief(text)}.")
    check_size(len(text), "Payload")
    if not is_storable(text):
        raise InvalidInput("Payload holds a NUL or a lone surrogate. Send it as bytes.")
    check_size(len(text.encode()), "Payload")
    return (text, "json") if is_portable_json(text) else (write_json(text), "text")
