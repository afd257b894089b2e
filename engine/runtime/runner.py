"""A model's graphs, loaded: one step of the decoder, and one run of the vision tower."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.core.errors import DeviceError
from engine.core.request import Interrupt, Plan
from engine.runtime.cache import FixedCache, GrowingCache, KVCache, SharedCache, fixed_capacity
from engine.runtime.diagnosis import diagnosed
from engine.runtime.memory import MemoryModel
from engine.runtime.providers import CPU, provider_named
from engine.runtime.providers.base import Provider
from engine.runtime.session import Session
from engine.runtime.signature import StateTensor, cache_slots
from engine.runtime.tensor_log import TensorLog
from engine.sources.description import GraphFile

CHUNK_SIZE = 256
# Under 32, from where WebGPU uses another attention kernel, which some drivers get wrong.
GENTLE_STEP = 24
_SHORT_CHAT = 256


class Runner:
    """`longest_step` is the most tokens that one step should carry."""

    def __init__(self, plan: Plan, interrupt: Interrupt) -> None:
        folder, decoder = plan.folder, plan.graphs[plan.folder.decoder.path]
        self.provider = provider = provider_named(plan.provider)
        self.log = TensorLog()
        self.rope_switch = decoder.rope_switch
        self.vocab_size = decoder.outputs[folder.decoder.name("logits")].shape[-1] or folder.vocab_size
        # DirectML ignores a sliding window, so there the window is all the context that there is.
        window = decoder.sliding_window if provider.fixed_cache else None
        self.context_length = min(folder.context_length, window or folder.context_length)
        slots = cache_slots(folder, decoder)
        self.memory = MemoryModel(plan, slots, provider)
        capacity = self._first_capacity(plan, slots)

        def session(graph: GraphFile, on: Provider) -> Session:
            return Session(graph, plan, on, interrupt, self.log)

        self._decoder = session(folder.decoder, provider)
        # A table lookup gains nothing from a GPU, and DirectML refuses the empty tensor that it may be given.
        self._embedding = session(folder.embedding, CPU) if folder.embedding else None
        self._vision = session(folder.vision, CPU if plan.gentle else provider) if folder.vision else None
        self._binding = self._decoder.new_binding()
        self._logits_name = folder.decoder.name("logits")
        self._last_step = 0

        self.cache: KVCache
        if provider.fixed_cache:
            self.cache = FixedCache(slots, provider, capacity, self.context_length)
        elif 2 * len(decoder.attention) == len(slots) and folder.shares_buffer:
            self.cache = SharedCache(slots, provider)
        else:
            self.cache = GrowingCache(slots, provider)
            # Graphs with a cache branch were traced with one new token on that branch.
            self.cache.takes_chunks = not self._decoder.has_input("use_cache_branch")
        usual_step = CHUNK_SIZE if self.cache.takes_chunks else self.context_length
        self.longest_step = GENTLE_STEP if plan.gentle else usual_step
        self.facts = {"Threads": str(self._decoder.threads), **provider.facts()}
        if provider.fixed_cache:
            self.facts["Cache"] = f"{capacity:,} tokens; a longer chat restarts the model"

    def step(
        self, ids: NDArray[np.int64], image_rows: NDArray[Any] | None = None, min_mask_width: int = 0
    ) -> NDArray[np.float32]:
        """Adds [rows, new] ids to the cache, and returns [rows, vocabulary] logits for the last of them.

        `image_rows` holds an embedding for each negative id.
        """
        cache, count = self.cache, ids.shape[1]
        binding = self._binding if cache.reuses_binding else self._decoder.new_binding()
        past, total = cache.length, cache.length + count
        mask = np.zeros((len(ids), max(total, min_mask_width, cache.least_mask_width)), np.int64)
        mask[:, :total] = 1
        by_role: dict[str, Any] = {
            "input_ids": np.maximum(ids, 0),
            "attention_mask": mask,
            "use_cache_branch": [past > 0],
            "num_logits_to_keep": 1,
        }
        if self._decoder.has_input("position_ids"):
            by_role["position_ids"] = np.tile(np.arange(past, total), (len(ids), 1))
        if self._decoder.has_input("inputs_embeds"):
            by_role["inputs_embeds"] = self._embed(ids, image_rows)
        doing = "reading the prompt" if count > 1 else "writing the reply"
        with diagnosed(self.provider.is_gpu, doing):
            cache.bind(binding, self._logits_name, mask.shape[1])
            # The first single step after a prompt gives back the scratch that the prompt took.
            shrink = count == 1 < self._last_step
            all_logits = self._decoder.run_bound(binding, by_role, self._logits_name, shrink=shrink, cached=past)
            logits: NDArray[np.float32] = all_logits[:, -1].astype(np.float32)
            cache.commit(binding, total)
        self._last_step = count
        if not np.isfinite(logits.max(axis=1)).all():
            raise DeviceError(f"The model gave numbers that are not finite while {doing}.")
        return logits

    def encode_image(self, by_role: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """[tokens, width] embeddings."""
        assert self._vision
        pixels, declared = by_role["pixel_values"], self._vision.spec("pixel_values").shape
        if pixels.ndim == len(declared) == 5 and (missing := (declared[1] or 0) - pixels.shape[1]) > 0:
            # A graph with a fixed number of crops ignores those beyond the picture's size.
            by_role = {**by_role, "pixel_values": np.pad(pixels, [(0, 0), (0, missing), (0, 0), (0, 0), (0, 0)])}
        features = self._vision.run(by_role, "looking at a picture", shrink=True)
        if not np.isfinite(features).all():
            raise DeviceError("The model gave numbers that are not finite while looking at a picture.")
        return features.reshape(-1, features.shape[-1])

    def _embed(self, ids: NDArray[np.int64], image_rows: NDArray[Any] | None) -> NDArray[Any]:
        """Pictures are merged here and never in the graph, so that every layout can be read in chunks."""
        assert self._embedding
        by_role: dict[str, Any] = {"input_ids": np.maximum(ids, 0)}
        if self._embedding.has_input("image_features"):
            width = self._embedding.spec("image_features").shape[-1] or self._decoder.spec("inputs_embeds").shape[-1]
            by_role["image_features"] = np.zeros((0, width or 0))
        embeddings = self._embedding.run(by_role, "embedding tokens")
        if image_rows is not None:
            embeddings[ids < 0] = image_rows
        return embeddings

    def _first_capacity(self, plan: Plan, slots: list[StateTensor]) -> int:
        """What the plan wants if that fits, and less if not. Refuses a model that has no room for a short chat."""
        least = capacity = min(max(plan.needed_tokens, _SHORT_CHAT), self.context_length)
        if self.provider.fixed_cache:
            least = fixed_capacity(slots, least, self.context_length)
            capacity = max(least, fixed_capacity(slots, plan.wanted_tokens, self.context_length))
            while capacity > least and not self.memory.fits(self.memory.estimate(capacity, capacity // 2)):
                capacity = fixed_capacity(slots, max(least, capacity // 2), capacity - 1)
        estimate = self.memory.estimate(capacity, GENTLE_STEP)
        if plan.options.check_memory and not self.memory.fits(estimate):
            remedy = "Close other programs, or choose a smaller model or an int4 build."
            raise self.memory.refusal(f"{plan.folder.name}, with room for {capacity:,} tokens,", estimate, remedy)
        return capacity
