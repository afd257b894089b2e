"""Describes the installed onnxruntime packages and GPU providers, for the diagnostic `doctor` command."""

from importlib.metadata import packages_distributions, version

import onnxruntime as ort

from engine.core.requests.load_options import PROVIDER_TITLES
from engine.runtime.installation import is_installed
from engine.runtime.providers import GPUS, VENDORS, offered_vendors


def runtime_facts() -> dict[str, str]:
    packages = sorted(set(packages_distributions().get("onnxruntime", [])))
    facts = {"onnxruntime": f"{ort.__version__}, from {', '.join(f'{name} {version(name)}' for name in packages)}"}
    if len(packages) > 1:
        facts["PROBLEM"] = f"{' and '.join(packages)} overwrite each other's files. Uninstall all, then install one."
    offered = offered_vendors()
    for gpu in (*GPUS, *(vendor for vendor in VENDORS if vendor.name in offered or is_installed(vendor.name))):
        if reason := gpu.why_unavailable():
            facts[PROVIDER_TITLES[gpu.name]] = f"not available. {reason}"
        else:
            facts[PROVIDER_TITLES[gpu.name]] = f"available on {'; '.join(gpu.adapters()) or 'an unknown adapter'}"
    return facts
