"""The OpenAPI document, made from the routes' own declarations."""

import inspect
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from aiohttp import web

from callboard.web.api.declaring import Object, Route
from callboard.web.replies import ErrorReply


def document_of(routes: Sequence[Route]) -> Object:
    shapes = {id(shape): shape for route in routes for shape in _shapes(route) if shape is not None}
    shapes[id(ErrorReply)] = ErrorReply
    found, components = msgspec.json.schema_components(shapes.values(), ref_template="#/components/schemas/{name}")
    schemas = {repr(shape): schema for shape, schema in zip(shapes.values(), found, strict=True)}
    paths: dict[str, Object] = {}
    for route in routes:
        body, query, result = (None if shape is None else schemas[repr(shape)] for shape in _shapes(route))
        fields = {} if query is None else components[query["$ref"].rpartition("/")[2]]["properties"]
        operation = paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, fields, body)
        operation["responses"] = {
            str(route.status): {"description": "Done", "content": _json(result) if result is not None else {"*/*": {}}},
            "default": {"description": "Refused, or failed", "content": _json(schemas[repr(ErrorReply)])},
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Callboard", "version": version("callboard")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _shapes(route: Route) -> tuple[Any, Any, Any]:
    types = route.types
    body, result = types.get("body"), route.gives or types["return"]
    return None if body is bytes else body, types.get("query"), None if result is web.Response else result


def _operation(route: Route, query_fields: Object, body: Object | None) -> Object:
    summary, _, description = (inspect.getdoc(route.function) or "").partition("\n\n")
    parameters: list[Object] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in route.parts
    ]
    for name, schema in query_fields.items():
        # In a query there is no null: a parameter is given or it is not.
        stated = schema["anyOf"][0] if schema.get("default", "") is None and "anyOf" in schema else schema
        parameters.append({"name": name, "in": "query", "schema": stated})
    operation = {"operationId": route.function.__name__, "tags": [route.tag], "summary": summary}
    optional = {
        "description": description,
        "parameters": parameters,
        "requestBody": (content := route.takes or (body is not None and _json(body))) and {"content": content},
    }
    security: Object = {"security": []} if "nobody" in route.roles else {"x-roles": list(route.roles)}
    return operation | {key: value for key, value in optional.items() if value} | security


def _json(schema: Object) -> Object:
    return {"application/json": {"schema": schema}}
