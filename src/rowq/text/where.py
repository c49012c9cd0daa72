"""Payload filters, values and ids as people type them.

For example `total>100`, `"Cost $".net<=5` or `state in (TX, "NY")`. Plain words need no quotes.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

from rowq.model.errors import InvalidInput
from rowq.model.filters import Path, Typed, Where, parse_path, parse_where
from rowq.model.limits import brief


def parse_value(text: str, what: str) -> Any:
    """JSON, or else the text itself: false and 7 are what they look like, and 007 is a string."""
    try:
        return json.loads(text, parse_constant=lambda _: text)
    except (ValueError, RecursionError) as error:
        if not text.lstrip().startswith(("{", "[", '"')):
            return text
        # It was meant as JSON, so a typo in it is an error.
        advice = """Write it as in '{"id": 7}', or '"some text"'."""
        raise InvalidInput(f"{what} is not JSON: {error}. {advice}") from None


def read_id(text: str) -> Any:
    """A number, or an attached table's key: text, or a JSON array if it has several parts."""
    if re.fullmatch("0|-?[1-9][0-9]{0,18}", text):
        return int(text)
    with suppress(msgspec.MsgspecError, ValueError):
        if len(parts := msgspec.json.decode(text, type=tuple[int | str, ...])) > 1:
            return parts
    return text


def write_id(message_id: object) -> str:
    is_composite = isinstance(message_id, tuple)
    return msgspec.json.encode(message_id).decode() if is_composite else str(message_id)


_LONGEST_TEXT = 100_000
_SYMBOLS = {
    "==": "$eq",
    "!=": "$ne",
    "<>": "$ne",
    ">=": "$gte",
    "<=": "$lte",
    "=": "$eq",
    ">": "$gt",
    "<": "$lt",
}
_AND = r"\s+and(?:\s+|\Z)"
_WORD_TEST = rf"\s+(?:(not\s+)?in\s*\(|(exists|missing)(?=\s*\Z|{_AND}))"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE | re.DOTALL)


def _bare(stops: str, unless: str) -> re.Pattern[str]:
    """Words up to one of `stops`, or up to a gap where `unless` begins."""
    # Atomic groups, since Python before 3.11.5 mismatches a group that repeats possessively.
    word = rf"(?>(?:(?!!=)[^\s=<>{stops}])+)"
    return _pattern(rf"\s*+(?![\"'`])({word}(?>(?:(?!{unless})\s++{word})*))")


_QUOTED = _pattern(r"""\s*+("(?>(?:[^"\\]|\\.)*)"|'[^']*+'|`[^`]*+`)""")
_BARE_STEP, _BARE_VALUE = _bare(".", f"{_WORD_TEST}|{_AND}"), _bare("", _AND)
_BARE_ITEM = _bare(",()", "(?!)")
_SYMBOL = _pattern(rf"\s*+({'|'.join(_SYMBOLS)})")
_WORD, _JOINT, _END = _pattern(_WORD_TEST), _pattern(_AND), _pattern(r"\s*+\Z")
_DOT, _COMMA, _CLOSE, _EQUALS = (_pattern(rf"\s*+{mark}") for mark in (r"\.", ",", r"\)", "="))


def parse_where_text(texts: str | Iterable[str]) -> dict[Any, dict[str, Any]]:
    """A `where` that holds every condition. A text may join several with `and`."""
    where: dict[Any, dict[str, Any]] = {}
    for text in [texts] if isinstance(texts, str) else texts:
        reader = _Reader(text)
        while True:
            path = reader.path()
            name = path if "." in "".join(path) else ".".join(path)
            _add(where.setdefault(name, {}), *reader.test(), path)
            if reader.take(_END):
                break
            if not reader.take(_JOINT):
                reader.refuse(
                    "Join conditions with `and`; put a value that holds =, < or > in quotes"
                )
    parse_where(where)
    return where


def parse_field_text(text: str) -> Path:
    """A field's path, from names joined by dots and quoted where they are odd."""
    reader = _Reader(text)
    path = reader.path()
    if not reader.take(_END):
        reader.refuse("Put a field's name in quotes if it holds =, < or >")
    return path


