"""Show each option's value, and whether it comes from the defaults, the model, the preset or --set."""

import argparse
import json

from engine.core.options.params import option_notices
from engine.sources.locate import find_model, params_with_model_defaults
from playground.commands import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model_flag(parser)
    shared.add_params_flags(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> None:
    params = shared.read_params(arguments)
    if arguments.model is not None:
        with shared.ProgressLine() as progress:
            params, notices = params_with_model_defaults(find_model(arguments.model, "cpu", progress), params, progress)
        shared.print_notes(notices)
    shared.print_notes(option_notices(params))
    if arguments.json:
        table = {name: {"value": value, "origin": params.origin(name)} for name, value in params.values.items()}
        print(json.dumps(table, indent=2))
        return
    for name, value in params.values.items():
        shown = json.dumps(value, ensure_ascii=False)
        print(f"{name:22}{shown:11} {params.origin(name):10}{params.why_inert(name) or ''}".rstrip())
