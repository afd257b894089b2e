"""Where the providers that are plugged into onnxruntime are looked for."""

import sys

import onnxruntime as ort

from engine.runtime.providers import provider_named, windows_ml


def test_windows_ml_is_asked_about_a_vendors_provider_but_never_about_webgpu(monkeypatch):
    asked = []

    def catalogue():
        asked.append(True)
        return {"webgpu": False, "qnn": False}

    monkeypatch.setattr(windows_ml, "catalogue", catalogue)
    monkeypatch.setattr(ort, "get_available_providers", list)
    monkeypatch.setattr(ort, "get_ep_devices", list)
    for package in ("onnxruntime_ep_webgpu", "onnxruntime_webgpu", "onnxruntime_ep_qnn", "onnxruntime_qnn"):
        monkeypatch.setitem(sys.modules, package, None)
    assert "--runtime webgpu" in provider_named("webgpu", allow_unavailable=True).why_unavailable()
    assert not asked
    assert "doctor --download qnn" in provider_named("qnn", allow_unavailable=True).why_unavailable()
