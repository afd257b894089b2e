"""A model's graphs, loaded: one step of the decoder, and one run of the vision tower."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.errors import EngineError
from engine.folders.description import ModelFolder
from engine.folders.graph import inspect_graph
from engine.request import Interrupt, LoadOptions
from engine.runtime.cache import GrowingCache, KVCache, SharedCache
from engine.runtime.session import Session
from engine.runtime.signature import cache_slots


class Network:
    def __init__(self, folder: ModelFolder, load: LoadOptions, interrupt: Interrupt) -> None:
        facts = {graph.path: inspect_graph(graph.path) for graph in folder.graphs}
        decoder = facts[folder.decoder.path]
        slots = cache_slots(folder, decoder)
        self._decoder = Session(folder.decoder, decoder, load, interrupt)
        self._embedding, self._vision = (
            Session(graph, facts[graph.path], load, interrupt) if graph else None
            for graph in (folder.embedding, folder.vision)
        )
        self._binding = self._decoder.new_binding()
        self._logits_name = folder.decoder.name("logits")
        self.provider = "cpu"
        self.facts = {"Threads": str(self._decoder.threads)}
        self.rope_switch = decoder.rope_switch
        self.vocab_size = decoder.outputs[self._logits_name].shape[-1] or folder.vocab_size
        in_place = 2 * len(decoder.attention) == len(slots) and folder.shares_buffer
        self.cache: KVCache = SharedCache(slots) if in_place else GrowingCache(slots)
        # Graphs with a cache branch were traced with one new token on that branch.
        self.cache.takes_chunks = not self._decoder.has_input("use_cache_branch")

    def step(
        self, ids: NDArray[np.int64], image_rows: NDArray[Any] | None = None, min_mask_width: int = 0
    ) -> NDArray[np.float32]:
        """Adds [rows, new] ids to the cache, and returns [rows, vocabulary] logits for the last of them.

        `image_rows` holds an embedding for each negative id.
        """
        cache, binding = self.cache, self._binding
        past, total = cache.length, cache.length + ids.shape[1]
        mask = np.zeros((len(ids), max(total, min_mask_width)), np.int64)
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
        # A binding borrows these arrays' memory, so they are held here until the run has ended.
        inputs = self._decoder.as_inputs(by_role)
        binding.bind_output(self._logits_name, "cpu")
        cache.bind(binding, mask.shape[1])
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        self._decoder.run_bound(binding)
        outputs = binding.get_outputs_as_ortvaluevector()
        logits: NDArray[np.float32] = outputs[0].numpy()[:, -1].astype(np.float32)
        cache.commit(binding, total)
        if not np.isfinite(logits.max(axis=1)).all():
            raise EngineError("The model gave numbers that are not finite. Try another build of it.")
        return logits

    def encode_image(self, by_role: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """[tokens, width] embeddings."""
        assert self._vision
        pixels, declared = by_role["pixel_values"], self._vision.spec("pixel_values").shape
        if pixels.ndim == len(declared) == 5 and (missing := (declared[1] or 0) - pixels.shape[1]) > 0:
            # A graph with a fixed number of crops ignores those beyond the picture's size.
            by_role = {**by_role, "pixel_values": np.pad(pixels, [(0, 0), (0, missing), (0, 0), (0, 0), (0, 0)])}
        features = self._vision.run(by_role)
        return features.reshape(-1, features.shape[-1])

    def _embed(self, ids: NDArray[np.int64], image_rows: NDArray[Any] | None) -> NDArray[Any]:
        """Pictures are merged here and never in the graph, so that every layout can be read in chunks."""
        assert self._embedding
        by_role: dict[str, Any] = {"input_ids": np.maximum(ids, 0)}
        if self._embedding.has_input("image_features"):
            width = self._embedding.spec("image_features").shape[-1] or self._decoder.spec("inputs_embeds").shape[-1]
            by_role["image_features"] = np.zeros((0, width or 0))
        embeddings = self._embedding.run(by_role)
        if image_rows is not None:
            embeddings[ids < 0] = image_rows
        return embeddings