def field_text(field: str | Path) -> str:
    """The inverse of `parse_field_text`."""
    return ".".join(
        step if re.fullmatch(r"\w+", step) else json.dumps(step, ensure_ascii=False)
        for step in parse_path(field)
    )


def split_assignment(text: str) -> tuple[Path, str]:
    """The field and the untouched value of `field=value`."""
    reader = _Reader(text)
    path = reader.path()
    if not reader.take(_EQUALS):
        reader.refuse("Write field=value")
    return path, text[reader.position :]


def untyped(where: Where) -> dict[Any, dict[str, Any]]:
    """The same filter in plain JSON values, as a subscription stores it."""
    plain: dict[Any, dict[str, Any]] = {name: {} for name in where}
    for name, tests in where.items():
        for symbol, operand in tests.items():
            if symbol in ("$eq", "$ne") and len(operand.readings()) > 1:
                symbol, operand = {"$eq": "$in", "$ne": "$nin"}[symbol], [operand]
            if isinstance(operand, list):
                operand = [value for item in operand for value in item.readings()]
            elif isinstance(operand, Typed):
                operand = operand.readings()[0] if symbol in ("$eq", "$ne") else operand.ordered()
            plain[name][symbol] = operand
    return plain


def _add(tests: dict[str, Any], symbol: str, operand: Any, path: Path) -> None:
    if symbol in ("$ne", "$nin") and tests.keys() & {"$ne", "$nin"}:
        earlier = tests.pop("$nin", None) or [tests.pop("$ne")]
        tests["$nin"] = earlier + (operand if symbol == "$nin" else [operand])
    elif symbol in tests or {symbol, *tests} >= {"$eq", "$in"}:
        raise InvalidInput(
            f"The filter tests {brief('.'.join(path))} twice in the same way. "
            "For one of several values, write: field in (a, b)."
        )
    else:
        tests[symbol] = operand


class _Reader:
    def __init__(self, text: str) -> None:
        if len(text) > _LONGEST_TEXT:
            raise InvalidInput(f"A typed filter has at most {_LONGEST_TEXT:,} characters.")
        self._text = text
        self.position = 0

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self.position):
            self.position = found.end()
        return found

    def refuse(self, advice: str) -> NoReturn:
        rest = self._text[self.position :].strip()
        place = f"at {brief(rest)}" if rest else "at its end"
        raise InvalidInput(f"{brief(self._text)} cannot be read {place}. {advice}.")

    def path(self) -> Path:
        steps = [self._step()]
        while self.take(_DOT):
            steps.append(self._step())
        return parse_path(tuple(steps))

    def test(self) -> tuple[str, Any]:
        if symbol := self.take(_SYMBOL):
            return _SYMBOLS[symbol[1]], self._value(_BARE_VALUE)
        if not (word := self.take(_WORD)):
            self.refuse("After the field write =, !=, <, <=, >, >=, in (a, b), exists or missing")
        if word[2]:
            return "$exists", word[2].lower() == "exists"
        items = [self._value(_BARE_ITEM)]
        while self.take(_COMMA):
            items.append(self._value(_BARE_ITEM))
        if not self.take(_CLOSE):
            self.refuse("Close the list with ), and put odd values in quotes")
        return "$nin" if word[1] else "$in", items

    def _step(self) -> str:
        if (quoted := self._quoted()) is not None:
            return quoted
        if not (bare := self.take(_BARE_STEP)):
            self.refuse('Name a field, as in total>100, customer.id=7 or "odd.name"=x')
        return bare[1]

    def _value(self, bare_pattern: re.Pattern[str]) -> Typed:
        if (quoted := self._quoted()) is not None:
            return Typed(json.dumps(quoted, ensure_ascii=False))
        if not (bare := self.take(bare_pattern)):
            self.refuse('Give a value, in closed quotes if it is odd; "" is the empty string')
        return Typed(bare[1])

    def _quoted(self) -> str | None:
        if not (found := self.take(_QUOTED)):
            return None
        try:
            return str(json.loads(found[1], strict=False)) if found[1][0] == '"' else found[1][1:-1]
        except ValueError:
            self.position = found.start()
            self.refuse("Double quotes take JSON's escapes; single quotes take none")
