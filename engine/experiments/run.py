"""An experiment with all that has come of it. One thread adds to it, while others read."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from engine.core.requests.reply import Reply
from engine.experiments.design import Experiment, Variant
from engine.experiments.results import ReplyKey, Result
from engine.handle import ModelHandle


@dataclass(frozen=True)
class Note:
    """One about a `variant` says why it has no replies."""

    text: str
    variant: str = ""


@dataclass(frozen=True)
class Build:
    """What a variant really ran on. `precision` is empty for ready ONNX files. Only a precision report has figures."""

    variant: str
    model: str
    precision: str
    provider: str
    tokenizer_file: str
    fingerprint: str = ""
    file_bytes: int = 0
    tokens_per_second: float = 0.0
    peak_memory_bytes: int = 0

    @classmethod
    def of(cls, variant: str, model: ModelHandle) -> "Build":
        precision = model.options.precision if model.folder.is_converted else ""
        return cls(
            variant, model.name, precision, model.provider, str(model.folder.tokenizer_file), model.origin.fingerprint
        )

    def is_like(self, model: ModelHandle) -> bool:
        return (self.fingerprint, self.provider) == (model.origin.fingerprint, model.provider)


@dataclass(frozen=True)
class Trial:
    """Number 0 has the starting settings. One that `is_pruned` was stopped before it had seen all cases."""

    number: int
    variant: Variant
    score: float
    is_pruned: bool


@dataclass(frozen=True)
class Split:
    """A search's cases, by index: those that it is scored on, takes its examples from, and never sees."""

    scored: tuple[int, ...]
    examples: tuple[int, ...]
    held_out: tuple[int, ...]


@dataclass(frozen=True)
class Ending:
    """It ran to its end. A search has a `winner`, which is the number of a trial."""

    winner: int | None = None


Entry = Result | Note | Build | Trial | Split | Ending


class Run:
    """`on_entry` hears of all that is added, so that it can be saved. `growing` has the replies being written."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.results: dict[ReplyKey, Result] = {}
        self.notes: list[Note] = []
        self.builds: dict[str, Build] = {}
        self.trials: list[Trial] = []
        self.split: Split | None = None
        self.ending: Ending | None = None
        self.growing: dict[ReplyKey, Reply] = {}
        self.version = 0
        self.on_entry: Callable[[Entry], object] = lambda entry: None

    @property
    def variants(self) -> tuple[Variant, ...]:
        return self.experiment.variants or tuple(trial.variant for trial in self.trials)

    @property
    def scored_cases(self) -> tuple[int, ...] | None:
        """None for all."""
        return self.split.scored if self.split else None

    @property
    def winner(self) -> Variant | None:
        return self.trials[self.ending.winner].variant if self.ending and self.ending.winner is not None else None

    @property
    def seconds(self) -> float:
        return sum(result.seconds for result in list(self.results.values()))

    def add(self, entry: Entry) -> None:
        match entry:
            case Result():
                self.results[entry.place] = entry
            case Note() if entry not in self.notes:
                self.notes.append(entry)
            case Build():
                self.builds[entry.variant] = entry
                self.notes = [note for note in self.notes if note.variant != entry.variant]
            case Trial():
                self.trials = [*self.trials[: entry.number], entry, *self.trials[entry.number + 1 :]]
            case Split():
                self.split = entry
            case Ending():
                self.ending = entry
            case _:
                return
        self.version += 1
        self.on_entry(entry)

    def note(self, *texts: str) -> None:
        for text in texts:
            self.add(Note(text))

    def build_of(self, variant: Variant) -> Build | None:
        """A search's trials all run on that of its start."""
        return self.builds.get((self.trials[0].variant if self.trials else variant).key)

    def results_of(self, variant: Variant, cases: Collection[int] | None = None) -> list[Result]:
        """In the order of the cases, and then of the seeds."""
        numbers = range(len(self.experiment.cases)) if cases is None else cases
        places = (ReplyKey(variant.key, case, seed) for case in numbers for seed in self.experiment.seeds)
        return [self.results[place] for place in places if place in self.results]

    def in_order(self) -> list[Result]:
        order = {variant.key: index for index, variant in enumerate(self.variants)}
        seeds = {seed: index for index, seed in enumerate(self.experiment.seeds)}
        known = (result for result in list(self.results.values()) if result.place.variant in order)
        return sorted(known, key=lambda one: (one.place.case, seeds[one.place.seed], order[one.place.variant]))
