"""Builds /openapi.json and the /docs page, which loads nothing from other sites."""

import json
from pathlib import Path

from jinja2 import Environment, FileSystemLoader
from pydantic.json_schema import models_json_schema

from engine.core.options.table import OPTIONS
from playground.api.answer import Json
from playground.api.bodies import IGNORED_DESCRIPTION, Body, ChatBody, CompletionBody, ResponseBody, TokenizeBody
from playground.api.fields import OPTION_ALIASES

ROUTES: tuple[tuple[str, str, type[Body] | None, str], ...] = (
    ("post", "/v1/chat/completions", ChatBody, "A reply to a chat, with its thought and its tool calls."),
    ("post", "/v1/responses", ResponseBody, "A reply in the form of OpenAI's Responses API. Nothing is stored."),
    ("post", "/v1/completions", CompletionBody, "A text's continuation or scores, without the chat template."),
    ("post", "/tokenize", TokenizeBody, "The token ids of a text or of a chat."),
    ("get", "/v1/models", None, "The loaded model, and then the presets, each of which can be sent as the model."),
    ("get", "/health", None, "The HTTP status is 200 once a model is loaded, and 503 until then."),
)
_TYPES = {bool: "boolean", int: "integer", float: "number"}
_SCHEMAS = "#/components/schemas/"
_RESPONSES = {"200": {"description": "Success."}, "default": {"description": "An error, in OpenAI's format."}}


def openapi_document() -> Json:
    bodies = [body for _, _, body, _ in ROUTES if body]
    _, document = models_json_schema([(body, "validation") for body in bodies], ref_template=_SCHEMAS + "{model}")
    schemas = document["$defs"]
    schemas["Options"] = {"type": "object", "title": "Options", "properties": _options()}
    paths: Json = {}
    for method, path, body, summary in ROUTES:
        paths[path] = {method: {"summary": summary, "responses": _RESPONSES}}
        if body:
            schema = {"allOf": [{"$ref": _SCHEMAS + name} for name in (body.__name__, "Options")]}
            paths[path][method]["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "ONNX Playground", "version": "1"},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"password": {"type": "http", "scheme": "bearer"}}},
        "security": [{}, {"password": []}],
    }


def docs_page() -> str:
    environment = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters |= {"describe_type": _describe_type, "sorted_fields": _sorted_fields}
    schemas = openapi_document()["components"]["schemas"]
    return environment.get_template("docs.html").render(routes=ROUTES, schemas=schemas)


def _options() -> Json:
    def field(name: str, description: str) -> Json:
        kind = _TYPES.get(type(OPTIONS[name].default))
        return {"description": description} | ({"type": kind} if kind else {})

    options = {name: field(name, option.help) for name, option in OPTIONS.items()}
    return options | {alias: field(name, f"Another name for {name}.") for alias, name in OPTION_ALIASES.items()}


def _sorted_fields(schema: Json) -> list[tuple[str, Json]]:
    required, fields = schema.get("required", ()), schema["properties"].items()
    return sorted(fields, key=lambda item: (item[0] not in required, item[1].get("description") == IGNORED_DESCRIPTION))


def _describe_type(schema: Json) -> str:
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(_describe_type(choice) for choice in choices if choice.get("type") != "null")
    if "const" in schema:
        return json.dumps(schema["const"])
    if "enum" in schema:
        return " or ".join(map(json.dumps, schema["enum"]))
    if schema.get("items"):
        return f"list of {_describe_type(schema['items'])}"
    return str(schema.get("$ref", schema.get("type", ""))).removeprefix(_SCHEMAS)
