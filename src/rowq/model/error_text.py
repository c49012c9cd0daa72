"""A message's error as the text that it keeps, as a log record, and as one of a group.

The text has little room, and the real error is often the innermost. So each exception gets an equal
share, where cutting Python's own report to length would drop some of them whole.

Counted by exact text, a thousand timeouts that each name an order hide behind any error that
repeats. An error's group is its first line with each particular replaced by `*`. What tells one
fault from another stays: the exception's type, a status code, and a name in the program.
"""

import logging
import re
import traceback
from collections import Counter
from collections.abc import Mapping
from types import TracebackType
from typing import Any, NamedTuple

from rowq.model.limits import MAX_ERROR_CHARS, fit_text, is_storable
from rowq.model.row import Row

TRACEBACK_CHARS = 3_000
_MOST_EXCEPTIONS = 10
_MOST_LOGGED_CHARS = 20_000
# The modules whose frames stand between a worker and a handler, the same for every job.
_PLUMBING = (
    "rowq.worker.",
    "rowq.model.flow",
    "rowq.client.task",
    "rowq.client.workflow",
    "rowq.client.replay",
    "rowq.client.step_",
    "contextlib",
    "concurrent.",
)


def summary_of(error: BaseException) -> str:
    """One line. A cause whose text the error repeats is left out."""
    related = _related(error, with_context=False)
    room = MAX_ERROR_CHARS // len(related)
    summary = fit_text(_headline(error), room)
    for relation, other in related[1:]:
        text = _text(other)
        if relation != "caused by" or not text or text not in summary:
            summary += fit_text(f"; {relation} {_headline(other)}", room)
    return summary


