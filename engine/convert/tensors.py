"""Checks that a checkpoint has exactly the tensors that its config describes, before any of them is read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from engine.convert.architectures.base import Architecture, AttentionLayer, ConvolutionLayer
from engine.convert.config import CheckpointConfig
from engine.core.errors import InputError
from engine.core.parsing.typed_values import listed

HEAD = "lm_head.weight"
# Older checkpoints store RoPE's frequencies, which follow from the config.
_REDUNDANT_SUFFIX = ".rotary_emb.inv_freq"
_MOST_NAMED = 3

_Shape = tuple[int, ...]


class _Expected(NamedTuple):
    name: str
    shape: _Shape | None
    is_required: bool = True


def check_tensors(config: CheckpointConfig, stored: Mapping[str, _Shape | None], model_name: object) -> None:
    """Raises InputError if a tensor is unknown, missing or of the wrong shape. A shape in `stored` may be unknown."""
    expected = list(_decoder_tensors(config.decoder, config.prefix, stored))
    if config.vision:
        expected += [_Expected(name, None) for name in config.vision.tensor_names(stored)]
    known = {tensor.name for tensor in expected}
    unknown = [name for name in stored if name not in known and not name.endswith(_REDUNDANT_SUFFIX)]
    missing = [tensor.name for tensor in expected if tensor.is_required and tensor.name not in stored]
    problems = [f"lack {listed(missing, _MOST_NAMED)}"] if missing else []
    problems += [f"have {listed(unknown, _MOST_NAMED)}, for which its architecture has no place"] if unknown else []
    if problems:
        raise InputError(
            f"The weights of {model_name} {', and '.join(problems)}. "
            "Choose a model that generates text, and check that the weights belong to its config.json."
        )
    for name, shape, _ in expected:
        if shape and (actual := stored.get(name)) is not None and actual != shape:
            raise InputError(
                f"In the weights of {model_name}, {name} has the shape {list(actual)}, but {list(shape)} is needed. "
                "Check that the weights belong to its config.json."
            )


def _decoder_tensors(model: Architecture, prefix: str, stored: Mapping[str, _Shape | None]) -> Iterator[_Expected]:
    table = (model.vocab_size, model.hidden_size)
    yield _Expected(f"{prefix}.embed_tokens.weight", table)
    yield _Expected(HEAD, table, is_required=not model.is_tied)
    yield _Expected("lm_head.bias", table[:1], is_required=False)
    yield _Expected(f"{prefix}.{model.tensors.final_norm}.weight", table[1:])
    for index, kind in enumerate(model.layers):
        layer = f"{prefix}.layers.{index}"
        # Some configs state the MLP's width only through a formula, so the weights give it.
        down = stored.get(f"{layer}.{model.tensors.down}.weight") or (0,)
        for module, shape in _module_shapes(model, kind, mlp_width=down[-1]).items():
            yield _Expected(f"{layer}.{module}.weight", shape)
            if len(shape) > 1:
                yield _Expected(f"{layer}.{module}.bias", shape[:1], is_required=module in model.biased_modules)


def _module_shapes(model: Architecture, kind: AttentionLayer | ConvolutionLayer, mlp_width: int) -> dict[str, _Shape]:
    """Returns the shape of each module's weight in one layer."""
    names, hidden = model.tensors, model.hidden_size

    def projections(modules: Sequence[str], widths: Sequence[int]) -> dict[str, _Shape]:
        rows = widths if len(modules) > 1 else [sum(widths)]
        return {module: (count, hidden) for module, count in zip(modules, rows, strict=True)}

    norms = (names.norm_before_mixer, names.norm_after_mixer, names.norm_before_mlp, names.norm_after_mlp)
    shapes: dict[str, _Shape] = dict.fromkeys(filter(None, norms), (hidden,))
    if isinstance(kind, ConvolutionLayer):
        shapes[names.convolution_input] = (3 * hidden, hidden)
        shapes[names.convolution] = (hidden, 1, kind.kernel_size)
        shapes[names.convolution_output] = (hidden, hidden)
    else:
        query, key = model.num_attention_heads * model.head_size, model.kv_heads * model.head_size
        shapes |= projections(names.query_key_value, [query, key, key])
        shapes[names.attention_output] = (hidden, query)
        for module, width in zip(names.query_key_norms, (query, key), strict=False):
            shapes[module] = (model.head_size if model.norms_each_head else width,)
    return shapes | projections(names.gate_up, [mlp_width, mlp_width]) | {names.down: (hidden, mlp_width)}
