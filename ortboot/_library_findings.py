"""Explains libraries that are not to be had, by what stands in their place.

A finding with no fix is one that a change of packages cures. The caller fills that in.
"""

from collections.abc import Iterator
from typing import NamedTuple

from . import _catalog, _packages
from ._build import Build
from ._catalog import group_of
from ._files import dotted
from ._planner import Copy, Fault, Missing
from ._platform import host
from ._report import Finding, error
from ._survey import Role, Survey

VISUAL_CPP_FIX = (
    "Fix: install the latest Visual C++ Redistributable, and restart the program:\n"
    "  winget install --id Microsoft.VCRedist.2015+.x64"
)


class _Gap(NamedTuple):
    missing: Missing
    rejected: list[tuple[Copy, Fault]]  # Copies of the right name.
    other: Copy | None  # An installation of the wrong version.

    @property
    def kind(self) -> str:
        if group_of(self.missing.name).family in _catalog.VISUAL_CPP:
            return "runtime"
        faults = {fault.kind for _, fault in self.rejected}
        loaded = {fault.kind for copy, fault in self.rejected if copy.loaded}
        in_the_way = "displaced" in faults or loaded & {"other-cuda", "mixed", "stub"}
        if in_the_way and "unloadable" not in loaded:
            return "conflict"
        return "broken" if "unloadable" in faults else "absent"

    @property
    def lines(self) -> list[str]:
        lines = [f"needs  {self.missing.name}  (for {self.missing.needed_by})"]
        for copy, fault in self.rejected[:3]:
            state = "loaded" if copy.loaded else "found "
            lines.append(f"{state} {copy.main.name}  in {copy.folder}, but {fault.text}")
        if self.other and not self.rejected:
            lines.append(f"found  {self.other.main.name}  in {self.other.folder}")
        return lines


def explain(survey: Survey, build: Build) -> Iterator[Finding]:
    """One finding for each kind of gap."""
    gaps = [
        _gap(survey, missing)
        for missing in {m.name: m for m in survey.missing(fatal=True)}.values()
    ]

    def of(kind: str) -> list[_Gap]:
        return [gap for gap in gaps if gap.kind == kind]

    def lines(kind: str) -> list[str]:
        return list(dict.fromkeys(line for gap in of(kind) for line in gap.lines))

    if of("runtime"):
        least = f", version {dotted(build.visual_cpp)} or later" if build.visual_cpp else ""
        lead = f"{build} cannot run without the Visual C++ runtime{least}."
        yield error("import-failed", lead, *lines("runtime"), fix=VISUAL_CPP_FIX)
    if of("conflict"):
        lead = f"This process has already loaded a library that {build} cannot use."
        by_torch = any(c.loaded and c.torch for gap in of("conflict") for c, _ in gap.rejected)
        fix = (
            "Fix: load ortboot's choice first, at the top of the program:\n"
            "  import ortboot; ortboot.preload()"
        )
        yield error("library-conflict", lead, *lines("conflict"), fix="" if by_torch else fix)
    if of("broken"):
        yield error("library-unloadable", "A library cannot be loaded.", *lines("broken"))
    if mismatches := [(gap.missing, gap.other) for gap in of("absent") if gap.other]:
        wanted, copy = min(mismatches, key=lambda pair: pair[1].group.family != "cublas")
        yield error("library-wrong-version", _mismatch(build, wanted, copy), *lines("absent"))
    elif of("absent"):
        titles = ", ".join(dict.fromkeys(_catalog.title(gap.missing.name) for gap in of("absent")))
        whole = "a complete " * any(
            f.kind == "incomplete" for g in of("absent") for _, f in g.rejected
        )
        lead = f"{build}, built for CUDA {build.cuda}, cannot find {whole}{titles}."
        yield error("library-missing", lead, *lines("absent"))


def _gap(survey: Survey, missing: Missing) -> _Gap:
    missing = missing._replace(needed_by=missing.needed_by or _asker(survey, missing.name))
    group = group_of(missing.name)
    kin = [(c, fault) for c, fault in survey.plan.passed_over if c.group.family == group.family]
    rejected = [(copy, fault) for copy, fault in kin if copy.group == group]
    others = [copy for copy, fault in kin if copy.group != group or fault.kind == "other-cuda"]
    # A stray CUDA runtime or NVRTC, which many programs bring, is no installation.
    telling = group.family in ("cublas", "cudnn", "nvinfer")
    half_there = any(fault.kind == "incomplete" for _, fault in rejected)
    return _Gap(missing, rejected, others[0] if others and telling and not half_there else None)


def _asker(survey: Survey, name: str) -> str:
    if survey.needs[name] is Role.IMPORT:
        return "import onnxruntime"
    for_cuda = survey.needs[name] is Role.LAZY or (survey.build and name in survey.build.cuda_needs)
    return host.PROVIDER.format("cuda" if for_cuda else "tensorrt")


def _mismatch(build: Build, missing: Missing, copy: Copy) -> str:
    title, version = _catalog.title(missing.name), group_of(missing.name).version
    if copy.group.family == "cublas":
        wants, has = f"CUDA {build.cuda}", f"CUDA {copy.cuda}"
    elif version == copy.group.version:
        wants, has = f"CUDA {build.cuda}", f"a {title} for CUDA {copy.cuda}"
    else:  # TensorRT 8 has no version in its names on Windows.
        wants, has = f"{title} {version or 8}", f"{title} {copy.group.version or 8}"
    torch = _packages.everywhere().get("torch") if copy.torch else None
    origin = f" (installed with torch {torch.version})" if torch else ""
    return f"{build} is built for {wants}, but this environment has {has}{origin}."
