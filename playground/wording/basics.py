"""Formats progress, finish reasons, counts, probabilities and durations for the page and the terminal."""

import math
import time

from engine import Finished, Progress
from engine.core.parsing.typed_values import byte_size
from engine.core.requests.events import FinishReason


def describe_progress(progress: Progress) -> str:
    done, total = progress.done, progress.total
    left = f", about {duration(progress.seconds_left)} left" if progress.seconds_left >= 1 else ""
    match progress.phase:
        case "finding":
            return "Finding the model"
        case "downloading":
            return f"Downloading: {byte_size(done)} of {byte_size(total)}"
        case "retrying":
            seconds = progress.since + progress.seconds_left - time.time()
            place = f" at {byte_size(done)} of {byte_size(total)}" if total else ""
            return f"{progress.detail}{place}. Trying again" + (f" in {duration(seconds)}" if seconds > 0 else "")
        case "verifying":
            return f"Checking the download of {progress.detail}"
        case "blocked":
            return f"Waiting for another app or task, which is {progress.detail}"
        case "converting":
            return f"Converting to ONNX: {done / max(total, 1):.0%}"
        case "calibrating":
            return f"Calibrating, step {progress.detail}: {done / total:.0%}{left and left + ' in this step'}"
        case "loading":
            return "Loading the model"
        case "compiling":
            return f"Compiling for the device, which can take minutes: {time.time() - progress.since:.0f} s so far"
        case "checking":
            return "Checking that the provider gives correct results"
        case "waiting":
            why = f"{count(total, 'request')} ahead" if total else progress.detail
            return f"Waiting for the model: {why}" if why else "Waiting for the model"
        case "looking":
            return f"Looking at {progress.detail}" + (f": part {done + 1} of {total}" if total > 1 else "")
        case "sweeping":
            return f"{done:,} of {total:,} replies{left}"
        case "searching":
            trials = f"{done:,} of {total:,} trials" if total else count(done, "trial")
            return f"Searching: {trials}, {progress.replies:,} replies"
        case "testing":
            return f"Testing on the held-out cases ({progress.detail}): {done:,} of {total:,}"
        case "timing":
            return "Timing single replies"
        case "training":
            return (
                f"Training: step {done:,} of {total:,}, {progress.detail}{left}" if total else "Starting the training"
            )
        case "judging":
            return f"Judging: {done:,} of {count(total, 'pair')}"
        case "installing":
            return f"Installing {progress.detail}"
        case "copying":
            return f"Copying the model: {byte_size(done)} of {byte_size(total)}"
        case "rerunning":
            return f"Running the cases in {progress.detail}: {done:,} of {total:,}"
        case "rescoring":
            return f"Recomputing the probabilities: {done:,} of {total:,} tokens"
        case "reading":
            return f"Reading the prompt: {done:,} of {total:,} tokens"
    return progress.detail or progress.phase.capitalize()


def describe_paused_download(progress: Progress) -> str:
    place = f"{byte_size(progress.done)} of {byte_size(progress.total)}"
    return f"The download of {progress.repo} is paused at {place}. It resumes when you open the model again."


def describe_ending(reason: FinishReason) -> str:
    return {
        "eos": "ended naturally",
        "stop": "ended at a stop string",
        "length": "cut at max_new_tokens",
        "context": "cut at the context limit",
        "cancelled": "stopped",
    }[reason]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "≈0%"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 0.9995 else f"{share:.0%}"


def odds(logprob: float) -> str:
    """Formats a log-probability as a percentage or, below 0.1%, as odds such as "1 in 25,000"."""
    if logprob >= math.log(0.001):
        return percent(math.exp(logprob))
    digits = -logprob / math.log(10)
    return f"1 in {float(f'{10**digits:.2g}'):,.0f}" if digits < 9 else f"1 in 10^{digits:.0f}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, seconds):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def shorten(text: str, length: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else f"{line[: length - 1]}…"


def describe_probability(finished: Finished) -> str:
    """Says how sure the model is of its label."""
    return f"probability {as_probability(finished.probability or 0)}" + (", doubtful" if finished.is_doubtful else "")


def as_probability(value: float) -> str:
    """Rounds down, so that a probability below a threshold is never shown as that threshold, nor as certain."""
    return f"{math.floor(100 * value + 1e-9)}%"
