"""How pages are drawn: the wording of values, charts, templates and static files."""

import base64
import hashlib
import re
import statistics
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib.resources import files
from typing import Any, Literal, NamedTuple

import jinja2
import msgspec
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from rowq.model.figures import TICK_SECONDS, Count
from rowq.model.message import Message, row_of
from rowq.model.row import FINAL_STATES
from rowq.server.monitoring import QueueFigures
from rowq.text.charts import time_series
from rowq.text.where import write_id

# Controls, lone surrogates, and the marks that would reorder the text around them.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))
_LONGEST_INDENTED = 100_000  # Indenting can make deep JSON thirty times as long.
_PREVIEW_CHARS = 160
_PREVIEW_SOURCE_CHARS = 12 * _PREVIEW_CHARS + 12  # A letter's escapes take up to twelve.
# An escaped backslash is matched too, so that a `u` after it is not taken for an escape.
_ESCAPE = re.compile(
    r"\\\\|(?P<letter>\\u(?i:d[89ab][\da-f]{2})\\u(?i:d[c-f][\da-f]{2})|\\u(?i:[\da-f]{4}))",
    re.ASCII,
)


def visible(value: object) -> object:
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return _INVISIBLE.sub(lambda found: f"\\u{ord(found[0]):04x}", value)


def number(count: int | Count) -> str:
    return f"{count.value:,}{'+' * count.is_capped}" if isinstance(count, Count) else f"{count:,}"


def span(seconds: float) -> str:
    unit, length = next((one for one in _UNITS if seconds >= 2 * one[1]), ("s", 1))
    return f"{int(seconds // length):,} {unit}"


def when(moment: datetime) -> str:
    ahead = (moment - datetime.now(UTC)).total_seconds()
    if abs(ahead) < 1:
        return "now"
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"


def exact_time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def json_text(value: object) -> str:
    return _indented(msgspec.json.encode(value).decode())


def payload_text(message: Message[Any]) -> str:
    """From the stored text, so that every digit is as it was sent."""
    return _unescaped(_indented(message.body)) if message.encoding == "json" else message.body


def preview(message: Message[Any]) -> str:
    row = row_of(message)
    size, text, is_json = "", message.body[:_PREVIEW_SOURCE_CHARS], message.encoding == "json"
    if row.payload is None and row.size:
        # Its start is still as it is stored, where text and bytes are JSON strings too.
        size, text, is_json = f"({row.size / 1024:,.0f} KiB) ", row.payload_head or "", True
    text = _unescaped(text) if is_json else text
    return size + text[:_PREVIEW_CHARS] + "…" * (len(text) > _PREVIEW_CHARS)


def assignee(message: Message[Any]) -> str | None:
    """As unverified, if they took the case under a name that they had only typed."""
    given = next((entry for entry in reversed(message.trail) if entry.holder), None)
    return message.assignee and (
        given.who if given and given.event == "taken" else message.assignee
    )


def with_code(text: str) -> Markup:
    """A sentence from the command line, with its `commands` set as code."""
    parts = str(visible(text)).split("`")
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if n % 2 else part for n, part in enumerate(parts))


def _unescaped(text: str) -> str:
    """JSON with each letter that its sender wrote as an escape turned back into that letter."""

    def letter(found: re.Match[str]) -> str:
        char = bytes.fromhex(found[0].replace("\\u", "")).decode("utf-16-be", "ignore")
        return char if char.isprintable() and not char.isascii() else found[0]

    return _ESCAPE.sub(lambda found: letter(found) if found["letter"] else found[0], text)


def _indented(text: str) -> str:
    try:
        return text if len(text) > _LONGEST_INDENTED else msgspec.json.format(text, indent=2)
    except (msgspec.MsgspecError, RecursionError):  # Plain SQL can store what only it calls JSON.
        return text


WINDOW_SECONDS = 3_600
WAIT_SPANS = 30
WAIT_SECONDS = WINDOW_SECONDS // WAIT_SPANS

_BARS = 60
_STEPS = {5: "5 seconds", 10: "10 seconds", 30: "30 seconds", 60: "minute"}
_AXIS_UNITS = (("hours", 3_600), ("minutes", 60), ("seconds", 1), ("milliseconds", 0.001))
_PHONE_WIDTH = 400


