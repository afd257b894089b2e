"""Convert a safetensors model to an onnxruntime-genai folder."""

import argparse

from engine.core.requests.load_options import PRECISIONS
from engine.core.storage import user_path
from engine.loading import convert_to
from playground.commands import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a folder or Hub id with safetensors weights")
    parser.add_argument("out", metavar="OUT", help="the folder to write, which must be new or empty")
    about = "the precision of the converted weights; default: %(default)s"
    parser.add_argument("--precision", type=str.lower, choices=PRECISIONS, default="int8", help=about)
    shared.add_provider_flag(parser, default="cpu")


def run(arguments: argparse.Namespace) -> None:
    out, progress = user_path(arguments.out).resolve(), shared.ProgressLine()
    try:
        convert_to(arguments.source, out, arguments.precision, arguments.provider.replace("auto", "cpu"), progress)
    finally:
        progress.clear()
    print(out)
