"""What real DirectML refuses, or gets wrong without a word."""

import numpy as np
import onnx
import onnxruntime as ort

_OPTION_VALUES = {
    "performance_preference": ("default", "high_performance", "minimum_power"),
    "device_filter": ("gpu",),
    "disable_metacommands": ("True", "true", "False", "false"),
}
NO_KERNEL = {"GatherBlockQuantized", "SparseAttention", "MoE", "RMSNormalization"}


def attributes(node):
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def session_breaches(model, options, provider_options, enable_fallback):
    attention = [node for node in model.graph.node if node.op_type == "GroupQueryAttention"]
    quantised = [node for node in model.graph.node if node.op_type == "MatMulNBits"]
    return {
        "memory pattern is on": options.enable_mem_pattern,
        "execution is parallel": options.execution_mode != ort.ExecutionMode.ORT_SEQUENTIAL,
        "silent fallback is on": enable_fallback,
        "graph capture is on": _entry(options, "ep.dml.enable_graph_capture") == "1",
        "invalid provider option": any(
            provider_options.get(key, valid[0]) not in valid for key, valid in _OPTION_VALUES.items()
        ),
        "IR or opset too new": model.ir_version > 13 or max(opset.version for opset in model.opset_import) > 25,
        "no position_ids": attention and "position_ids" not in [value.name for value in model.graph.input],
        "do_rotary": any(attributes(node).get("do_rotary") for node in attention),
        "softcap": any(attributes(node).get("softcap") for node in attention),
        "packed QKV": any(not node.input[1] for node in attention),
        "g_idx or bias": any(any(node.input[4:]) for node in quantised),
    }


def step_breaches(attention, inputs, outputs):
    pairs = [(inputs[node.input[3 + n]], outputs[node.output[1 + n]]) for node in attention for n in (0, 1)]
    if any(past is not present or not hasattr(past, "adapter") for past, present in pairs):
        return {"past and present are not one buffer on the device": True}
    capacity, mask = pairs[0][0].host.shape[2], inputs["attention_mask"]
    batch, new = inputs["position_ids"].shape
    total = int(mask[0].sum())
    return {
        "a batch": batch > 1,
        "several tokens on top of a past": new > 1 and total > new,
        "the cache overflows": total > capacity,
        "the mask is wider than the cache": mask.shape[1] > capacity,
        "the mask is not ones and then zeros": not mask[0, :total].all(),
        "positions do not follow the past": not np.array_equal(
            inputs["position_ids"][0], np.arange(total - new, total)
        ),
        "a sliding window shorter than the cache": any(
            0 < attributes(node).get("local_window_size", -1) < capacity for node in attention
        ),
    }


def _entry(options, key):
    try:
        return options.get_session_config_entry(key)
    except RuntimeError:
        return None
