"""The ways in which the double's device can fail, as a test's scenario asks."""

import os
import time

from onnxruntime.capi.onnxruntime_pybind11_state import Fail

SENTENCES = {"cp932": "GPU がこれ以上コマンドに応答しません", "cp1251": "Графический процессор не отвечает"}


def device_error(code, form="RuntimeError"):
    """Worded as in the reports. The address holds another code's digits."""
    start = f"DmlCommandRecorder.cpp(371)\\onnxruntime.dll!8007000E: (caller: 7FF8) Exception(1) tid(4a2c) {code} "
    if form in SENTENCES:
        data = start.encode() + SENTENCES[form].encode(form)
        return UnicodeDecodeError("utf-8", data, len(start), len(start) + 1, "invalid start byte")
    return {"RuntimeError": RuntimeError, "Fail": Fail}[form](f"Error in execution: {start}The GPU will not respond.")


def capture_refusal():
    return Fail(
        "[ONNXRuntimeError] : 1 : FAIL : This session cannot use the graph capture feature as requested by the user  "
        "as all compute graph nodes have not been partitioned to the DmlExecutionProvider"
    )


def applies(fault, moment, facts):
    """A fault has a moment (`at`), and conditions: least values for the facts, and the session's modes."""
    is_wanted = all(fault.get(mode, facts[mode]) == facts[mode] for mode in ("metacommands", "captures"))
    least = all(facts.get(name, -1) >= value for name, value in fault.get("least", {}).items())
    return fault["at"] == moment and is_wanted and least


def strike(fault):
    """Returns only for the faults that are not fatal."""
    if "code" in fault:
        raise device_error(fault["code"], fault.get("form", "RuntimeError"))
    time.sleep(fault.get("sleeps", 0))
    if fault.get("dies"):
        os._exit(5)
