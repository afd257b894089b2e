"""Measure a model's speed on this computer, and suggest a thread count."""

import argparse
import json
from dataclasses import asdict, replace

from engine.core.parsing.typed_values import byte_size
from engine.core.requests.load_options import PROVIDER_TITLES
from engine.experiments.speed import PROMPT_TOKENS, REPLY_TOKENS, Speed, measure_speed, suggested_threads, thread_counts
from playground.commands import shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_load_flags(parser)
    parser.add_argument("--json", action="store_true", help="print the measurements as one JSON object")


def run(arguments: argparse.Namespace) -> None:
    options, speeds = shared.read_load_options(arguments), list[Speed]()
    for threads in [options.threads] if options.threads else thread_counts()[::-1]:
        # Each thread count gets a new worker process, so that its peak memory is measured separately.
        with shared.open_model(replace(options, threads=threads, fallback=False)) as model:
            speeds.insert(0, measure_speed(model))
            name, provider = model.name, model.provider
        if provider != "cpu":
            break
    best = suggested_threads(speeds)
    if arguments.json:
        runs = list(map(asdict, speeds))
        print(json.dumps({"model": name, "provider": provider, "runs": runs, "suggested_threads": best}))
        return
    rows = [["threads", "prompt tokens/s", "reply tokens/s", "peak memory"]]
    for one in speeds:
        rates = f"{one.prompt_tokens_per_second:,.0f}", f"{one.reply_tokens_per_second:,.1f}"
        rows.append([str(one.threads), *rates, byte_size(one.peak_memory_bytes)])
    print(f"{name} on {PROVIDER_TITLES[provider]}: up to {PROMPT_TOKENS} tokens in and {REPLY_TOKENS} out")
    print(shared.format_table(rows))
    if len(speeds) > 1:
        print(f"Suggested: --threads {best}. In genai_config.json, set intra_op_num_threads under session_options.")
