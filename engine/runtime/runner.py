"""Runs a model's ONNX graphs: the decoder's forward passes, the token embedding and the vision encoder."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.core.errors import CacheFullError, DeviceError, InputError
from engine.core.notices import Code, Notice
from engine.core.tokens import Ids, Logits
from engine.families.state import KVTensor, find_state
from engine.runtime.cache import FixedCache, GrowingCache, HostCache, KVCache, SharedCache, SlotKey, fixed_capacity
from engine.runtime.capture import CapturedStep
from engine.runtime.diagnosis import diagnosed
from engine.runtime.interrupt import Interrupt
from engine.runtime.memory import MemoryModel
from engine.runtime.parity import USES_FLASH_ATTENTION
from engine.runtime.plan import CHUNK_SIZE, Abilities, Plan
from engine.runtime.providers import CPU, provider_named
from engine.runtime.providers.base import Provider
from engine.runtime.query_blocks import query_block_size
from engine.runtime.recurrent import HybridCache
from engine.runtime.session import GraphSession
from engine.runtime.step_times import StepTimes
from engine.runtime.tensor_log import TensorLog
from engine.sources.description import GraphFile

# From 32 tokens a step, WebGPU uses a different attention kernel, which some drivers compute wrongly.
_SAFE_MODE_STEP = 24
_SHORT_CHAT_TOKENS = 256
_NO_LOGITS = np.zeros((1, 0, 1))


class Runner:
    """A model's onnxruntime sessions and KV cache. The scheduler calls it to prefill, decode and encode pictures."""

    def __init__(self, plan: Plan) -> None:
        folder, graph = plan.folder, plan.decoder.graph
        self.plan, self.interrupt, self.log = plan, Interrupt(), TensorLog()
        self.provider = provider = provider_named(plan.provider)
        self._family = folder.family()
        state = find_state(plan.decoder)
        self.memory, self.step_times = MemoryModel(plan, state, provider), StepTimes()
        # DirectML ignores a sliding window, so on DirectML the context is limited to the window.
        window = graph.sliding_window if provider.fixed_cache else None
        context_length = min(folder.context_length, window or folder.context_length)
        capacity = self._initial_capacity(state.kv, context_length)

        def session(file: GraphFile, on: Provider, captures: bool = False) -> GraphSession:
            return GraphSession(file, plan, on, self.interrupt, self.log, captures=captures)

        self._decoder = decoder = session(folder.decoder, provider, bool(plan.captures))
        # An embedding lookup gains nothing from a GPU, and DirectML refuses the empty tensors that it may be given.
        self._embedding = session(folder.embedding, CPU) if folder.embedding else None
        with _marking_vision_errors():
            self._vision = session(folder.vision, CPU if plan.vision_on_cpu else provider) if folder.vision else None
        self._binding, self._has_offsets_bound = decoder.new_binding(), False
        self._logits_name = folder.decoder.name("logits")
        self._has_3d_positions = decoder.has_input("position_ids") and len(decoder.spec("position_ids").shape) == 3

        logits, is_fixed = graph.outputs[self._logits_name], provider.fixed_cache
        in_place = {past for node in graph.attention for past in node.pasts}
        is_shared = is_fixed or (all(tensor.past in in_place for tensor in state.kv) and folder.shares_buffer)
        # A graph with use_cache_branch was traced with one new token on that branch, so it cannot add more at once.
        takes_chunks = not is_fixed and (is_shared or not decoder.has_input("use_cache_branch"))
        longest_step = CHUNK_SIZE if takes_chunks else context_length
        has_flash = USES_FLASH_ATTENTION and takes_chunks and not provider.is_gpu
        flash_head_sizes = {tensor.head_size for tensor in state.kv if has_flash and tensor.past in in_place}
        self.abilities = Abilities(
            vocab_size=logits.shape[-1] or folder.vocab_size,
            context_length=context_length,
            rope_switch=graph.rope_switch,
            longest_step=_SAFE_MODE_STEP if plan.safe_mode else longest_step,
            takes_chunks=takes_chunks,
            takes_batches=not is_fixed,
            takes_padding=is_shared,
            gives_all_logits=logits.shape[1] != 1 or decoder.has_input("logit_offsets"),
            can_cut=not state.recurrent,
            growth_step=provider.growth_step if is_shared and not is_fixed else 1,
            fixed_tokens=capacity if is_fixed else 0,
            snapshot_tokens=state.snapshot_bytes // state.bytes_per_token,
            query_blocks=tuple(filter(None, map(query_block_size, sorted(flash_head_sizes)))),
        )
        if is_fixed:
            kv: KVCache = FixedCache(state.kv, provider, self.abilities)
        elif is_shared:
            kv = (HostCache if provider.device == "cpu" else SharedCache)(state.kv, provider, self.abilities)
        else:
            kv = GrowingCache(state.kv, provider, self.abilities)
        self.cache = HybridCache(kv, state.recurrent, provider) if state.recurrent else kv
        with diagnosed(provider.is_gpu, "preparing the graph capture"):
            vocab_size = self.abilities.vocab_size
            self._captured = CapturedStep(decoder, provider, kv, vocab_size) if plan.captures else None
        self.facts = {"Threads": str(decoder.threads), **provider.facts(), **decoder.placement, **self._mode_facts()}

    def notices(self) -> list[Notice]:
        """Returns the warnings about how the model was loaded."""
        notices, used = list(self.provider.notices()), self._decoder.threads
        if (asked := self.plan.options.threads or self.plan.folder.decoder.settings.intra_op_num_threads) > used:
            text = (
                f"This model runs on {used} threads, not {asked}. With more threads than attention heads, "
                "a reply would depend on what else is running."
            )
            notices.append(Notice(Code.NO_EFFECT, text))
        return notices

    def require_capacity(self, length: int) -> None:
        """Raises CacheFullError if the KV cache has a fixed size of fewer than `length` tokens."""
        if 0 < (capacity := self.abilities.fixed_tokens) < length:
            error = CacheFullError(f"The GPU's KV cache has room for {capacity:,} tokens, but {length:,} are needed.")
            error.needed_tokens = length
            raise error

    def prefill(
        self,
        slot: SlotKey,
        ids: Ids,
        image_rows: NDArray[Any] | None = None,
        *,
        room: int = 0,
        mask_width: int = 0,
        all_logits: bool = False,
        shifts: Ids | None = None,
    ) -> Logits:
        """Runs `ids` into the KV cache `slot`, and returns the last token's logits, or with `all_logits` every token's.

        `room` reserves cache for that many tokens. The attention mask is padded to `mask_width`. `image_rows` has an
        embedding for each picture token (negative id). `shifts` is added to the (time, row, column) M-RoPE positions.
        """
        self.cache.arrange([slot], max(room, mask_width, self.cache.length(slot) + len(ids)))
        began, count = time.perf_counter(), len(ids)
        if count > 1 and self.abilities.fixed_tokens and not all_logits:
            # A whole chat's logits take hundreds of MB, and cannot be copied off the device in part. So the last token
            # is run again alone. A retry does the same, so the two get exactly the same logits.
            self._step([slot], ids[None], mask_width, image_rows, shifts, logit_count=0, shrink=False)
            self.cache.cut(slot, self.cache.length(slot) - 1)
            ids = ids[-1:]
            image_rows = image_rows[-1:] if image_rows is not None and ids[-1] < 0 else None
            shifts = None if shifts is None else shifts[:, -1:]
        logit_count = len(ids) if all_logits else 1
        logits = self._step([slot], ids[None], mask_width, image_rows, shifts, logit_count, shrink=False)
        self.step_times.record(count, time.perf_counter() - began)
        return logits.reshape(-1, logits.shape[-1])

    def decode(
        self, tokens: Mapping[Any, int], shifts: Mapping[Any, int] | None = None, *, shrink: bool = False
    ) -> dict[Any, Logits]:
        """Decodes `tokens`, one per KV cache slot, and returns logits by slot. `shrink` frees temporary memory."""
        began = time.perf_counter()
        slots = self.cache.arrange(list(tokens), max(map(self.cache.length, tokens)) + 1)
        ids = np.array([[tokens[slot]] for slot in slots], np.int64)
        row_shifts = np.array([[shifts.get(slot, 0) for slot in slots]]) if shifts else None
        logits = self._step(slots, ids, 0, None, row_shifts, 1, shrink)
        self.step_times.record(1, time.perf_counter() - began)
        return dict(zip(slots, logits[:, 0], strict=True))

    def verify(self, slot: SlotKey, ids: Ids, shifts: Ids | None) -> Logits:
        """Runs speculative draft `ids` into the KV cache `slot` in one pass, and returns the logits after each."""
        self.cache.arrange([slot], self.cache.length(slot) + len(ids))
        logits = self._step([slot], ids[None], 0, None, shifts, len(ids), shrink=False, activity="verifying a draft")
        return logits.reshape(len(ids), -1)

    def encode_image(self, by_role: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """Runs the vision encoder on a picture, or part of one, and returns embeddings as [tokens, hidden size]."""
        assert self._vision
        pixels, declared = by_role["pixel_values"], self._vision.spec("pixel_values").shape
        if pixels.ndim == len(declared) - 1 == 4:
            # Exports for transformers.js have an extra axis for a picture's crops.
            by_role = {**by_role, "pixel_values": pixels[None]}
        if pixels.ndim == len(declared) == 5 and (missing := (declared[1] or 0) - pixels.shape[1]) > 0:
            # A graph with a fixed number of crops ignores the padding crops, since it knows the picture's size.
            by_role = {**by_role, "pixel_values": np.pad(pixels, [(0, 0), (0, missing), (0, 0), (0, 0), (0, 0)])}
        with _marking_vision_errors():
            features, *_ = self._vision.run(by_role, "encoding a picture", shrink=True).values()
            if not np.isfinite(features).all():
                raise DeviceError("The model produced NaN or infinite values while encoding a picture.")
        return features.reshape(-1, features.shape[-1])

    def _step(
        self,
        slots: Sequence[SlotKey],
        ids: Ids,
        mask_width: int,
        image_rows: NDArray[Any] | None,
        shifts: Ids | None,
        logit_count: int,
        shrink: bool,
        activity: str = "",
    ) -> Logits:
        """Runs the decoder once, and returns the logits of each sequence's last `logit_count` (0 or more) tokens."""
        cache, new_tokens = self.cache, ids.shape[1]
        past_lengths = np.array([cache.length(slot) for slot in slots], np.int64)
        self.require_capacity(max(mask_width, int(past_lengths.max()) + new_tokens))
        # A fixed cache's mask is always as wide as its buffer, since each new width would compile the graph again.
        by_role = self._family.inputs(ids, past_lengths, max(mask_width, self.abilities.fixed_tokens))
        by_role["num_logits_to_keep"] = max(1, logit_count)
        # The graph defaults to the last token, but a binding keeps its inputs, so once bound this must always be set.
        if logit_count > 1 or self._has_offsets_bound:
            by_role["logit_offsets"], self._has_offsets_bound = np.arange(1 - logit_count, 1), True
        if self._decoder.has_input("inputs_embeds"):
            by_role |= self._embed(ids, image_rows)
        if self._has_3d_positions:
            offsets = 0 if shifts is None else shifts.reshape(-1, *ids.shape)
            by_role["position_ids"] = np.broadcast_to(np.add(by_role["position_ids"], offsets), (3, *ids.shape))
        activity = activity or ("reading the prompt" if new_tokens > 1 else "generating the reply")
        with diagnosed(self.provider.is_gpu, activity):
            binding = self._binding if cache.reuses_binding else self._decoder.new_binding()
            if self._captured and new_tokens == 1:
                output = self._captured.run(slots, by_role, cached=int(past_lengths.max()))
            else:
                # The output is bound again each time, or a step of another length would fail on the previous shape.
                binding.bind_output(self._logits_name, "cpu" if logit_count else self.provider.device)
                cache.bind(binding, slots)
                self._decoder.run_bound(binding, by_role, shrink=shrink, cached=int(past_lengths.max()))
                output = self._decoder.first_output(binding, self._logits_name) if logit_count else _NO_LOGITS
            # With logit_offsets, the first axis counts tokens instead of rows.
            if logit_count and (output.ndim != 3 or len(output) not in (len(ids), logit_count)):
                raise InputError(
                    f"{self.plan.folder.name} gave logits of the shape {list(output.shape)} for ids of the shape "
                    f"{list(ids.shape)}, so its graph is a dummy or is damaged. Use another build."
                )
            logits: Logits = output[:, -logit_count:].astype(np.float32)
            cache.commit(binding, slots, new_tokens)
        if not np.isfinite(logits.max(axis=-1)).all():
            raise DeviceError(f"The model produced NaN or infinite values while {activity}.")
        return logits

    def _embed(self, ids: Ids, image_rows: NDArray[Any] | None) -> dict[str, NDArray[Any]]:
        """Returns the decoder's embedding inputs for `ids`, with `image_rows` for the picture tokens (negative ids).

        Pictures are merged here and never in the ONNX graph, so that any exporter's model can be prefilled in chunks.
        """
        assert self._embedding
        by_role: dict[str, Any] = {"input_ids": np.maximum(ids, 0)}
        for role in filter(self._embedding.has_input, ("image_features", "audio_features", "video_features")):
            *leading, width = self._embedding.spec(role).shape
            by_role[role] = np.zeros((*[0] * len(leading), width or self._decoder.spec("inputs_embeds").shape[-1] or 0))
        outputs = self._embedding.run(by_role, "embedding tokens")
        per_layer = outputs.pop(self._embedding.file.name("per_layer_inputs"), None)
        embeddings, *_ = outputs.values()
        if image_rows is not None:
            embeddings[ids < 0] = image_rows
        if per_layer is None:
            return {"inputs_embeds": embeddings}
        return {"inputs_embeds": embeddings, "per_layer_inputs": per_layer}

    def _mode_facts(self) -> dict[str, str]:
        plan, capacity, facts = self.plan, self.abilities.fixed_tokens, {}
        if plan.captures is not None:
            why = "it failed, or the model's config turns it off" if plan.options.capture else "switched off"
            facts["Graph capture"] = "on" if plan.captures else f"off: {why}"
        if capacity:
            growth = "; a longer chat restarts the model" if capacity < self.abilities.context_length else ""
            facts["Cache"] = f"{capacity:,} tokens{growth}"
            quick = "on: a short turn does not read the whole chat again, but a seed may not repeat exactly"
            facts["Quick turns"] = quick if plan.options.quick_turns else "off"
        return facts

    def _initial_capacity(self, state: Sequence[KVTensor], context_length: int) -> int:
        """Returns the KV cache's starting size in tokens. A fixed-size cache gets `plan.wanted_tokens` if that fits.

        Raises NotEnoughMemoryError if the model has no room even for a short chat.
        """
        plan = self.plan
        minimum = capacity = min(max(plan.needed_tokens, _SHORT_CHAT_TOKENS), context_length)
        if self.provider.fixed_cache:
            minimum = fixed_capacity(state, minimum, context_length)
            capacity = max(minimum, fixed_capacity(state, plan.wanted_tokens, context_length))
            while capacity > minimum and not self.memory.fits(self.memory.estimate(capacity, capacity // 2)):
                capacity = fixed_capacity(state, max(minimum, capacity // 2), capacity - 1)
        estimate = self.memory.estimate(capacity, _SAFE_MODE_STEP)
        if plan.options.check_memory and not self.memory.fits(estimate):
            raise self.memory.refusal(f"{plan.folder.name}, with room for {capacity:,} tokens,", estimate)
        return capacity


@contextmanager
def _marking_vision_errors() -> Iterator[None]:
    """Marks a DeviceError in the block as the vision encoder's, so that the retry moves that encoder to the CPU."""
    try:
        yield
    except DeviceError as error:
        error.in_vision_tower = True
        raise
