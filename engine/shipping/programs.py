"""Small programs that give one reply with onnxruntime-genai, from the prompt text that was tuned here."""

import json
import re

from engine.core.chat.messages import Message
from engine.core.errors import InputError
from engine.core.options.framing import columns_in
from engine.core.options.grammar import enforceable
from engine.core.options.params import GeneratorParams
from engine.core.requests.request import Request
from engine.shipping.genai import Shipment, constraint_after_start
from engine.sources.description import ModelFolder
from engine.text.framing import framed
from engine.text.prompt import PromptBuilder

_QUESTION = "Why is the sky blue?"
_SLOT = "TEXT-{}-GOES-HERE"


def python_program(shipment: Shipment, params: GeneratorParams, folder: ModelFolder, prompts: PromptBuilder) -> str:
    frame, (start, start_ids) = _frame(params, prompts), _start(params, prompts)
    text = " + ".join(ascii(part) if isinstance(part, str) else _variable(part) for part in frame)
    columns = "".join(
        f"{_variable(number)} = sys.argv[{number + 1}]  # The column {name!a}\n"
        for number, name in enumerate(columns_in(params.prompt_template), 1)
    )
    begun = f"prompt = [*prompt, *{start_ids}]  # The reply's start\n" * bool(start)
    stops = f"stops = {list(params.stop)!a}\n" * bool(params.stop)
    stopping = (
        "    if any(stop in tokenizer.decode(generator.get_sequence(0)[len(prompt) :]) for stop in stops):\n"
        "        break\n"
    ) * _stops_early(params)
    cutting = "    reply = min((reply.split(stop)[0] for stop in stops), key=len)\n" * bool(params.stop)
    search = "".join(f"    {name}={value!r},\n" for name, value in shipment.search.items())
    guidance = "".join(f"params.set_guidance({kind!r}, {text!a})\n" for kind, text in _constraints(params))
    is_plug_in = shipment.packages.is_plug_in
    plug_in = "import onnxruntime_ep_webgpu as webgpu\n" * is_plug_in
    register = "og.register_execution_provider_library(webgpu.get_ep_name(), webgpu.get_library_path())\n" * is_plug_in
    provider = "config.clear_providers()\n" * shipment.changes_provider
    provider += f"config.append_provider({shipment.provider!r})\n" * _appends_provider(shipment)
    provider += f"config.overlay({json.dumps(shipment.overlay)!r})\n" * bool(shipment.overlay)
    return f"""\
# pip install {shipment.packages.pip}
import sys

{plug_in}import onnxruntime_genai as og

question = sys.argv[1] if len(sys.argv) > 1 else {_QUESTION!r}
{columns}{stops}{register}config = og.Config({str(folder.path)!a})
{provider}model = og.Model(config)
tokenizer = og.Tokenizer(model)
prompt = tokenizer.encode({text})
{begun}
params = og.GeneratorParams(model)
params.set_search_options(
    max_length=min(len(prompt) + {params.max_new_tokens}, {shipment.length_limit}),
{search})
{guidance}generator = og.Generator(model, params)
generator.append_tokens(prompt)
while not generator.is_done():
    generator.generate_next_token()
{stopping}for row in range({params.num_return_sequences}):
    reply = tokenizer.decode(generator.get_sequence(row)[len(prompt){f" - {len(start_ids)}" * bool(start)} :])
{cutting}    print(reply)
"""


