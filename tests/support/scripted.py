"""A real ONNX graph that recites a script, for tests that need an exact reply."""

import re

import numpy as np
import onnx
from onnx import numpy_helper

from tests.support.tiny import ASSISTANT, END, SPECIALS, VOCAB_SIZE, write_json, write_tokenizer

# The cache holds the ids themselves, and the distance from the last <|assistant|> picks the line of the script.
_GRAPH = """
<ir_version: 10, opset_import: ["" : 21]>
main (int64[B, S] input_ids, float[B, 1, P, 1] past_0_key, float[B, 1, P, 1] past_0_value)
  => (float[B, 1, {vocab}] logits, float[B, 1, T, 1] present_0_key, float[B, 1, T, 1] present_0_value)
  <int64[2] cache_axes = {{1, 3}}, float marker = {{{marker}}}, int64 one = {{1}}, int64 last = {{{last}}},
   float nothing = {{0}}>
{{
  as_float = Cast<to = 1>(input_ids)
  new = Unsqueeze(as_float, cache_axes)
  present_0_key = Concat<axis = 2>(past_0_key, new)
  present_0_value = Concat<axis = 2>(past_0_value, new)
  sequence = Squeeze(present_0_key, cache_axes)
  is_marker = Equal(sequence, marker)
  marks = Cast<to = 1>(is_marker)
  marked_at = ArgMax<axis = 1, select_last_index = 1>(marks)
  length = Shape<start = 1>(sequence)
  after = Sub(length, marked_at)
  distance = Sub(after, one)
  line = {pick}(distance, last)
  scores = Gather(script, line)
  busy_0 = Mul(new, ballast)
  {delays}
  waste = ReduceMax<keepdims = 0>(busy_{rounds})
  zero = Mul(waste, nothing)
  logits = Add(scores, zero)
}}
"""


def scripted_model(folder, reply, *, loops=False, slowness=0, context=4096, search=None, **tokenizer):
    """Writes a model that says `reply` and ends, or with `loops` says it for ever. `slowness` adds work to a token."""
    specials = {text: END + number for number, text in enumerate([*SPECIALS, *tokenizer.get("more", ())])}
    pieces = re.split(f"({'|'.join(map(re.escape, tokenizer['more']))})", reply) if tokenizer.get("more") else [reply]
    ids = [one for piece in pieces for one in ([specials[piece]] if piece in specials else piece.encode())]
    ids += [] if loops else [END]
    script = np.random.default_rng(0).normal(0, 0.5, (len(ids), VOCAB_SIZE)).astype(np.float32)
    script[np.arange(len(ids)), ids] = 30
    script[:, 128:256] -= 10 * (script[:, 128:256] < 30)
    text = _GRAPH.format(
        vocab=VOCAB_SIZE,
        marker=ASSISTANT,
        last=len(ids) if loops else len(ids) - 1,
        pick="Mod" if loops else "Min",
        delays="\n".join(f"busy_{index + 1} = Erf(busy_{index})" for index in range(slowness)),
        rounds=slowness,
    )
    model = onnx.parser.parse_model(text)
    ballast = np.ones(100_000 if slowness else 1, np.float32)
    model.graph.initializer.extend(
        [numpy_helper.from_array(script, "script"), numpy_helper.from_array(ballast, "ballast")]
    )
    decoder = {
        "filename": "model.onnx",
        "session_options": {"session.intra_op.allow_spinning": "0"},
        "inputs": {"past_key_names": "past_%d_key", "past_value_names": "past_%d_value"},
        "outputs": {"present_key_names": "present_%d_key", "present_value_names": "present_%d_value"},
    }
    config = {"type": "decoder", "context_length": context, "eos_token_id": END, "decoder": decoder}
    write_json(folder / "genai_config.json", {"model": config, "search": search or {}})
    write_tokenizer(folder, **tokenizer)
    onnx.save(model, folder / "model.onnx")
    return folder
