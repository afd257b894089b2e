"""What-if, experiments, export and replay. What needs a model asks one through its handle."""

from engine.core.options.framing import columns_in
from engine.generation.sequence import TokenSequence
from engine.sampling.logprobs import score_token
from engine.text.output import TextStream
from engine.text.tokenizer import Tokenizer
from engine.tuning.batching import single
from engine.tuning.cases.case import EXPECTED, Case
from engine.tuning.cases.reading import CaseSet, UnclearColumnError, listed_cases, read_cases
from engine.tuning.cases.writing import as_chat, as_records
from engine.tuning.experiment.axes import Named, read_axes, read_seeds, read_variant, setting_named, value_name
from engine.tuning.experiment.checks import CHECKS, Check, make_check
from engine.tuning.experiment.design import BUILD_SETTINGS, Axis, Experiment, Variant, request_for
from engine.tuning.experiment.estimate import Pace, estimate_seconds, measure_pace
from engine.tuning.experiment.expected import Expectation, expectation
from engine.tuning.experiment.fidelity import FidelityReport, fidelity_experiment, fidelity_report
from engine.tuning.experiment.ranking import (
    HeldOut,
    Lead,
    Standing,
    baseline,
    confusion,
    held_out,
    is_good,
    ranked,
    standing,
    standings,
)
from engine.tuning.experiment.replies import Caller
from engine.tuning.experiment.results import SCORES, Drift, Place, Result, score, show_score
from engine.tuning.experiment.run import Build, Ending, Entry, Note, Run, Split, Trial
from engine.tuning.experiment.running import Borrow, carry_out, require_runnable
from engine.tuning.experiment.search import split_cases
from engine.tuning.experiment.space import FOR_ANSWERS, FOR_ENDINGS, SEARCHABLE, searched_options
from engine.tuning.experiment.sweep_file import (
    as_document,
    read_document,
    read_optimize,
    read_sweep_file,
    sweep_file_text,
)
from engine.tuning.experiment.tables import as_csv, as_json_lines
from engine.tuning.exports import FORMATS, PROMPT_ALLOWANCE, Export, export
from engine.tuning.guesses import Guesses, guesses_in
from engine.tuning.kept import KeptLogits, Trail
from engine.tuning.repeats import loops, repeated
from engine.tuning.replay import Replay, params_from_json, read_replay, replay_text, scores_from_json, scores_to_json
from engine.tuning.shipping import can_ship, why_no_n_grams
from engine.tuning.speed import PROMPT_TOKENS, REPLY_TOKENS, Speed, measure_speed, suggested, thread_counts
from engine.tuning.split import explain_split
from engine.tuning.stability import StableRange, stable_range
from engine.tuning.whatif import Choice, Prediction, choice_at, predict

__all__ = [
    "BUILD_SETTINGS",
    "CHECKS",
    "EXPECTED",
    "FORMATS",
    "FOR_ANSWERS",
    "FOR_ENDINGS",
    "PROMPT_ALLOWANCE",
    "PROMPT_TOKENS",
    "REPLY_TOKENS",
    "SCORES",
    "SEARCHABLE",
    "Axis",
    "Borrow",
    "Build",
    "Caller",
    "Case",
    "CaseSet",
    "Check",
    "Choice",
    "Drift",
    "Ending",
    "Entry",
    "Expectation",
    "Experiment",
    "Export",
    "FidelityReport",
    "Guesses",
    "HeldOut",
    "KeptLogits",
    "Lead",
    "Named",
    "Note",
    "Pace",
    "Place",
    "Prediction",
    "Replay",
    "Result",
    "Run",
    "Speed",
    "Split",
    "StableRange",
    "Standing",
    "TextStream",
    "TokenSequence",
    "Tokenizer",
    "Trail",
    "Trial",
    "UnclearColumnError",
    "Variant",
    "as_chat",
    "as_csv",
    "as_document",
    "as_json_lines",
    "as_records",
    "baseline",
    "can_ship",
    "carry_out",
    "choice_at",
    "columns_in",
    "confusion",
    "estimate_seconds",
    "expectation",
    "explain_split",
    "export",
    "fidelity_experiment",
    "fidelity_report",
    "guesses_in",
    "held_out",
    "is_good",
    "listed_cases",
    "loops",
    "make_check",
    "measure_pace",
    "measure_speed",
    "params_from_json",
    "predict",
    "ranked",
    "read_axes",
    "read_cases",
    "read_document",
    "read_optimize",
    "read_replay",
    "read_seeds",
    "read_sweep_file",
    "read_variant",
    "repeated",
    "replay_text",
    "request_for",
    "require_runnable",
    "score",
    "score_token",
    "scores_from_json",
    "scores_to_json",
    "searched_options",
    "setting_named",
    "show_score",
    "single",
    "split_cases",
    "stable_range",
    "standing",
    "standings",
    "suggested",
    "sweep_file_text",
    "thread_counts",
    "value_name",
    "why_no_n_grams",
]
