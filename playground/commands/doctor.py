"""Print versions, providers, GPUs and memory for a bug report, and optionally test a model."""

import argparse
from contextlib import suppress

from engine import EngineError
from engine.core.requests.load_options import VENDOR_TITLES
from engine.doctor import download_provider
from playground.background.host import Host
from playground.commands import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_load_flags(parser)
    parser.add_argument("--compare", action="store_true", help="compare the model's output on the GPU and the CPU")
    about = "first have Windows ML download and install this vendor's provider"
    parser.add_argument("--download", type=str.lower, choices=tuple(VENDOR_TITLES), help=about)


def run(arguments: argparse.Namespace) -> None:
    if arguments.download:
        with shared.ProgressLine() as progress:
            download_provider(arguments.download, progress)
    with Host() as host:
        if arguments.model is not None or arguments.compare or arguments.provider:
            with suppress(EngineError):  # The report includes a load error, which is raised afterwards.
                shared.ProgressLine().follow(host.open(shared.read_load_options(arguments)))
        print(host.doctor_report(compare=arguments.compare))
        if host.opening and host.opening.error:
            raise host.opening.error
