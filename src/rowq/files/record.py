"""What reading a file gives: records that are fit to become messages, and their drafts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rowq.model.draft import Draft, Prepared, SendOptions, prepare
from rowq.model.errors import InvalidInput, TooLarge
from rowq.model.filters import Path
from rowq.model.limits import brief
from rowq.model.payload import encode_json
from rowq.text.where import parse_field_text


class Record(NamedTuple):
    line: int
    """Where it starts, counted from 1."""
    payload: Any


class Place(NamedTuple):
    """Where in its file some text lies. A whole file is both its first piece and its last."""

    is_first: bool = True
    is_last: bool = True


def refusal(line: int, cause: str) -> InvalidInput:
    return InvalidInput(f"Line {line}: {cause}")


def too_large(line: int, advice: str) -> TooLarge:
    return TooLarge(f"Line {line}: the record is over the payload limit of 1 MiB. {advice}")


def check_record(record: Record, size_advice: str) -> Record:
    try:
        encode_json(record.payload, "the record")
    except TooLarge:
        raise too_large(record.line, size_advice) from None
    except InvalidInput as error:
        raise refusal(record.line, str(error)) from None
    return record


class Drafter:
    """Gives each payload the same send options, but for those that it reads from its own fields."""

    def __init__(self, options: SendOptions, fields: Mapping[str, str | None]) -> None:
        self._options: dict[str, Any] = dict(options)
        self._paths = {
            name: parse_field_text(text) for name, text in fields.items() if text is not None
        }
        for name in self._paths:
            if self._options.pop(name, None) is not None:
                raise InvalidInput(f"Give --{name} or --{name}-field, not both.")
        # Checked now, so that a bad option is not blamed on the first record.
        stand_ins: dict[str, Any] = dict.fromkeys(self._paths, "any")
        sample = prepare(Draft(None, **self._options, **stand_ins), "any")
        self.is_plain = sample == Prepared("any", "null")
        self.has_one_key = self._options.get("key") is not None

    def draft(self, payload: Any) -> Draft:
        own: dict[str, Any] = {
            name: _text_at(payload, path, f"--{name}-field") for name, path in self._paths.items()
        }
        return Draft(payload, **self._options, **own)


def _text_at(payload: Any, path: Path, flag: str) -> str:
    value = payload
    for step in path:
        if not isinstance(value, dict) or step not in value:
            names = list(value) if isinstance(value, dict) else []
            there = ", ".join(map(brief, names[:20])) or "none"
            quotes = " Put a name that holds a dot in quotes." if "." in "".join(names) else ""
            raise InvalidInput(f"{flag} finds no {brief(step)}. The fields there: {there}.{quotes}")
        value = value[step]
    if type(value) not in (str, int) or value == "":
        raise InvalidInput(f"{flag} needs some text or a whole number, not {brief(value)}.")
    return str(value)
