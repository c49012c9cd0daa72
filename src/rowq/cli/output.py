"""All that commands print. Data goes to standard output, remarks and errors to standard error.

Users' text is escaped here and never passes through a markup parser, so it cannot drive a terminal.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TextIO, TypeVar

import click
import msgspec

from rowq.model.errors import RowqError

T = TypeVar("T")

# C0 and C1 controls, line separators, what reorders text, and lone surrogates.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
# Bounded, since a log record may quote megabytes of a user's text.
_URL_PASSWORD = re.compile(r"(://[^\s:/]*+:)\S{1,2048}@")
_NAMED_PASSWORD = re.compile(r"((?:password|passwd|pwd)=)[^\s&]+", re.IGNORECASE)
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


class WrongUsage(RowqError):
    """The arguments contradict each other, or leave something out."""


def printable(text: str) -> str:
    """One line, with each control character spelled out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str, indent: str = "") -> str:
    return f"\n{indent}".join(map(printable, text.split("\n")))


def without_passwords(text: str) -> str:
    return _NAMED_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))


def say(text: str) -> None:
    _write(sys.stdout, printable(text))


def say_lines(text: str) -> None:
    _write(sys.stdout, printable_lines(text.rstrip("\n")))


def remark(text: str, indent: str = "  ") -> None:
    _write(sys.stderr, printable_lines(without_passwords(text), indent))


def json_text(value: object) -> str:
    text = msgspec.json.encode(value, enc_hook=str).decode()
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say_json(value: object) -> None:
    """One line. JSON is UTF-8 whatever the locale."""
    sys.stdout.buffer.write(json_text(value).encode() + b"\n")
    sys.stdout.buffer.flush()


def wants_json() -> bool:
    return bool(click.get_current_context().params.get("as_json"))


def report(text: str, data: object) -> None:
    if wants_json():
        say_json(data)
    else:
        say(text)


def report_each(
    records: Sequence[T],
    header: Sequence[str],
    row: Callable[[T], Sequence[object]],
    none: str = "",
) -> None:
    """As lines of JSON, or else as a table. `none` is said in place of an empty table."""
    if wants_json():
        for record in records:
            say_json(record)
    elif none and not records:
        remark(none)
    else:
        say_table(header, map(row, records))


def say_fields(fields: Mapping[str, object]) -> None:
    width = max(map(len, fields), default=0)
    for name, value in fields.items():
        say(f"{name:{width}}  {cell(value)}")


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of integers are aligned to the right."""
    from rich.cells import cell_len

    values = list(rows)
    columns = []
    for index, name in enumerate(header):
        texts = [name.upper(), *(cell(row[index]) for row in values)]
        width = max(map(cell_len, texts))
        is_numeric = all(type(row[index]) is int for row in values)
        gaps = ((text, " " * (width - cell_len(text))) for text in texts)
        columns.append([gap + text if is_numeric else text + gap for text, gap in gaps])
    for line in zip(*columns, strict=True):
        say("  ".join(line).rstrip())


def cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}Z"
    return json_text(value) if isinstance(value, dict | list | tuple) else printable(str(value))


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def plural(count: int, noun: str = "message") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(seconds: float | None) -> str | None:
    """A duration in its two largest units, as options accept it."""
    if seconds is None:
        return None
    if seconds < 60:
        return f"{round(seconds, 3 if seconds < 1 else 1):g}s"
    parts, left = [], round(seconds)
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2])


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
    stream.flush()


@contextmanager
def progress(first_stage: str) -> Iterator[Callable[[str, int, int | None], None]]:
    """A bar, on a terminal. What it gives takes the stage, how much is done, and of how much."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    # Its own descriptor, since standard error points elsewhere while Spark's JVM starts.
    with (
        open(os.dup(sys.stderr.fileno()), "w", encoding=sys.stderr.encoding) as terminal,
        Progress(*columns, console=Console(file=terminal), transient=True) as bar,
    ):
        task = bar.add_task(first_stage, total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )
