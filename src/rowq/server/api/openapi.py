"""The OpenAPI document, made from the types that the routes decode, and the same for people."""

import json
import re
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec

from rowq.server.api.operation import OPERATIONS, Operation
from rowq.server.problems import Problem

Schema = dict[str, Any]


@cache
def document() -> dict[str, Any]:
    types = [Problem, *(kind or Any for one in OPERATIONS for kind in (one.takes, one.gives))]
    (problem, *schemas), components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    paths: dict[str, dict[str, Any]] = {}
    for operation, takes, gives in zip(OPERATIONS, schemas[::2], schemas[1::2], strict=True):
        entry = _entry(operation, gives, problem)
        if operation.takes and operation.method == "GET":
            fields = components.pop(operation.takes.__name__)["properties"].items()
            entry["parameters"] += [{"name": n, "in": "query", "schema": one} for n, one in fields]
        elif operation.takes:
            entry["requestBody"] = {"content": {"application/json": {"schema": takes}}}
        paths.setdefault(operation.path, {})[operation.method.lower()] = entry
    whole = {
        "openapi": "3.1.0",
        "info": {"title": "rowq", "version": version("rowq")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
    # The prefix of ApiMessage only keeps that class apart from rowq.Message. Clients see Message.
    return dict(json.loads(re.sub(r"\bApi(?=[A-Z])", "", json.dumps(whole))))


def _entry(operation: Operation, gives: Any, problem: Any) -> dict[str, Any]:
    done: dict[str, Any] = {"204": {"description": "Done."}}
    if operation.gives:
        done = {"200": {"description": "Done.", "content": {"application/json": {"schema": gives}}}}
    refused = {
        "description": "Refused or failed; `code` names the cause.",
        "content": {"application/problem+json": {"schema": problem}},
    }
    return {
        "operationId": operation.name,
        "summary": operation.summary,
        "security": [{"token": [operation.scope]}],
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"\{(\w+)\}", operation.path)
        ],
        "responses": {**done, "default": refused},
    }


def tables() -> tuple[list[Schema], dict[str, Any]]:
    """For the reference page: the routes, and each shape's description and fields."""
    routes = [
        {"method": method.upper(), "path": path, **_route(entry)}
        for path, entries in document()["paths"].items()
        for method, entry in entries.items()
    ]
    shapes = sorted(document()["components"]["schemas"].items())
    return routes, {name: (one.get("description", ""), _fields(one)) for name, one in shapes}


def _route(entry: Schema) -> Schema:
    query = {one["name"]: one["schema"] for one in entry["parameters"] if one["in"] == "query"}
    takes, gives = entry.get("requestBody"), entry["responses"].get("200")
    return {
        "summary": entry["summary"],
        "scope": entry["security"][0]["token"][0],
        "query": _fields({"properties": query}),
        "takes": takes and _type(takes["content"]["application/json"]["schema"]),
        "gives": gives and _type(gives["content"]["application/json"]["schema"]),
    }


def _fields(schema: Schema) -> list[dict[str, str]]:
    fields = []
    for name, field in schema["properties"].items():
        notes = [one.get("description") for one in (field, *field.get("anyOf", ()))]
        if field.get("default") is not None:
            notes.append(f"Default: {msgspec.json.encode(field['default']).decode()}.")
        if name in schema.get("required", ()) and schema.get("additionalProperties") is False:
            notes.append("Required.")
        fields.append({"name": name, "type": _type(field), "note": " ".join(filter(None, notes))})
    return fields


def _type(schema: Schema) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(f'"{word}"' for word in schema["enum"])
    if schema.get("type") == "array":
        return f"list of {_type(schema.get('items', {}))}"
    return str(schema.get("format") or schema.get("type", "any JSON"))
