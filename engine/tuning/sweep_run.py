"""Runs a sweep through the model's queue, a batch at a time, so that others get their turns."""

import time
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from engine.core.errors import InputError
from engine.core.events import Finished, Notice, Progress
from engine.core.params import GeneratorParams
from engine.core.recording import Recording, TokenScore
from engine.core.request import Message, Request
from engine.tuning.batches import batches
from engine.tuning.sweep import Cell, Sweep
from engine.tuning.sweep_results import Result
from engine.worker.client import WorkerClient
from engine.worker.job import Job

# What each further row adds to a step, measured on the CPU.
_COST_OF_A_ROW = 0.3
_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Pace:
    """Seconds for each token."""

    reading: float
    writing: float
    batches: bool


def measure_pace(client: WorkerClient) -> Pace:
    params = GeneratorParams("precise", max_new_tokens=8, min_length=2**30, num_beams=1, num_return_sequences=1)
    request = Request((params,), (Message("user", f"{time.time()} Count the days of the week."),), check_memory=False)
    results = [event for event in client.submit(request) if isinstance(event, Finished)]
    if not results or not results[0].tokens_per_second:
        raise InputError("The model's speed could not be measured. Try again.")
    [result] = results
    read = max(1, result.prompt_tokens - result.cached_tokens)
    return Pace(result.first_token_seconds / read, 1 / result.tokens_per_second, result.provider != "dml")


def estimate_seconds(sweep: Sweep, pace: Pace) -> float:
    """If every reply runs to max_new_tokens."""
    rows, writing = [sweep.params(cell) for cell in sweep.cells] * len(sweep.seeds), 0.0
    for batch in batches(rows):
        width = sum(rows[index].num_beams for index in batch)
        step = 1 + (width - 1) * (_COST_OF_A_ROW if pace.batches else 1)
        writing += step * pace.writing * max(rows[index].max_new_tokens for index in batch)
    return sum(writing + len(prompt) / _CHARACTERS_PER_TOKEN * pace.reading for prompt in sweep.prompts)


class SweepRun:
    """`run` blocks, while other threads read `results` and `progress` or call `cancel`."""

    def __init__(self, client: WorkerClient, sweep: Sweep, check_memory: bool = True) -> None:
        self.sweep, self.results, self.notes = sweep, list[Result](), sweep.warnings()
        self.waiting: Progress | None = None
        self._client, self._model, self._check_memory = client, client.model, check_memory
        self._job: Job | None = None
        self._is_cancelled = False
        self._began, self._in_hand = time.monotonic(), 0.0

    @property
    def progress(self) -> Progress:
        done, total = len(self.results) + self._in_hand, self.sweep.size
        left = (time.monotonic() - self._began) * (total - done) / done if done > total / 50 else 0
        return self.waiting or Progress(phase="sweeping", done=int(done), total=total, detail=str(round(left)))

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._job:
            self._client.cancel(self._job)

    def run(self) -> None:
        # Seed by seed, since cells with one seed share their beginnings.
        places = [(cell, seed) for seed in self.sweep.seeds for cell in self.sweep.cells]
        rows = [self.sweep.params(cell).replace(random_seed=seed) for cell, seed in places]
        for prompt in range(len(self.sweep.prompts)):
            for batch in batches(rows):
                if self._is_cancelled:
                    return
                self._require_same_model()
                try:
                    self._run_batch(prompt, [rows[index] for index in batch], [places[index][0] for index in batch])
                except InputError as error:
                    if (note := f"Prompt {prompt + 1} is left out: {error}") not in self.notes:
                        self.notes.append(note)

    def _require_same_model(self) -> None:
        now, then = self._client.model, self._model
        if not now or not then or now.origin.fingerprint != then.origin.fingerprint:
            raise InputError("The sweep ended because its model is no longer loaded. Open it, and run the sweep again.")

    def _run_batch(self, prompt: int, rows: list[GeneratorParams], cells: list[Cell]) -> None:
        messages, check = (Message("user", self.sweep.prompts[prompt]),), self.sweep.check
        request = Request(tuple(rows), messages, recording=Recording(), check_memory=self._check_memory)
        logprobs: dict[int, dict[int, float]] = defaultdict(dict)
        job = self._job = self._client.submit(request, owner=self)
        try:
            if self._is_cancelled:
                self._client.cancel(job)
            for event in job:
                self.waiting = event if isinstance(event, Progress) and event.phase != "reading" else None
                if isinstance(event, TokenScore):
                    logprobs[event.row][event.position] = event.logprob
                elif isinstance(event, Notice):
                    self.notes.append(event.text)
                elif isinstance(event, Finished) and event.finish_reason != "cancelled":
                    mean, passed = fmean(logprobs.pop(event.row).values()), check(event.text) if check else None
                    ending = event.text, event.token_ids, event.finish_reason
                    self.results.append(Result(cells[event.row], prompt, event.seed, *ending, mean, passed))
                self._in_hand = sum(len(drawn) / rows[row].max_new_tokens for row, drawn in logprobs.items())
        finally:
            self._in_hand = 0
            self._client.cancel(job)
