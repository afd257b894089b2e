"""Describes a bundle, and what `verify` found."""

import json
import time
from collections.abc import Sequence
from typing import Any

from engine.core.environments import ToolEnvironment
from engine.core.parsing.typed_values import byte_size, listed
from engine.experiments.bundling import VerifiedBundle
from engine.shipping.bundle_format import RecordedCase, ScoringRecord, VerificationRecord
from engine.shipping.verify import Rerun
from playground.wording.basics import count

MOST_SHOWN = 20  # Of the differences.


def describe_bundle(cases: Sequence[RecordedCase], scoring: ScoringRecord) -> str:
    if not cases:
        return "The bundle has no cases to verify it by."
    counted = [case for case in cases if case.counts]
    score = _score(sum(bool(case.passed) for case in counted), len(counted), scoring)
    about_score = f"In the playground it scored {score}." if counted else "None is scored."
    return f"The bundle has {count(len(cases), 'case')}. {about_score} {scoring.finding}".rstrip()


def describe_download(environment: ToolEnvironment) -> str:
    packages = listed([one.replace("==", " ") for one in environment.requirements if one != "psutil"])
    size = "about 2 GB" if "cuda" in environment.requirements[0] else "about 100 MB"
    return f"The first check downloads {packages} with pip, {size} in all, into an environment of their own."


def describe_sameness(verified: VerifiedBundle) -> str:
    found = verified.found
    if found.manifest.is_sampled:
        ran = sum(not one.error for one in found.reruns)
        return (
            f"{ran:,} of {len(found.reruns):,} ran in {found.package}. The replies are sampled with its own random "
            f"numbers, so they need not be the same, and {found.same:,} were."
        )
    may_round_otherwise = found.manifest.provider != "cpu" and found.same < len(found.reruns)
    caveat = " A GPU's rounding can tip a close choice, so its replies may differ." if may_round_otherwise else ""
    return f"{found.same:,} of {len(found.reruns):,} the same in {found.package}.{caveat}"


def figures(verified: VerifiedBundle) -> list[tuple[str, str]]:
    """Returns the names and values of what was measured in onnxruntime-genai."""
    found, total, rows = verified.found, len(verified.verdicts), []
    if total:
        passed, recorded = sum(verified.verdicts), verified.recorded_passes
        was = "" if recorded == passed else f", against {recorded:,} in the playground"
        rows.append(("Score", _score(passed, total, found.manifest.scoring) + was))
    if (wait := found.first_token_seconds) is not None:
        rows.append(("Wait for the first token", f"{wait:.2f} s (median)"))
    if speed := found.tokens_per_second:
        rows.append(("Speed", f"{speed:.1f} tokens/s"))
    return [*rows, ("Peak memory", byte_size(found.peak_memory_bytes)), ("Loading", f"{found.load_seconds:.1f} s")]


def both_replies(rerun: Rerun) -> dict[str, str]:
    """Returns a case's `recorded` reply, and the one from `genai`."""
    ours, theirs = _with_calls(rerun.case.reply, rerun.case.calls), _with_calls(rerun.text, rerun.calls)
    if rerun.error:
        theirs = f"(an error: {rerun.error})"
    return {"recorded": ours, "genai": "(the same answer, by other tokens)" if ours == theirs else theirs}


def as_record(verified: VerifiedBundle, processor: str) -> VerificationRecord:
    differences = verified.unexpected_differences
    rows = [{"case": at, "question": one.case.question, **both_replies(one)} for at, one in differences[:MOST_SHOWN]]
    return VerificationRecord(
        time=time.time(),
        processor=processor,
        summary=describe_sameness(verified),
        figures=dict(figures(verified)),
        differences=rows,
        difference_count=len(differences),
    )


def _with_calls(text: str, calls: Sequence[dict[str, Any]]) -> str:
    return "\n".join(filter(None, [text, *(json.dumps(call, ensure_ascii=False) for call in calls)]))


def _score(passed: int, total: int, scoring: ScoringRecord) -> str:
    cases = "held-out cases" if scoring.is_held_out else "cases"
    return f"{passed / max(total, 1):.0%} ({passed:,} of {total:,} {cases})"
