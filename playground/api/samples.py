"""Builds example code that calls this server's API with given settings, and runs as it stands."""

import json
import shlex
from pprint import pformat

from engine import GeneratorParams
from engine.core.notices import Code, Notice
from engine.core.options.params import chosen_values
from engine.shipping.exports import Export
from playground.api.password import PASSWORD_VARIABLE

_KEY = f'os.environ.get("{PASSWORD_VARIABLE}", "none")'
_MESSAGES = ({"role": "user", "content": "Why is the sky blue?"},)
_PASSWORD = Notice(Code.EXPORT_SETUP, f"If the server has a password, put it in the variable {PASSWORD_VARIABLE}.")
_QUOTING = Notice(Code.EXPORT_SETUP, "This command is quoted for sh. On Windows, run it in Git Bash or WSL.")
_PACKAGE = Notice(Code.EXPORT_SETUP, "This program needs the package openai (pip install openai).")


def curl_sample(params: GeneratorParams, url: str) -> Export:
    command = f"""\
curl {shlex.quote(f"{url}/v1/chat/completions")} \\
  -H "Authorization: Bearer ${{{PASSWORD_VARIABLE}:-none}}" -H 'Content-Type: application/json' \\
  -d {shlex.quote(json.dumps(_body(params)))}
"""
    return Export("request.sh", command, (_PASSWORD, _QUOTING))


def powershell_sample(params: GeneratorParams, url: str) -> Export:
    """The JSON is ASCII in a here-string, which every version of PowerShell sends unchanged."""
    address = f"{url}/v1/chat/completions".replace("'", "''")
    script = f"""\
$body = @'
{json.dumps(_body(params))}
'@
$headers = @{{ Authorization = "Bearer $env:{PASSWORD_VARIABLE}" }}
$reply = Invoke-RestMethod '{address}' -Method Post -ContentType application/json -Headers $headers -Body $body
$reply.choices[0].message.content
"""
    return Export("request.ps1", script, (_PASSWORD,))


def python_sample(params: GeneratorParams, url: str) -> Export:
    program = f"""\
import json, os, urllib.request

body = {_as_python(_body(params), 7)}
headers = {{"Content-Type": "application/json", "Authorization": "Bearer " + {_KEY}}}
request = urllib.request.Request({f"{url}/v1/chat/completions"!r}, json.dumps(body).encode(), headers)
print(json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"])
"""
    return Export("request.py", program, (_PASSWORD,))


def client_sample(params: GeneratorParams, url: str, model: str) -> Export:
    program = f"""\
import os
from openai import OpenAI

client = OpenAI(base_url={f"{url}/v1"!r}, api_key={_KEY})
reply = client.chat.completions.create(
    model={model!r},
    messages={list(_MESSAGES)!r},
    extra_body={_as_python(_settings(params), 15)},
)
print(reply.choices[0].message.content)
"""
    return Export("client.py", program, (_PACKAGE, _PASSWORD))


def _body(params: GeneratorParams) -> dict[str, object]:
    return {"messages": _MESSAGES, **_settings(params)}


def _settings(params: GeneratorParams) -> dict[str, object]:
    """Returns request fields that spell out the settings, so that later edits to a preset do not affect the sample."""
    return {"preset": "model-default", **chosen_values(params)}


def _as_python(value: object, indent: int) -> str:
    return pformat(json.loads(json.dumps(value)), width=100, sort_dicts=False).replace("\n", "\n" + " " * indent)
