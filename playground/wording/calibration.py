"""Describes a calibration, in the same words on the page and in the terminal."""

from typing import TYPE_CHECKING

from engine.core.parsing.typed_values import byte_size
from engine.sources.source import Calibration
from playground.wording.basics import count, duration

if TYPE_CHECKING:
    from engine.calibration.plan import CalibrationPlan


def describe_calibration_plan(plan: "CalibrationPlan") -> str:
    missing = plan.base.missing_bytes
    download = f" It first downloads the checkpoint, {byte_size(missing)}." if missing else ""
    cost = f"about {duration(plan.seconds)} and {byte_size(plan.memory_bytes)} of memory"
    return f"Calibrating {plan.name} takes {cost}.{download}"


def describe_calibration(record: Calibration) -> str:
    own = f"{count(record.cases, 'case')} of {record.source} and " if record.cases else ""
    return f"Calibrated on {own}general text, {count(record.tokens, 'token')} in all."
