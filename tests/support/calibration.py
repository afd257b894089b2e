"""Calibrates tiny checkpoints on random tokens."""

import itertools
import random

import pytest

from engine.calibration import conversion
from engine.calibration.builder import EIGHT_BITS, FOUR_BITS, WITH_ZERO_POINTS
from engine.core.requests.events import ignore_progress

FORMATS = (WITH_ZERO_POINTS, FOUR_BITS, EIGHT_BITS)
TEXTS = [random.Random(seed).choices(range(2, 256), k=100) for seed in range(100, 116)]


def calibrated(source, out, provider="cpu", formats=FORMATS, texts=TEXTS):
    """The matrices take `formats` in turn, since a tiny model has no bytes to spare for any but the plainest."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conversion, "choose_formats", lambda names: dict(zip(names, itertools.cycle(formats))))
        conversion.convert_calibrated(str(source), out, provider, conversion.SampleTexts(texts), ignore_progress)
    return out
