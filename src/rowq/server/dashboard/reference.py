"""The API's reference page, drawn from its OpenAPI document."""

import shlex
from typing import Any, NamedTuple

import msgspec
from starlette.responses import Response

from rowq.server.api import openapi
from rowq.server.dashboard.visit import Visit

Schema = dict[str, Any]


class ShapeField(NamedTuple):
    name: str
    type: str
    note: str


async def show(visit: Visit) -> Response:
    document = openapi.document()
    routes = [
        {"method": method.upper(), "path": path, **_route(entry)}
        for path, entries in document["paths"].items()
        for method, entry in entries.items()
    ]
    shapes = {
        name: (schema.get("description", ""), _fields(schema))
        for name, schema in sorted(document["components"]["schemas"].items())
    }
    here = visit.request.url
    base_url = f"{here.scheme}://{here.netloc}{visit.url('')}"
    return await visit.page(
        "reference.html",
        routes=routes,
        shapes=shapes,
        base_url=base_url,
        example=_example(base_url, needs_token=bool(visit.tokens)),
    )


def _example(base_url: str, *, needs_token: bool) -> str:
    lines = [
        f"curl {shlex.quote(f'{base_url}/v1/queues/orders/messages')}",
        *['-H "Authorization: Bearer $ROWQ_TOKEN"'] * needs_token,
        "-H 'Content-Type: application/json'",
        """-d '{"payload": {"total": 120}}'""",
    ]
    return " \\\n  ".join(lines)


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


def _fields(schema: Schema) -> list[ShapeField]:
    fields = []
    for name, field in schema["properties"].items():
        notes = [one.get("description") for one in (field, *field.get("anyOf", ()))]
        if field.get("default") is not None:
            notes.append(f"Default: {msgspec.json.encode(field['default']).decode()}.")
        if name in schema.get("required", ()) and schema.get("additionalProperties") is False:
            notes.append("Required.")
        fields.append(ShapeField(name, _type(field), " ".join(filter(None, notes))))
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
