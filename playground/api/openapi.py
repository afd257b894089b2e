"""The API's description, for programs and as a page that loads nothing from outside."""

import json
from pathlib import Path

from jinja2 import Environment, FileSystemLoader
from pydantic.json_schema import models_json_schema

from engine.core.options.table import OPTIONS
from playground.api.answer import Json
from playground.api.bodies import LABEL, Body, ChatBody, CompletionBody, ResponseBody, TokenizeBody
from playground.api.fields import OUR_NAMES

ROUTES: tuple[tuple[str, str, type[Body] | None, str], ...] = (
    ("post", "/v1/chat/completions", ChatBody, "A reply to a chat, with its thought and its tool calls."),
    ("post", "/v1/responses", ResponseBody, "The same as one of OpenAI's Responses. Nothing is stored."),
    ("post", "/v1/completions", CompletionBody, "Continues a text as it stands, or scores it."),
    ("post", "/tokenize", TokenizeBody, "The token ids of a text or of a chat."),
    ("get", "/v1/models", None, "The loaded model, and then the presets, each of which can be sent as the model."),
    ("get", "/health", None, "200 once a model is loaded, and 503 until then."),
)
_TYPES = {bool: "boolean", int: "integer", float: "number"}
_SCHEMAS = "#/components/schemas/"


def description() -> Json:
    bodies = [body for _, _, body, _ in ROUTES if body]
    schemas = models_json_schema([(body, "validation") for body in bodies], ref_template=_SCHEMAS + "{model}")[1][
        "$defs"
    ]
    schemas["Options"] = {"type": "object", "title": "Options", "properties": _options()}
    paths: Json = {}
    for method, path, body, summary in ROUTES:
        answers = {"200": {"description": "OpenAI's form."}, "default": {"description": "An error, in OpenAI's form."}}
        paths[path] = {method: {"summary": summary, "responses": answers}}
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
    environment.filters |= {"type_words": _type_words, "labels_last": _labels_last}
    return environment.get_template("docs.html").render(routes=ROUTES, schemas=description()["components"]["schemas"])


def _options() -> Json:
    def field(name: str, words: str) -> Json:
        kind = _TYPES.get(type(OPTIONS[name].default))
        return {"description": words} | ({"type": kind} if kind else {})

    own = {name: field(name, option.help) for name, option in OPTIONS.items()}
    return own | {other: field(name, f"Another name for {name}.") for other, name in OUR_NAMES.items()}


def _labels_last(schema: Json) -> list[tuple[str, Json]]:
    required = schema.get("required", ())
    return sorted(
        schema["properties"].items(), key=lambda item: (item[0] not in required, item[1].get("description") == LABEL)
    )


def _type_words(schema: Json) -> str:
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(_type_words(choice) for choice in choices if choice.get("type") != "null")
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return " or ".join(map(json.dumps, values))
    if schema.get("items"):
        return f"list of {_type_words(schema['items'])}"
    return str(schema.get("$ref", schema.get("type", ""))).removeprefix(_SCHEMAS)
