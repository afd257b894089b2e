"""Tiny folders in the layouts of the Phi releases. The decoders come from onnxruntime-genai's own builder."""

import shutil

import numpy as np
import onnx
from onnx import numpy_helper
from safetensors.numpy import load_file, save_file

from engine.evaluation.cases.case import Case
from tests.support import tiny
from tests.support.needs import shared_configs
from tests.support.oracles import made_by_transformers

# The length at which LongRoPE changes its table. It lies past one chunk, so a long prompt has chunks on both sides.
SWITCH = 300
VISION_SWITCH = 4096
TEXT_BUILDS = {
    "cpu": ("phi3", "fp32", "cpu"),
    "cuda": ("phi3", "fp16", "cuda"),
    "dml": ("phi3", "fp16", "dml"),
    "phi4-cpu": ("phi4", "fp32", "cpu"),
    "phi4-dml": ("phi4", "fp16", "dml"),
}


def _checkpoint(folder, tokenizer, switch, rotated=8, **config):
    factors = {
        "short_factor": [1 + n / 10 for n in range(rotated)],
        "long_factor": [1 + 2.0 * n for n in range(rotated)],
    }
    lengths = {"max_position_embeddings": 4 * switch, "original_max_position_embeddings": switch}
    config |= {"rope_scaling": {"type": "longrope", **factors}, **lengths}
    return "make_checkpoint", {"folder": folder, "tokenizer": tokenizer, "model_type": "phi3", **config}


def phi_builds():
    """Returns a folder with each Phi checkpoint and each of the builder's exports under its name."""
    return made_by_transformers("phi", _decoder_jobs)[0]


def writing_ascii(builds, folder, provider, switch=SWITCH):
    """Converts the tiny Phi-3 without its other bytes, since onnxruntime-genai drops those that are no valid text."""
    source = shutil.copytree(builds / "phi3", folder.with_name(f"{folder.name}-source"))
    weights = {name: tensor.copy() for name, tensor in load_file(source / "model.safetensors").items()}
    weights["lm_head.weight"][:32] = weights["lm_head.weight"][127:] = 0
    save_file(weights, source / "model.safetensors")
    lengths = {"max_position_embeddings": 4 * switch, "original_max_position_embeddings": switch}

    def set_lengths(config):
        config.update(lengths)
        config["rope_parameters"]["original_max_position_embeddings"] = switch

    tiny.edit_json(source / "config.json", set_lengths)
    return tiny.convert(source, folder, "fp32", provider)


def cases_around_the_switch(offsets=(-5, -1, 0, 1), switch=SWITCH):
    """Cases whose prompts, with the chat template's three tokens, end so many tokens after the switch."""
    return [Case.of(("Past the switch. " * switch)[: switch - 3 + more]) for more in offsets]


def _decoder_jobs(root):
    tiny.write_tokenizer(root / "tokenizer")
    small = {"vocab_size": tiny.VOCAB_SIZE, "pad_token_id": 0, "eos_token_id": tiny.END}
    phi4 = {"hidden_size": 128, "num_key_value_heads": 2, "partial_rotary_factor": 0.5, "tie_word_embeddings": True}
    builds = {name: (*build, []) for name, build in TEXT_BUILDS.items()}
    builds |= {"dml-int4": ("phi3", "int4", "dml", [])}
    builds |= {"vision-cpu": ("phi3v", "fp32", "cpu", ["exclude_embeds=true"])}
    builds |= {"vision-dml": ("phi3v", "fp16", "dml", ["exclude_embeds=true"])}
    return [
        _checkpoint(root / "phi3", root / "tokenizer", SWITCH, **small),
        _checkpoint(root / "phi4", root / "tokenizer", SWITCH, **small, **phi4),
        _checkpoint(root / "phi3v", root / "tokenizer", VISION_SWITCH),
        *(
            ("build", {"source": root / source, "out": root / name, "precision": p, "provider": e, "options": options})
            for name, (source, p, e, options) in builds.items()
        ),
    ]


