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


def applies(fault, moment, facts):
    """A fault has a moment (`at`), and conditions: least values for the facts, and `metacommands`."""
    wanted = fault.get("metacommands", facts["metacommands"])
    least = all(facts.get(name, -1) >= value for name, value in fault.get("least", {}).items())
    return fault["at"] == moment and wanted == facts["metacommands"] and least


def strike(fault):
    """Returns only for the faults that are not fatal."""
    if "code" in fault:
        raise device_error(fault["code"], fault.get("form", "RuntimeError"))
    if fault.get("dies"):
        os._exit(5)
    time.sleep(fault.get("sleeps", 0))
