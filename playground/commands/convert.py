"""Convert a safetensors model to an onnxruntime-genai folder."""

import argparse

from engine.convert.target import PRECISIONS, Target
from engine.core.storage import user_path
from playground.commands import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a folder or Hub id with safetensors weights")
    parser.add_argument("out", metavar="OUT", help="a folder that is new or empty")
    parser.add_argument("--precision", type=str.lower, choices=PRECISIONS, default="int8", help="default: %(default)s")
    shared.add_provider_flag(parser, default="cpu")


def run(arguments: argparse.Namespace) -> None:
    from engine.convert.folder import require_vacant
    from engine.sources.locate import fetch_and_convert, find_model

    target = Target(arguments.precision, "cpu" if arguments.provider == "auto" else arguments.provider)
    out = user_path(arguments.out).resolve()
    require_vacant(out)
    line = shared.ProgressLine()
    try:
        fetch_and_convert(find_model(arguments.source, target.provider, only_safetensors=True), out, target, line)
    finally:
        line.clear()
    print(out)
