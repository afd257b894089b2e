"""What real DirectML refuses, or gets wrong without a word."""

import numpy as np
import onnx
import onnxruntime as ort

_OPTION_VALUES = {
    "performance_preference": ("default", "high_performance", "minimum_power"),
    "device_filter": ("gpu",),
    "disable_metacommands": ("True", "true", "False", "false"),
}
_TAKE_SHAPES = ("GroupQueryAttention", "Reshape")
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


def cannot_be_captured(model):
    """It has a branch, or computes on the GPU with a shape, which the CPU holds."""
    shapes = {name for node in model.graph.node if node.op_type == "Shape" for name in node.output}
    for node in model.graph.node:
        if shapes & {*node.input} and node.op_type in ("Gather", "Cast", "Sub"):
            shapes |= {*node.output}
        elif node.op_type == "If" or (shapes & {*node.input} and node.op_type not in _TAKE_SHAPES):
            return True
    return False


def sharing_breaches(attention, inputs, outputs):
    pairs = [(inputs[node.input[3 + n]], outputs[node.output[1 + n]]) for node in attention for n in (0, 1)]
    is_broken = any(past is not present or not hasattr(past, "adapter") for past, present in pairs)
    return {"past and present are not one buffer on the device": is_broken}


def step_breaches(attention, inputs):
    capacity, mask = inputs[attention[0].input[3]].shape[2], inputs["attention_mask"]
    batch, new = inputs["position_ids"].shape
    total = int(mask[0].sum())
    return {
        # The real one computes rows of equal length rightly, but would compile again for each count of them.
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


def graph_id(run_options):
    try:
        return int(run_options.get_run_config_entry("gpu_graph_id"))
    except (AttributeError, RuntimeError):
        return 0


def entry(options, key):
    try:
        return options.get_session_config_entry(key)
    except RuntimeError:
        return None
