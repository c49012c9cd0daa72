"""The OpenAPI document, made from the types that the routes decode."""

import json
import re
from functools import cache
from importlib.metadata import version
from typing import Any

import msgspec

from rowq.server.api import OPERATIONS
from rowq.server.api.operation import Operation
from rowq.server.problems import Problem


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
            entry["parameters"] += _query(components.pop(operation.takes.__name__))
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


def _query(schema: dict[str, Any]) -> list[dict[str, Any]]:
    fields = schema["properties"].items()
    return [{"name": name, "in": "query", "schema": field} for name, field in fields]
