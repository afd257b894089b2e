"""Runs a bundle's own Python on its cases, in a real onnxruntime-genai that has an environment of its own."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from engine.core.environments import ChildFailedError, ToolEnvironment, reports_from
from engine.core.errors import EngineError, InputError
from engine.core.requests.events import Progress, Report
from engine.shipping import verify_child
from engine.shipping.bundle_format import CASES_NAME, BundleManifest, RecordedCase, read_manifest, read_recorded_cases

_REQUIREMENT = re.compile(r"onnxruntime[a-z-]*(\[cuda,cudnn\])?(==[\w.*]+)?")


@dataclass(frozen=True)
class Rerun:
    """A case's reply in onnxruntime-genai, or the `error` that it raised."""

    case: RecordedCase
    text: str = ""
    calls: list[dict[str, Any]] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)
    is_complete: bool = False
    first_token_seconds: float = 0
    later_seconds: float = 0
    error: str = ""

    @property
    def is_same(self) -> bool:
        ours = (self.case.token_ids, self.case.reply, self.case.calls)
        return not self.error and (self.token_ids, self.text, self.calls) == ours


@dataclass(frozen=True)
class Verification:
    """What a bundle did in onnxruntime-genai. `package` names that, with its version."""

    manifest: BundleManifest
    reruns: list[Rerun]
    package: str
    load_seconds: float
    peak_memory_bytes: int

    @property
    def same(self) -> int:
        return sum(one.is_same for one in self.reruns)

    @property
    def first_token_seconds(self) -> float | None:
        """The median wait for a reply's first token."""
        waits = [one.first_token_seconds for one in self.reruns if one.token_ids]
        return median(waits) if waits else None

    @property
    def tokens_per_second(self) -> float | None:
        """The speed after the first token. It is unknown if no reply has a second."""
        timed = [one for one in self.reruns if one.token_ids[1:] and one.later_seconds]
        return sum(len(one.token_ids) - 1 for one in timed) / sum(one.later_seconds for one in timed) if timed else None


def environment_for(manifest: BundleManifest, version: str = "") -> ToolEnvironment:
    """Returns the environment with the bundle's pinned packages, or with another `version` of onnxruntime-genai."""
    if version and not re.fullmatch(r"\d+\.\d+(\.\w+)*", version):
        raise InputError(f"{version} is not a version of onnxruntime-genai. Give one such as 0.17.1.")
    if not manifest.requirements or not all(map(_REQUIREMENT.fullmatch, manifest.requirements)):
        raise InputError("The bundle's requirements are not packages of onnxruntime. Export it again.")
    if sys.platform != "win32" and (manifest.windows_ml or manifest.provider == "dml"):
        raise InputError(f"{manifest.requirements[0]} exists only for Windows. Verify the bundle there.")
    genai, *companions = manifest.requirements
    if version:  # It chooses its own onnxruntime.
        genai = f"{genai.partition('==')[0]}=={version}"
        companions = [one for one in companions if not one.startswith("onnxruntime==")]
    return ToolEnvironment("genai", (genai, *companions, "psutil"))


def rerun_bundle(folder: Path, version: str, report: Report, is_cancelled: Callable[[], bool]) -> Verification:
    """Installs the bundle's packages if need be, and runs its cases. Raises EngineError if its program fails."""
    manifest, cases = read_manifest(folder), read_recorded_cases(folder)
    if not cases:
        raise InputError(f"{folder / CASES_NAME} has no cases, so there is nothing to verify. Export it with --cases.")
    environment = environment_for(manifest, version)
    package = environment.requirements[0].replace("==", " ")
    if not environment.is_installed:
        report(Progress(phase="installing", detail=package))
        environment.install(is_cancelled)
    rows: list[dict[str, Any]] = []
    report(Progress(phase="rerunning", detail=package, total=len(cases)))
    try:
        command: list[str | Path] = [environment.python, verify_child.__file__, folder.resolve()]
        for row in reports_from(command, is_cancelled, verify_child.MARK):
            rows.append(row)
            report(Progress(phase="rerunning", detail=package, done=len(rows), total=len(cases)))
    except ChildFailedError as error:
        when = f"at case {len(rows) + 1}" if rows else "before its first reply"
        raise EngineError(f"The bundle's Python failed in {package}, {when}: {error}.") from None
    known = Rerun.__annotations__
    reruns = [
        Rerun(case, **{name: value for name, value in row.items() if name in known})
        for case, row in zip(cases, rows, strict=True)
    ]
    return Verification(manifest, reruns, package, rows[-1]["load_seconds"], rows[-1]["peak_memory_bytes"])