# Like the real tower: 12 by 12 embeddings a crop, laid out as the tiles' grid, a separator, then the overview.
_VISION = """
<ir_version: 10, opset_import: ["" : 21]>
main ({F}[images, {crops}, 3, 336, 336] pixel_values, int64[images, 2] image_sizes) => ({F}[{shape}] {name})
  <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] twelve = {{12}}, int64[1] width = {{64}},
   int64[1] side = {{336}}, int64[1] flat = {{-1}}>
{{
  floats = Cast<to = 1>(pixel_values)
  crops = Squeeze(floats, zero)
  pooled = AveragePool<kernel_shape = [28, 28], strides = [28, 28]>(crops)
  cells = Transpose<perm = [0, 2, 3, 1]>(pooled)
  mixed = MatMul(cells, projection)
  embedded = Sin(mixed)
  size = Reshape(image_sizes, flat)
  counts = Div(size, side)
  rows, columns = Split<num_outputs = 2>(counts)
  tile_count = Mul(rows, columns)
  tiles_end = Add(tile_count, one)
  tiles = Slice(embedded, one, tiles_end, zero)
  grid_shape = Concat<axis = 0>(rows, columns, twelve, twelve, width)
  grid = Reshape(tiles, grid_shape)
  by_line = Transpose<perm = [0, 2, 1, 3, 4]>(grid)
  line_count = Mul(rows, twelve)
  lines_shape = Concat<axis = 0>(line_count, flat, width)
  lines = Reshape(by_line, lines_shape)
  ends_shape = Concat<axis = 0>(line_count, one, width)
  ends = Expand(newline, ends_shape)
  ended = Concat<axis = 1>(lines, ends)
  rows_shape = Concat<axis = 0>(flat, width)
  grid_rows = Reshape(ended, rows_shape)
  first = Slice(embedded, zero, one, zero)
  overview = Squeeze(first, zero)
  overview_ends_shape = Concat<axis = 0>(twelve, one, width)
  overview_ends = Expand(newline, overview_ends_shape)
  overview_ended = Concat<axis = 1>(overview, overview_ends)
  overview_rows = Reshape(overview_ended, rows_shape)
  all_rows = Concat<axis = 0>(grid_rows, separator, overview_rows)
  shaped = {last}
  {name} = Cast<to = {to}>(shaped)
}}
"""
_EARLY_EMBEDDING = """
<ir_version: 10, opset_import: ["" : 21]>
main (int64[B, S] input_ids) => ({F}[B, S, 64] inputs_embeds) {{ inputs_embeds = Gather(table, input_ids) }}
"""
_LATER_EMBEDDING = """
<ir_version: 10, opset_import: ["" : 21]>
main (int64[B, S] input_ids, {F}[N, 64] image_features) => ({F}[B, S, 64] inputs_embeds) <int64 zero = {{0}}>
{{
  is_image = Less(input_ids, zero)
  found = NonZero(is_image)
  places = Transpose(found)
  ids = Max(input_ids, zero)
  text = Gather(table, ids)
  inputs_embeds = ScatterND(text, places, image_features)
}}
"""


def _save(text, path, **weights):
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)


def vision_folder(decoder, folder, *, early, half=False, crops="crops"):
    """Writes a Phi vision folder from a builder-made decoder, the published tokenizer and a small vision tower.

    `early` chooses the layout of the first Phi-3-vision release, and `half` chooses float16.
    """
    shutil.copytree(decoder, folder, ignore=shutil.ignore_patterns("chat_template.jinja"))
    for name in ("tokenizer.json", "tokenizer_config.json", "processor_config.json"):
        shutil.copyfile(shared_configs() / "phi3.5-vision-cpu-and-gpu" / name, folder / name)
    output = "visual_features" if early else "image_features"
    kind = {"F": "float16", "to": 10} if half else {"F": "float", "to": 1}
    layout = (
        {"shape": "1, N, 64", "last": "Unsqueeze(all_rows, zero)"}
        if early
        else {"shape": "N, 64", "last": "Identity(all_rows)"}
    )
    random = np.random.default_rng(0)
    shapes = {"projection": (3, 64), "newline": (1, 1, 64), "separator": (1, 64)}
    weights = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    _save(_VISION.format(name=output, crops=crops, **kind, **layout), folder / "vision.onnx", **weights)
    table = random.normal(0, 0.2, (32064, 64)).astype(np.float16 if half else np.float32)
    _save((_EARLY_EMBEDDING if early else _LATER_EMBEDDING).format(**kind), folder / "embedding.onnx", table=table)
    graphs = {
        "embedding": {"filename": "embedding.onnx"},
        "vision": {"filename": "vision.onnx", "outputs": {output: output}},
    }
    tiny.edit_json(
        folder / "genai_config.json", lambda config: config["model"].update(graphs, type="phi3v", eos_token_id=32007)
    )
    return folder