def csharp_program(shipment: Shipment, params: GeneratorParams, folder: ModelFolder, prompts: PromptBuilder) -> str:
    # JSON's literals are C#'s too.
    frame, (start, start_ids) = _frame(params, prompts), _start(params, prompts)
    path, stops = json.dumps(str(folder.path)), ", ".join(map(json.dumps, params.stop))
    text = " + ".join(json.dumps(part) if isinstance(part, str) else _variable(part) for part in frame)
    columns = "".join(
        f"var {_variable(number)} = args[{number}];  // The column {json.dumps(name)}\n"
        for number, name in enumerate(columns_in(params.prompt_template), 1)
    )
    columns += f"var stops = new[] {{ {stops} }};\n" * bool(stops)
    begun = f"generator.AppendTokens(new[] {{ {str(start_ids)[1:-1]} }});  // The reply's start\n" * bool(start)
    going_on = " && !stops.Any(tokenizer.Decode(generator.GetSequence(0)[promptLength..]).Contains)"
    cutting = ".Split(stops, StringSplitOptions.None)[0]" * bool(stops)
    length = len(start_ids) + params.max_new_tokens
    linq = "using System.Linq;\n" * _stops_early(params)
    calls = [("SetSearchOption", pair) for pair in shipment.search.items()]
    calls += [("SetGuidance", pair) for pair in _constraints(params)]
    settings = "".join(f"options.{call}({json.dumps(list(pair))[1:-1]});\n" for call, pair in calls)
    provider = "config.ClearProviders();\n" * shipment.changes_provider
    provider += f"config.AppendProvider({json.dumps(shipment.provider)});\n" * _appends_provider(shipment)
    provider += f"config.Overlay({json.dumps(json.dumps(shipment.overlay))});\n" * bool(shipment.overlay)
    return f"""\
// dotnet add package {shipment.packages.nuget}
using System;
{linq}using Microsoft.ML.OnnxRuntimeGenAI;

var question = args.Length > 0 ? args[0] : {json.dumps(_QUESTION)};
{columns}using var runtime = new OgaHandle();
using var config = new Config({path});
{provider}using var model = new Model(config);
using var tokenizer = new Tokenizer(model);
using var prompt = tokenizer.Encode({text});
var promptLength = prompt[0].Length;

using var options = new GeneratorParams(model);
options.SetSearchOption("max_length", Math.Min(promptLength + {length}L, {shipment.length_limit}));
{settings}using var generator = new Generator(model, options);
generator.AppendTokenSequences(prompt);
{begun}while (!generator.IsDone(){going_on * _stops_early(params)})
    generator.GenerateNextToken();
for (ulong row = 0; row < {params.num_return_sequences}; row++)
    Console.WriteLine(tokenizer.Decode(generator.GetSequence(row)[promptLength..]){cutting});
"""


def _appends_provider(shipment: Shipment) -> bool:
    """The CPU is what is left when none is named."""
    return shipment.changes_provider and shipment.provider != "cpu"


def _frame(params: GeneratorParams, prompts: PromptBuilder) -> list[str | int]:
    """The templated prompt: texts, between which stand 0 for the user's message and each column's number."""
    columns = columns_in(params.prompt_template)
    message = framed(
        Message.of("user", _SLOT.format(0)), params.prompt_template, lambda name: _SLOT.format(columns.index(name) + 1)
    )
    request = Request(params=params, messages=(message,), is_framed=True)
    parts = re.split(_SLOT.format(r"(\d+)"), prompts.build(request, params.replace(max_length=0), 0).text)
    if not parts[1:]:
        raise InputError("The chat template does not pass the user's message on as it is. Set another chat_template.")
    return [int(part) if index % 2 else part for index, part in enumerate(parts) if part]


def _variable(number: int) -> str:
    return f"column{number}" if number else "question"


def _start(params: GeneratorParams, prompts: PromptBuilder) -> tuple[str, list[int]]:
    """With its ids, since encoding it with the prompt could cut it otherwise."""
    start = "" if constraint_after_start(params) is None else params.reply_start
    return start, prompts.tokenizer.encode_text(start)


def _stops_early(params: GeneratorParams) -> bool:
    """Beams are cut only when the search has ended."""
    return bool(params.stop) and params.num_beams == 1


def _constraints(params: GeneratorParams) -> list[tuple[str, str]]:
    if params.json_schema:
        return [("json_schema", enforceable(params.json_schema).schema)]
    return [("regex", constraint_after_start(params) or params.regex)] if params.regex else []
