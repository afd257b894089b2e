"""Brings slots to their goals: a chunk, a picture's crop or a guess for one of them, or a single step for many."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from engine.core.requests.events import Progress
from engine.core.requests.internal_events import AnyEvent
from engine.core.tokens import Logits
from engine.generation.image_features import ImageFeatureCache, ImageFeatures
from engine.generation.slots import VERIFIED, Slot, Slots, TargetPrefix
from engine.generation.strategies import Scoring
from engine.generation.validated import ValidatedRequest
from engine.runtime.plan import CHUNK_SIZE
from engine.runtime.probes import mixes_rows, probe_ids
from engine.sampling.drafter import LONGEST_GUESS
from engine.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from engine.runtime.runner import Runner

# While others are writing, they wait for a chunk between two of their tokens.
_SHARED_CHUNK = 64
# A long run of single steps reports this often, or the watchdog would take it for a hang.
_QUIET_STEPS = 32


@dataclass(eq=False)
class PrefillTask:
    """One slot on its way to a goal, for all the sequences that have that goal. `logits` are there at the end.

    Of the slot's tokens, `reused` were not run for it. `scoring` wants the logits of every step. `ahead` has each
    guessed token with the logits after it.
    """

    goal: TargetPrefix
    order: ValidatedRequest
    scoring: Scoring | None = None
    slot: Slot | None = None
    reused: int = 0
    logits: Logits | None = None
    ahead: list[tuple[int, Logits]] = field(default_factory=list)
    pictures: list[ImageFeatures] = field(default_factory=list)
    last_turn: int = -1

    @property
    def reply_from(self) -> int:
        """From here on it is single steps that a batch can take."""
        return len(self.goal.keys) if self.scoring else max(self.goal.chunked, len(self.order.prompt.ids))

    @property
    def is_decoding(self) -> bool:
        return self.slot is not None and self.slot.length >= self.reply_from

    @property
    def is_verifying(self) -> bool:
        """Whether its next step is one of several tokens, which no batch can take."""
        return self.slot is not None and bool(self.goal.keys[self.slot.length] >= VERIFIED)


class Stepper:
    def __init__(self, runner: Runner, tokenizer: Tokenizer) -> None:
        self._runner, self._abilities, self._tokenizer = runner, runner.abilities, tokenizer
        has_quick_turns = runner.abilities.fixed_tokens and runner.plan.options.quick_turns
        self.slots = Slots(runner.cache, runner.abilities, runner.pace.prefers_steps if has_quick_turns else None)
        self._features = ImageFeatureCache(runner.plan.folder.vision_family())
        self._holds_scratch = False

    def place(self, fill: PrefillTask) -> bool:
        """Gives it a slot, with as much of its goal as any slot has. False if there is none to be had yet."""
        if fill.slot is None:
            self._runner.reserve(len(fill.goal.keys))
            fill.slot, fill.reused = self.slots.acquire(fill.goal), 0
            if fill.slot is None:
                return False
            before = 0
        else:
            before = fill.slot.length
        if fill.scoring:
            [fill.goal] = fill.scoring.goals()
        self.slots.fill(fill.slot, fill.goal)
        fill.reused += fill.slot.length - before
        return True

    def upcoming(self, fill: PrefillTask) -> Progress:
        """What the next `prefill` of it will do."""
        unseen = self._unseen_picture(fill)
        return unseen.progress() if unseen else _reading(fill)

    def prefill(self, fill: PrefillTask, is_shared: bool) -> list[AnyEvent]:
        """One run of the vision tower, or else one step of the decoder. Returns any scores."""
        if unseen := self._unseen_picture(fill):
            unseen.advance(self._runner.encode_image)
            return []
        goal, slot, abilities, scoring = fill.goal, fill.slot, self._abilities, fill.scoring
        assert slot
        # Under the long table every step must look long: by a padded mask, or else by reaching past the switch.
        switch = abilities.rope_switch if goal.long_table else None
        mask_width = switch.length + 1 if switch and switch.by_mask and abilities.takes_padding else 0
        first_end = switch.length + 1 if switch and not mask_width else 0
        size = min(
            scoring.longest_step if scoring else abilities.longest_step, _SHARED_CHUNK if is_shared else CHUNK_SIZE
        )
        start = slot.length
        if abilities.takes_chunks:
            end = goal.next_end(start, size, first_end)
            end = next((stop for stop in self.slots.stops(slot, goal) if first_end <= stop < end), end)
        else:
            end = start + 1 if start else goal.next_end(start, size, goal.chunked)
        logits = self._runner.prefill(
            slot,
            goal.keys[start:end],
            self._image_rows(fill, start, end),
            room=len(goal.keys) + 1,
            mask_width=mask_width,
            all_logits=scoring is not None,
            shifts=fill.order.prompt.shifts(start, end),
        )
        self._holds_scratch |= end - start > 1
        self._note(fill, end, logits[-1])
        return list(scoring.observe(start, logits)) if scoring else []

    def batches(self, fills: Sequence[PrefillTask]) -> list[list[PrefillTask]]:
        """Those that can share a step. The rotary table is one for a whole step."""
        by_table: dict[bool, dict[object, list[PrefillTask]]] = defaultdict(lambda: defaultdict(list))
        alone = [[fill] for fill in fills if fill.is_verifying]
        for fill in (fill for fill in fills if not fill.is_verifying):
            assert fill.slot
            by_table[fill.goal.long_table][fill.order.id, fill.slot.length].append(fill)
        groups = [list(alike.values()) for alike in by_table.values()]
        if any(group[1:] for group in groups) and self._mixes_rows:
            return [list(itertools.chain(*group)) for group in groups] + alone
        return list(itertools.chain(*groups, alone))

    def catching_up(self, fill: PrefillTask) -> Progress | None:
        """Now and then, for one that is far from its goal."""
        assert fill.slot
        is_far = len(fill.goal.keys) - fill.slot.length >= _QUIET_STEPS
        is_due = fill.is_verifying or (fill.slot.length - fill.reply_from) % _QUIET_STEPS == 0
        return _reading(fill) if is_far and is_due else None

    def decode(self, batch: Sequence[PrefillTask], is_prefill_over: bool) -> None:
        if batch[0].is_verifying:
            self._verify(batch[0])
            return
        by_slot = {fill.slot: fill for fill in batch if fill.slot}
        tokens = {slot: int(fill.goal.keys[slot.length]) for slot, fill in by_slot.items()}
        moved = {slot: fill.order.prompt.position_shifts for slot, fill in by_slot.items()}
        shifts = {slot: int(each[0, -1]) for slot, each in moved.items() if each is not None}
        logits = self._runner.decode(tokens, shifts, shrink=self._holds_scratch and is_prefill_over)
        self._holds_scratch &= not is_prefill_over
        for slot, fill in by_slot.items():
            self._note(fill, slot.length + 1, logits[slot])

    def _verify(self, fill: PrefillTask) -> None:
        """Runs the marked tokens that come next, and the guess if they reach it. The slot keeps a wrong guess too."""
        goal, slot = fill.goal, fill.slot
        assert slot
        start, keys = slot.length, np.concatenate([goal.keys, np.array(goal.guess, np.int64) + VERIFIED])
        marked = itertools.takewhile(lambda key: key >= VERIFIED, keys[start : start + LONGEST_GUESS + 1].tolist())
        ids = [key - VERIFIED for key in marked]
        # A token that stands alone is run twice over, to get the numbers of a step of several.
        padded, end = np.resize(ids, max(2, len(ids))), start + len(ids)
        logits = self._runner.verify(slot, padded, fill.order.prompt.shifts(start, start + len(padded)))
        self._runner.cache.cut(slot, end)
        self.slots.extend(slot, replace(goal, keys=keys), end)
        if end >= len(goal.keys):
            fill.logits, *after = logits[len(goal.keys) - start - 1 : len(ids)]
            fill.slot, fill.ahead = None, list(zip(goal.guess, after, strict=False))

    @cached_property
    def _mixes_rows(self) -> bool:
        return mixes_rows(self._runner, probe_ids(self._runner, self._tokenizer))

    def _note(self, fill: PrefillTask, length: int, logits: Logits) -> None:
        assert fill.slot
        self.slots.extend(fill.slot, fill.goal, length)
        if length == len(fill.goal.keys):
            fill.logits, fill.slot, fill.pictures = logits, None, []

    def _unseen_picture(self, fill: PrefillTask) -> ImageFeatures | None:
        """Pictures that lie wholly in the cache need no embeddings."""
        prompt = fill.order.prompt
        if not prompt.images:
            return None
        assert fill.slot
        fill.pictures = fill.pictures or [self._features.get(*image) for image in prompt.images]
        cached = np.count_nonzero(prompt.ids[: fill.slot.length] < 0)
        ends = itertools.accumulate(tiling.tokens for _, tiling in prompt.images)
        needed = (features for features, end in zip(fill.pictures, ends, strict=True) if end > cached)
        return next((features for features in needed if features.embeddings is None), None)

    def _image_rows(self, fill: PrefillTask, start: int, end: int) -> NDArray[Any] | None:
        first, last = (np.count_nonzero(fill.goal.keys[:edge] < 0) for edge in (start, end))
        parts, offset = [], 0
        for features, (_, tiling) in zip(fill.pictures, fill.order.prompt.images, strict=True):
            if features.embeddings is not None and offset < last and first < offset + tiling.tokens:
                parts.append(features.embeddings[max(0, first - offset) : last - offset])
                self._features.keep(features)
            offset += tiling.tokens
        return np.concatenate(parts) if parts else None


def _reading(fill: PrefillTask) -> Progress:
    assert fill.slot
    return Progress(phase="reading", done=fill.slot.length - fill.reused, total=len(fill.goal.keys) - fill.reused)