class Chart(NamedTuple):
    title: str
    extent: str
    wide: Markup
    narrow: Markup


def throughput_chart(glances: Sequence[QueueFigures], width: int) -> Chart | None:
    """Where only the latest messages were counted, it covers less time in finer steps."""
    counted = [(state, ended) for one in glances for state, ended in one.endings.items()]
    if not any(ended.ticks for _, ended in counted):
        return None
    last_ticks = [max(ended.ticks) for _, ended in counted if ended.is_capped]
    last_tick = min([*last_ticks, WINDOW_SECONDS // TICK_SECONDS - 1])
    step = next(step for step in _STEPS if step * _BARS > last_tick * TICK_SECONDS)
    series: dict[str, list[int]] = {state: [0] * _BARS for state in FINAL_STATES}
    for state, ended in counted:
        for tick, count in ended.ticks.items():
            if tick <= last_tick:
                series[state][-1 - tick * TICK_SECONDS // step] += count
    extent = "The latest messages only" if last_ticks else "The last hour"
    return _draw(f"Finished every {_STEPS[step]}", extent, series, step, "bar", width)


def waiting_chart(waits: Sequence[Sequence[float]], width: int) -> Chart | None:
    """`waits` has, for each span of time, the seconds that some messages waited to start."""
    if not any(waits):
        return None
    longest = max(max(span, default=0) for span in waits)
    unit, length = next((one for one in _AXIS_UNITS if longest >= 2 * one[1]), _AXIS_UNITS[-1])
    series = {
        "median": [statistics.median(span) / length if span else None for span in waits],
        "longest": [max(span) / length if span else None for span in waits],
    }
    return _draw(f"Waited to start, in {unit}", "A sample", series, WAIT_SECONDS, "line", width)


def _draw(
    title: str,
    extent: str,
    series: Mapping[str, Sequence[float | None]],
    step: int,
    kind: Literal["line", "bar"],
    width: int,
) -> Chart:
    """The series end now, and have a value for every `step` seconds."""
    now, form = datetime.now(UTC), "%H:%M" if step >= 60 else "%H:%M:%S"
    steps = reversed(range(max(map(len, series.values()))))
    labels = [f"{now - timedelta(seconds=step * n):{form}}" for n in steps]
    draw = partial(time_series, labels, series, title=title, kind=kind, dots=kind == "line")
    wide, narrow = (Markup(draw(width=one, height=205)) for one in (width, _PHONE_WIDTH))
    return Chart(title, extent, wide, narrow)


_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
# The only script. A <meta> could reload the page too, but not hold back while someone types.
_REFRESH_SCRIPT = """
let isTyped = false;
addEventListener("input", () => {
  isTyped = true;
  document.querySelector(".button.on")?.classList.add("waiting");
});
setInterval(() => {
  if (!isTyped && !document.activeElement.matches("input, select")) location.reload();
}, 10000);
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_REFRESH_SCRIPT.encode()).digest()).decode()
_TYPES = {"style.css": "text/css", "people.css": "text/css", "icon.svg": "image/svg+xml"}
_STATIC = {name: (files(__package__) / "static" / name).read_bytes() for name in _TYPES}

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=visible,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "id": write_id,
    "assignee": assignee,
    "number": number,
    "span": span,
    "when": when,
    "exact_time": exact_time,
    "json": json_text,
    "payload": payload_text,
    "preview": preview,
    "with_code": with_code,
}
_templates.globals |= {"throughput_chart": throughput_chart, "waiting_chart": waiting_chart}
_templates.globals["refresh_script"] = Markup(_REFRESH_SCRIPT)
_templates.globals["static_version"] = hashlib.sha256(b"".join(_STATIC.values())).hexdigest()[:8]


def render(template: str, status: int, values: dict[str, Any], is_refreshing: bool) -> Response:
    response = HTMLResponse(_templates.get_template(template).render(values), status, _HEADERS)
    if is_refreshing:
        response.headers["content-security-policy"] += f"; script-src 'sha256-{_SCRIPT_HASH}'"
    return response


async def static_file(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _STATIC:
        raise HTTPException(404)
    headers = _HEADERS | {"cache-control": "max-age=31536000, immutable"}
    return Response(_STATIC[name], headers=headers, media_type=_TYPES[name])
