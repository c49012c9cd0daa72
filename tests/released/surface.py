"""Everything that a program can depend on, one fact to a line."""

import ast
import dataclasses
import dis
import inspect
import types
import typing
from pathlib import Path

import typer

import rowq
import rowq.django
from rowq.cli.app import app as command_line
from rowq.client.find.criteria import FindOptions
from rowq.client.handlers import HandlerOptions, TaskOptions
from rowq.files import ReadOptions
from rowq.model.draft import SendOptions
from rowq.model.row import State
from rowq.model.settings import SettingChanges
from rowq.server import monitoring, problems, tokens
from rowq.server.api import openapi
from rowq.server.sqs.endpoint import ACTIONS
from rowq.spark import columns, jobs, loading, readers, reporting, writers

# Instances of the other classes come from rowq, so their constructors are private.
_CONSTRUCTED = {"Broker", "Draft", "Rate", "Retry", "Verbatim", "Worker"}
# The dashboard's other addresses are not promised.
_PLAIN_ROUTES = {"/", "/docs", "/healthz", "/metrics", "/openapi.json"}
_PROTOCOLS = {
    "__aenter__",
    "__aexit__",
    "__aiter__",
    "__call__",
    "__enter__",
    "__exit__",
    "__iter__",
}
# No caller can write the name of such a parameter, so it may change.
_UNNAMED = {
    inspect.Parameter.POSITIONAL_ONLY: "_",
    inspect.Parameter.VAR_POSITIONAL: "*",
    inspect.Parameter.VAR_KEYWORD: "**",
}
_RETURNED = (
    *(loading.Loaded, jobs.Streamed, jobs.Exported),
    *(reporting.Report, reporting.Group, reporting.Percentiles),
)


def surface() -> set[str]:
    return {
        *_python(),
        *_commands(typer.main.get_command(command_line), "rowq"),
        *_http(),
        *_spark(),
    }


def _python():
    for module in (rowq, rowq.testing, rowq.server, rowq.spark):
        for name in module.__all__:
            yield from _member(f"{module.__name__}.{name}", getattr(module, name))
    # Only by name, since its Backend can be imported only inside a Django project.
    yield from (f"rowq.django.{name}" for name in rowq.django.__all__)
    for options in (SendOptions, FindOptions, HandlerOptions, TaskOptions, SettingChanges):
        yield from (f"keyword of {options.__name__}: {name}" for name in options.__optional_keys__)
    yield from (f"keyword of spark.load: {one.name}" for one in dataclasses.fields(ReadOptions))
    yield from (
        f"state {state}" for kind in typing.get_args(State) for state in typing.get_args(kind)
    )
    for cls in _RETURNED:
        yield from _class(f"result {cls.__name__}", cls)


def _member(path, value):
    yield path
    if isinstance(value, type):
        yield from _class(path, value)
    elif isinstance(value, types.FunctionType) and not path.endswith("__"):
        yield from _signature(path, value)


def _class(path, cls):
    if cls.__name__ in _CONSTRUCTED:
        yield from _signature(path, cls)
    if issubclass(cls, BaseException):
        yield from (f"{path} is a {base.__name__}" for base in cls.__mro__[1:-3])
    own = [base for base in cls.__mro__ if base.__module__.startswith("rowq")]
    for name in filter(_is_public, {name for base in own for name in _names_in(base)}):
        yield from _member(f"{path}.{name}", inspect.getattr_static(cls, name, None))
    if hasattr(cls, "aio"):
        face = cls.aio.fget.__globals__[cls.aio.fget.__annotations__["return"].partition("[")[0]]
        yield from (f"{path}.aio.{name}" for name in filter(_is_public, dir(face)))


def _names_in(cls):
    yield from [*vars(cls), *getattr(cls, "__annotations__", ())]
    if isinstance(start := vars(cls).get("__init__"), types.FunctionType):
        stores = [one for one in dis.get_instructions(start) if one.opname == "STORE_ATTR"]
        yield from (one.argval for one in stores)


def _is_public(name):
    return name in _PROTOCOLS or not name.startswith("_")


def _signature(path, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, one in enumerate(parameters):
        place = "" if one.kind in (one.KEYWORD_ONLY, one.VAR_KEYWORD) else f" at {position}"
        default = "" if one.default is one.empty else f"={one.default!r}"
        yield f"{path}({_UNNAMED.get(one.kind, one.name)}{default}){place}"
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [p.name for p in parameters if p.default is p.empty and p.kind not in variadic]
    yield f"{path} requires only ({', '.join(required)})"


def _commands(command, path):
    yield f"$ {path}"
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    yield from (f"$ {path} argument {n}: {one.name}" for n, one in enumerate(arguments))
    for one in command.params:
        if one not in arguments:
            yield from (f"$ {path} {flag}" for flag in [*one.opts, *one.secondary_opts])
    required = [one.opts[0] for one in command.params if one.required]
    yield f"$ {path} requires only ({', '.join(required)})"
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _http():
    document = openapi.document()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield route
            yield from (
                f"{route} parameter {one['name']}" for one in operation.get("parameters", ())
            )
    for name, schema in document["components"]["schemas"].items():
        yield from (f"JSON {name}.{field}" for field in schema.get("properties", ()))
        if schema.get("additionalProperties") is False:  # A request, which old clients still send.
            yield f"JSON {name} requires only ({', '.join(sorted(schema.get('required', ())))})"
    served = rowq.server.create_app(rowq.connect(), tokens={}).routes
    yield from (f"GET {route.path}" for route in served if route.path in _PLAIN_ROUTES)
    yield from (f"problem {status} {code}" for status, code in problems._CAUSES.values())
    yield from (f"metric rowq_{name}" for name in monitoring._HELP)
    yield from (f"variable {name}: {scope}" for name, scope in tokens._VARIABLES.items())
    yield from (f"SQS {action}" for action in ACTIONS)


def _spark():
    """Each reader and writer names the options that it takes in a call of `Options.only`."""
    yield from (f"Spark column {name} {kind}" for name, kind in columns.HISTORY.items())
    for module in (readers, writers):
        for call in ast.walk(ast.parse(Path(module.__file__).read_text())):
            if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "only":
                use, *options = call.args
                for option in options:
                    is_named = isinstance(option, ast.Starred)
                    names = vars(module)[option.value.id] if is_named else [option.value]
                    yield from (f"Spark option of {use.value.lower()}: {name}" for name in names)
