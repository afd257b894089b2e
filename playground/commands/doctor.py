"""Report versions, providers, adapters and memory, and try a model on them."""

import argparse
from contextlib import suppress

from engine import EngineError
from engine.sources.catalogue import DEFAULT_MODEL
from engine.worker.client import WorkerClient
from playground.commands import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model_flag(parser)
    shared.add_load_flags(parser)
    parser.add_argument("--compare", action="store_true", help="compare the GPU's numbers with the CPU's")


def run(arguments: argparse.Namespace) -> None:
    from engine.doctor import doctor_report

    with WorkerClient() as client:
        if arguments.model is not None or arguments.compare or arguments.provider:
            with suppress(EngineError):  # The report comes first, and includes it.
                shared.ProgressLine().follow(client.open(shared.read_load_options(arguments, DEFAULT_MODEL)))
        print(doctor_report(client, compare=arguments.compare))
        if client.opening and client.opening.error:
            raise client.opening.error
