"""Converts a checkpoint with calibration: one pass over its layers to choose their formats, and one to fit them."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from engine.calibration.builder import EIGHT_BITS, FittingBuilder
from engine.calibration.sensitivity import SensitivityProbe, choose_formats
from engine.calibration.trace import SampleTokens, Trace
from engine.convert.checkpoint import Checkpoint
from engine.convert.config import CheckpointConfig
from engine.convert.conversions import fetch_and_convert
from engine.convert.target import Target
from engine.convert.writer import GraphWriter
from engine.core.requests.events import Progress, Report
from engine.sources.locate import find_model, restarts_if_repo_changed
from engine.sources.source import Calibration

MAX_TOKENS, MAX_TOKENS_OF_A_TEXT = 12_288, 2048
# The first pass tries its rounding on the beginnings of a few texts, and fits it to some of the others.
_PROBE_TEXTS, _PROBE_TOKENS_EACH, _FIRST_PASS_TOKENS = 6, 80, 3072


class SampleTexts(NamedTuple):
    """The token ids of each text. `cases` of them are prompts from `source` with replies, and the rest is general."""

    ids: Sequence[Sequence[int]]
    source: str = ""
    cases: int = 0


@restarts_if_repo_changed
def convert_calibrated(source: str, out: Path, provider: str, texts: SampleTexts, report: Report) -> None:
    def report_unless_reading(progress: Progress) -> None:
        if progress.phase != "converting":
            report(progress)

    found, write = find_model(source, provider, report, only_safetensors=True), partial(_write_decoder, texts, report)
    fetch_and_convert(found, out, Target("int4", provider), report_unless_reading, write)


def _write_decoder(
    texts: SampleTexts, report: Report, graph: GraphWriter, weights: Checkpoint, config: CheckpointConfig
) -> Mapping[str, Any]:
    def step(detail: str) -> Report:
        return lambda progress: report(replace(progress, detail=detail))

    probes = SampleTokens(texts.ids, _PROBE_TEXTS * _PROBE_TOKENS_EACH, _PROBE_TOKENS_EACH)
    few = SampleTokens(texts.ids[len(probes.texts) :] or texts.ids, _FIRST_PASS_TOKENS, MAX_TOKENS_OF_A_TEXT)
    with tempfile.TemporaryDirectory(dir=graph.folder) as scratch, Path(scratch, "trial.data").open("wb") as data:
        measuring = step("2 of 3, measuring each matrix's sensitivity")
        probe = SensitivityProbe(GraphWriter(data, graph.target), weights, config, few, probes, measuring)
        probe.build("embeddings")
    formats = choose_formats(probe.sensitivities)
    del probe
    tokens = SampleTokens(texts.ids, MAX_TOKENS, MAX_TOKENS_OF_A_TEXT)
    fitting = step("3 of 3, fitting the weights")
    builder = FittingBuilder(graph, weights, config, Trace(graph, tokens, 2), formats, fitting)
    builder.build(builder.embed())
    eight_bit = tuple(f"{name.role} of layer {name.layer}" for name, form in formats.items() if form == EIGHT_BITS)
    record = Calibration(source=texts.source, cases=texts.cases, tokens=len(tokens.ids), eight_bit=eight_bit)
    return {"calibration": record.model_dump()}