def traceback_of(error: BaseException) -> str | None:
    """The error itself comes last, as in Python's own report."""
    related = _related(error, with_context=True)
    room, parts, has_frames = TRACEBACK_CHARS // len(related) - 1, [], False
    for relation, other in related:
        frames = traceback.format_tb(own_frames(other.__traceback__), limit=-20)
        has_frames |= bool(frames)
        label = f"({relation}) " if relation else ""
        headline = fit_text(label + _module_prefix(other) + _headline(other), min(room // 2, 500))
        while len(frames) > 1 and sum(map(len, frames)) + len(headline) > room:
            del frames[0]
        parts.append(("".join(frames) + headline)[-room:])
    return "\n".join(reversed(parts)) if has_frames else None


def _is_fit_for_logs(error: BaseException) -> bool:
    """Python's own report would not be huge, nor hold text that a log file cannot encode."""
    texts = [_text(one, _MOST_LOGGED_CHARS) for _, one in _related(error, with_context=True)]
    return all(len(text) < _MOST_LOGGED_CHARS and is_storable(text) for text in texts)


def own_frames(first: TracebackType | None) -> TracebackType | None:
    """A traceback without the worker's frames."""
    kept, trimmed = [], None
    while first is not None:
        if not str(first.tb_frame.f_globals.get("__name__")).startswith(_PLUMBING):
            kept.append(first)
        first = first.tb_next
    for entry in reversed(kept):
        trimmed = TracebackType(trimmed, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return trimmed


def _related(error: BaseException, *, with_context: bool) -> list[tuple[str, BaseException]]:
    """The error, and those behind it, each with how it is related. Repeats are left out."""
    found: dict[str, tuple[str, BaseException]] = {}
    pending = [("", error)]
    while pending and len(found) < _MOST_EXCEPTIONS:
        relation, one = pending.pop()
        # A group may hold another with the same text, but no group can hold itself.
        name = str(id(one)) if isinstance(one, BaseExceptionGroup) else _headline(one)
        if name in found:
            continue
        found[name] = (relation, one)
        if one.__cause__ is not None:
            pending.append(("caused by", one.__cause__))
        elif with_context and one.__context__ is not None and not one.__suppress_context__:
            pending.append(("while handling", one.__context__))
        if isinstance(one, BaseExceptionGroup):
            pending += [("including", member) for member in reversed(one.exceptions)]
    return list(found.values())


def _headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {_text(error)}".removesuffix(": ")


def _module_prefix(error: BaseException) -> str:
    """What comes before the class's name in its dotted path. A built-in one has nothing."""
    kind = type(error)
    path = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    return path.removesuffix(kind.__name__) if path.endswith(kind.__name__) else ""


def _text(error: BaseException, most: int = MAX_ERROR_CHARS) -> str:
    try:
        return str(error)[:most]
    except Exception:
        return "(its text could not be read)"


# The prefix keeps them apart from an application's `extra=`, which may not overwrite an attribute.
RECORD_FIELDS = ("rowq_id", "rowq_queue", "rowq_kind", "rowq_attempt")


class Subject(NamedTuple):
    """The message that a log record is about, in attributes for collectors to index."""

    id: Any
    queue: str
    kind: str | None
    attempt: int

    @classmethod
    def of(cls, row: Row) -> "Subject":
        return cls(row.id, row.queue, row.kind, row.attempts)

    def mark(self, record: logging.LogRecord) -> None:
        record.__dict__.update(zip(RECORD_FIELDS, self, strict=True))

    def log(
        self,
        logger: logging.Logger,
        level: int,
        text: str,
        *values: object,
        error: BaseException | None = None,
    ) -> None:
        """`text` goes on from the message's name."""
        if not logger.isEnabledFor(level):
            return
        info = None if error is None else (type(error), error, own_frames(error.__traceback__))
        path, line, function, _ = logger.findCaller(stacklevel=2)
        text, values = f"Message %r in %r {text}", (self.id, self.queue, *values)
        record = logger.makeRecord(logger.name, level, path, line, text, values, info, function)
        if error is not None and not _is_fit_for_logs(error):
            record.exc_text = traceback_of(error) or summary_of(error)  # Formatters prefer this.
        self.mark(record)
        logger.handle(record)


class Death(NamedTuple):
    """Noted as a transaction stores it, and logged once that has committed."""

    subject: Subject
    error: str | None
    dead_letter: str | None

    def log(self) -> None:
        text, logger = "%s: %r", logging.getLogger("rowq")
        self.subject.log(logger, logging.ERROR, text, death_text(self.dead_letter), self.error)


def death_text(dead_letter: str | None) -> str:
    return "is dead" if dead_letter is None else f"is dead, and moves to {dead_letter!r}"


WILDCARD = "*"
MAX_GROUP_CHARS = 300

_TYPE = re.compile(r"[A-Z][\w.]*(?:: |$)|[a-z_][\w.]*\.[A-Z]\w*(?:: |$)")
# These quote a field, an attribute or a module, so each name is a different fault.
_QUOTES_NAMES = re.compile(r"(Key|Attribute|Name|Type|Import|ModuleNotFound|UnboundLocal)Error\b")
_STATUS = r"(?i:\b(?:http|status|code|errno|error|sqlstate)[ :=]{1,2})\d{1,5}\b(?![-.:]\d)"
_QUOTED = r"""(?<!\w)b?(?:'[^']*'|"[^"]*")(?!\w)"""
_WORD = r"\w+(?:[-+.:/@%=]+\w+)*"  # With its inner punctuation, as in a date, a UUID or a URL.
_PARTS = re.compile(f"(?P<status>{_STATUS})|(?P<quoted>{_QUOTED})|{_WORD}")
_URL = re.compile(r"(\w+://[^/]+/).*")
_LABEL = re.compile(r"[A-Za-z_]+=")
_IS_PARTICULAR = re.compile(r"[\d@]|^[a-f]{8,}$")
_WILDCARD_RUN = re.compile(r"-?\*(?:[ ,]*-?\*)*")


def error_group(error: str) -> str:
    """For `TimeoutError: order 4711 took 30.2 s`, that is `TimeoutError: order * took * s`."""
    line = next(iter(error.strip().splitlines()), WILDCARD)
    found = _TYPE.match(line)
    type_ = found[0] if found and not line[: found.end()].rstrip(": ")[-1].isdigit() else ""
    keeps_names = bool(_QUOTES_NAMES.match(type_))
    rest = _PARTS.sub(lambda part: _masked(part, keeps_names), line[len(type_) :])
    group = type_ + _WILDCARD_RUN.sub(WILDCARD, rest)
    return group if len(group) <= MAX_GROUP_CHARS else group[: MAX_GROUP_CHARS - 1] + WILDCARD


def count_groups(errors: Mapping[str | None, int]) -> Counter[str | None]:
    """Counts by exact text, added up by group. None stands for messages with no error."""
    groups: Counter[str | None] = Counter()
    for error, count in errors.items():
        groups[None if error is None else error_group(error)] += count
    return groups


def fixed_parts(group: str) -> list[str]:
    """Pieces of text that every error of the group contains."""
    return list(dict.fromkeys(part for part in group.split(WILDCARD) if part.strip()))


def _masked(part: re.Match[str], keeps_names: bool) -> str:
    text = part[0]
    if part["status"]:
        return text
    if part["quoted"]:
        return text if keeps_names and not _IS_PARTICULAR.search(text) else WILDCARD
    if (url := _URL.match(text)) and not _IS_PARTICULAR.search(url[1]):
        return url[1] + WILDCARD
    if not _IS_PARTICULAR.search(text):
        return text
    return (label[0] if (label := _LABEL.match(text)) else "") + WILDCARD
