"""The names that a program which follows a released manual can depend on.

A line of surface.txt has a subject and its words, as in `rowq.Queue.send(): payload@0! conn=None`.
A word is a name (`_0` for a nameless first argument). It may go on with `@` and its position, `=`
and its default, and `!` if it is required. At a release, `python -m tests.released.surface` adds
those of today's names that the manual's code mentions.
"""

import ast
import dataclasses
import dis
import inspect
import re
import sys
import types
import typing
from collections import defaultdict
from pathlib import Path

import rowq
import rowq.django
from rowq.cli.app import app as command_line
from rowq.client.application import HandlerOptions, TaskOptions
from rowq.client.find.search import FindOptions
from rowq.files import ReadOptions
from rowq.model.draft import SendOptions
from rowq.model.row import State
from rowq.model.settings import SettingChanges
from rowq.server import monitoring, problems, tokens
from rowq.server.api import openapi
from rowq.server.sqs import ACTIONS
from rowq.spark import columns, jobs, loading, readers, reporting, runs, writers

ROOT = Path(__file__).parents[2]
RECORD = Path(__file__).with_name("surface.txt")

# Instances of the other classes come from rowq, so their constructors are private.
_CONSTRUCTED = {"Broker", "Draft", "Rate", "Retry", "Verbatim", "Worker"}
_PROTOCOLS = {f"__{one}__" for one in ("aenter", "aexit", "aiter", "call", "enter", "exit", "iter")}
# The manual promises all of these, without naming each.
_PROMISED_WHOLE = re.compile(r"(__all__|bases|routes|shapes) of .*|SQS actions")
_RETURNED = {
    "spark.load": loading.Loaded,
    "spark.run": runs.Streamed,
    "spark.export": jobs.Exported,
    "spark.report": reporting.Report,
    "a report's group": reporting.Group,
    "a report's percentiles": reporting.Percentiles,
}


class Word(typing.NamedTuple):
    name: str
    position: str = ""
    default: str = ""
    required: str = ""

    def __str__(self):
        return "".join(self)

    @classmethod
    def parse(cls, text):
        return cls(*re.fullmatch(r"([^@=!]+)(@\d+)?(=[^!]+)?(!)?", text).groups(""))


def released():
    lines = (line.partition(":") for line in RECORD.read_text().splitlines())
    return {subject: list(map(Word.parse, words.split())) for subject, _, words in lines}


def today():
    """Each subject's words, by name. It includes what the manual does not show."""
    found = defaultdict(dict)
    commands = _commands(command_line, "rowq")
    for subject, words in (*_python(), *commands, *_http(), *_spark()):
        words = (one if isinstance(one, Word) else Word(one) for one in words)
        found[subject] |= {word.name: word for word in words}
    return dict(found)


def breaks():
    """What would stop a program that follows a released manual."""
    surface = today()
    for subject, words in released().items():
        now = surface.get(subject, {})
        for then in words:
            word = now.get(then.name)
            if not word or then.position not in ("", word.position):
                yield f"{subject} has lost {then}"
            elif then.default not in ("", word.default):
                yield f"{subject} has changed {then} to {word}"
        required = {word.name for word in words if word.required}
        for word in now.values():
            if word.required and word.name not in required:
                yield f"{subject} now requires {word.name}"


def record(root=ROOT):
    if broken := list(breaks()):
        sys.exit("Mend these first, or delete them from surface.txt:\n" + "\n".join(broken))
    code, earlier, lines = _code_in_manual(root), released(), []
    names = set(re.findall(r"\w+", code + code.replace("--", " ").replace("-", "_")))

    def is_shown(name):
        spelled = name.removeprefix("--no-").lstrip("-").replace("-", "_")
        return name.startswith("_") or spelled in names or f" {name} " in code

    for subject, words in sorted(today().items()):
        owner = re.search(r"\.(\w+)\(\)$", subject)
        if owner and not is_shown(owner[1]) and subject not in earlier:
            continue
        kept = {word.name: word for word in earlier.get(subject, ())}
        for name, word in words.items():
            if word.required or is_shown(name) or _PROMISED_WHOLE.fullmatch(subject):
                has_default = name + word.default.replace("'", '"') in code
                kept.setdefault(name, word if has_default else word._replace(default=""))
        if kept or subject.endswith(("()", " takes")):  # These must not begin to require anything.
            lines.append(" ".join([f"{subject}:", *map(str, kept.values())]) + "\n")
    RECORD.write_text("".join(lines))


def _code_in_manual(root):
    """The examples, and what the pages have between backticks."""
    pages = [root / "README.md", *root.glob("docs/**/*.md")]
    examples = [*root.glob("examples/**/*.py"), *root.glob("examples/**/*.sh")]
    spans = [code for page in pages for _, code in re.findall(r"(?s)(`+)(.*?)\1", page.read_text())]
    return " ".join(["", *spans, *map(Path.read_text, examples), ""]).replace("\n", " ")


def _python():
    for module in (rowq, rowq.testing, rowq.server, rowq.spark):
        yield f"__all__ of {module.__name__}", sorted(module.__all__)
        for name in module.__all__:
            yield from _member(f"{module.__name__}.{name}", getattr(module, name))
    # Only by name, since its Backend can be imported only inside a Django project.
    yield "__all__ of rowq.django", sorted(rowq.django.__all__)
    for use, options in {
        "send": SendOptions,
        "find": FindOptions,
        "handler": HandlerOptions,
        "task": TaskOptions,
        "configure": SettingChanges,
        "spark.run": jobs.RunOptions,
    }.items():
        yield f"keywords of {use}", sorted(options.__optional_keys__)
    yield "keywords of spark.load", [one.name for one in dataclasses.fields(ReadOptions)]
    yield "states", [state for kind in typing.get_args(State) for state in typing.get_args(kind)]
    for use, cls in _RETURNED.items():
        yield f"result of {use}", _public_names(cls)


def _member(path, value):
    if isinstance(value, types.FunctionType) and not path.endswith("__"):
        yield f"{path}()", _parameters(value)
    elif isinstance(value, type):
        yield path, _public_names(value)
        for name in _public_names(value):
            yield from _member(f"{path}.{name}", inspect.getattr_static(value, name, None))
        if value.__name__ in _CONSTRUCTED:
            yield f"{path}()", _parameters(value)
        if issubclass(value, BaseException):
            yield f"bases of {path}", [base.__name__ for base in value.__mro__[1:-3]]
        if hasattr(value, "aio"):
            getter = value.aio.fget
            face = getter.__globals__[getter.__annotations__["return"].partition("[")[0]]
            yield f"{path}.aio", filter(_is_public, dir(face))


def _public_names(cls):
    names = set()
    for base in (base for base in cls.__mro__ if base.__module__.startswith("rowq")):
        names |= {*vars(base), *getattr(base, "__annotations__", ())}
        if isinstance(start := vars(base).get("__init__"), types.FunctionType):
            names |= {op.argval for op in dis.get_instructions(start) if op.opname == "STORE_ATTR"}
    return sorted(filter(_is_public, names))


def _is_public(name):
    return name in _PROTOCOLS or not name.startswith("_")


def _parameters(function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, one in enumerate(parameters):
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            # No caller can write the name of a positional-only parameter, so it may change.
            name = f"_{position}" if one.kind is one.POSITIONAL_ONLY else one.name
            place = "" if one.kind is one.KEYWORD_ONLY else f"@{position}"
            is_required = one.default is one.empty
            yield Word(name, place, "" if is_required else f"={one.default!r}", "!" * is_required)


def _commands(command, path):
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    words = [Word(f"_{n}", required="!" * one.required) for n, one in enumerate(arguments)]
    for one in command.params:
        flags = [] if one in arguments else [*one.opts, *one.secondary_opts]
        words += [Word(flag, required="!" * one.required) for flag in flags]
    inner = getattr(command, "commands", {})
    yield f"$ {path}", [*words, *sorted(inner)]
    for name, one in inner.items():
        yield from _commands(one, f"{path} {name}")


def _http():
    document = openapi.document()
    schemas = document["components"]["schemas"]

    def fields(node, is_request, seen=()):
        """The names in a JSON schema, at any depth. Only the outermost can be required."""
        if isinstance(node, list):
            for one in node:
                yield from fields(one, is_request, seen)
        elif isinstance(node, dict):
            if (name := node.get("$ref", "").rpartition("/")[2]) and name not in seen:
                yield from fields(schemas[name], is_request, (*seen, name))
            for name, inner in node.get("properties", {}).items():
                yield from fields(inner, False, seen)
                yield Word(name, required="!" * (is_request and name in node.get("required", ())))
            yield from fields([v for k, v in node.items() if k != "properties"], is_request, seen)

    yield "shapes of /openapi.json", sorted(schemas)  # A generated client's classes.
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            query = [one["name"] for one in operation.get("parameters", ()) if one["in"] == "query"]
            answers = [one for status, one in operation["responses"].items() if status[0] == "2"]
            yield f"routes of {method.upper()}", [path]
            yield f"{route} takes", [*query, *sorted(fields(operation.get("requestBody"), True))]
            yield f"{route} answers", sorted(fields(answers, False))
    served = {route.path for route in rowq.server.create_app(rowq.connect(), tokens={}).routes}
    # The dashboard's other addresses are not promised.
    yield "routes of GET", sorted(served & {"/", "/docs", "/healthz", "/metrics", "/openapi.json"})
    for status, code in problems._CAUSES.values():
        yield f"codes of status {status}", [code]
    yield "metrics", [f"rowq_{name}" for name in monitoring._HELP]
    yield "variables with tokens", tokens._VARIABLES
    yield "SQS actions", sorted(ACTIONS)


def _spark():
    """Each reader and writer names the options that it takes in a call of `Options.only`."""
    yield "Spark columns", columns.HISTORY
    for module in (readers, writers):
        for call in ast.walk(ast.parse(Path(module.__file__).read_text())):
            if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "only":
                use, *options = call.args
                for option in options:
                    is_named = isinstance(option, ast.Starred)
                    names = vars(module)[option.value.id] if is_named else [option.value]
                    yield f"Spark options of {use.value.lower()}", sorted(names)


if __name__ == "__main__":
    record()
