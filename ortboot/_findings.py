"""From a survey to its causes: the root cause first, and none of its consequences."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from . import _build, _catalog, _driver, _driver_findings, _library_findings, _survey
from ._build import Build
from ._catalog import group_of
from ._report import Finding, error, render
from ._survey import Role, Survey

_PACKAGES = ""  # Stands for the one change of packages that cures all such findings together.
_NUMPY_TOO_NEW = "it is built for NumPy 1, and NumPy 2 is installed"


def explain(survey: Survey) -> list[Finding]:
    """Why the GPU cannot work. Empty if nothing known stands in its way."""
    build = survey.build
    found = [*_own_files(build), *_driver_findings.explain(survey)]
    if build and not build.damage:
        found += _unsupported(survey, "provider")
        # Another build would need other libraries, so this one's are beside the point.
        if not survey.driver_too_old and not survey.unsuitable_kernels("provider"):
            found += _library_findings.explain(survey, build)
            # A provider that links cuDNN starts it for every model.
            if "cudnn" in (*survey.used, *(group_of(n).family for n in survey.names(Role.LINK))):
                found += _unsupported(survey, "cudnn")
        if survey.import_error is not None and survey.plan.has(survey.names(Role.IMPORT)):
            found.insert(0, _import_failure(build, survey.import_error))
        elif build.numpy_is_too_new():
            lead = f"{build} would crash at its first run: {_NUMPY_TOO_NEW}."
            found.insert(0, error("import-failed", lead))
    return _with_fix(survey, found)


def warnings(survey: Survey) -> list[Finding]:
    """What is amiss in an environment that works."""
    build, found = survey.build, []
    if build and len(build.packages) > 1 and len(build.wheels) > 1:
        message = f"{_rivals(build)} The GPU build is on top, until either is upgraded or removed."
        found.append(Finding("package-conflict", "warning", message, _PACKAGES))
    for missing in survey.missing(fatal=False):
        family = group_of(missing.wanted).family
        if family == "nvrtc" and build and (build.cuda or 0) < 12:
            continue  # These builds use none of cuDNN's compiled-on-demand kernels.
        users = "Rfft and Irfft nodes" if family == "cufft" else "some fused kernels"
        message = (
            f"{_catalog.title(missing.wanted)} ({missing.name}) is absent. Only {users} use it."
        )
        found.append(Finding("library-missing", "warning", message, _PACKAGES))
    return _with_fix(survey, found) + torch_conflict(survey)


def torch_conflict(survey: Survey) -> list[Finding]:
    theirs = survey.torch_cudnn_displaced
    if not theirs:
        return []
    why = next(fault.text for copy, fault in survey.plan.passed_over if copy is theirs)
    message = (
        f"torch's cuDNN cannot serve {survey.build} ({why}), and torch may refuse another one in "
        "its process. So only session() and preload() load that other one."
    )
    fix = "Fix: install builds of torch and onnxruntime-gpu for the same CUDA major."
    return [Finding("library-conflict", "warning", message, fix)]


def explain_import(failure: BaseException) -> str:
    """Why `import onnxruntime` raised this."""
    survey = _survey.take(_build.read(), _driver.inspect(), tensorrt=False)
    findings = explain(survey._replace(import_error=f"{type(failure).__name__}: {failure}"))
    return render([f for f in findings if f.code != "driver-missing"]) or str(failure)


def describe_gpus(survey: Survey) -> tuple[str, ...]:
    lines = []
    for index, gpu in enumerate((survey.driver and survey.driver.gpus) or ()):
        has = (
            "no kernels"
            if survey._replace(device_id=index).unsuitable_kernels("provider")
            else "kernels"
        )
        built = survey.build and survey.build.cuda
        lines.append(f"{gpu}; the build has {has} for it" if built else str(gpu))
    return tuple(lines)


def _with_fix(survey: Survey, findings: list[Finding]) -> list[Finding]:
    if all(finding.fix for finding in findings):
        return findings
    from . import _fixes  # It imports `packaging`, which a sound start need not pay for.

    fix = _fixes.describe(survey)
    return [Finding(f.code, f.severity, f.message, f.fix or fix) for f in findings]


def _own_files(build: Build | None) -> Iterator[Finding]:
    if build is None:
        yield error("onnxruntime-missing", "onnxruntime is not installed.")
    elif build.damage and len(build.wheels) > 1:
        yield error("package-conflict", f"{_rivals(build)} Here, {build.damage}.")
    elif build.damage and build.damage.endswith(" gone"):
        cause = "That happens when onnxruntime or onnxruntime-gpu is uninstalled beside the other."
        yield error("package-conflict", f"{build} is incomplete: {build.damage}. {cause}")
    elif build.damage:
        yield error("library-unloadable", f"{build} is damaged: {build.damage}.")
    elif not build.provider:
        yield error("cpu-build", f"{build} is built without CUDA. The GPU needs onnxruntime-gpu.")


def _rivals(build: Build) -> str:
    from . import _requirements

    names = [package.name for package in build.packages]
    text = f"{' and '.join(names)} are installed into one folder, and overwrite each other."
    for name in names:
        if not name.endswith("-gpu") and (askers := _requirements.who_requires(name)):
            text += f" {name} was asked for by {', '.join(askers)}."
    return text


def _import_failure(build: Build, text: str) -> Finding:
    if "executable stack" in text:
        cause = "it asks for an executable stack, which glibc 2.41 and later refuse"
        fix = (
            "Fix: use onnxruntime-gpu 1.17 or later, or:\n"
            "  export GLIBC_TUNABLES=glibc.rtld.execstack=2"
        )
    elif "GLIBCXX_" in text or "CXXABI_" in text:
        cause = "the libstdc++ in this process is too old"
        fix = (
            "Fix: upgrade that libstdc++, or take its folder off LD_LIBRARY_PATH. In conda:\n"
            "  conda install -c conda-forge libstdcxx-ng"
        )
    elif "DLL load failed" in text:
        cause, fix = (
            "the Visual C++ runtime is missing or too old",
            _library_findings.VISUAL_CPP_FIX,
        )
    elif build.numpy_is_too_new():
        cause, fix = _NUMPY_TOO_NEW, _PACKAGES
    else:
        cause, fix = "it, or a package that it needs, is broken", _PACKAGES
    return error("import-failed", f"{build} cannot be imported: {cause}.", text.strip(), fix=fix)


def _unsupported(survey: Survey, of: Literal["provider", "cudnn"]) -> list[Finding]:
    kernels, cudnn = survey.unsuitable_kernels(of), survey.chosen("cudnn")
    if not kernels:
        return []
    who = str(survey.build)
    if of == "cudnn" and cudnn:
        who = f"cuDNN {cudnn.version or cudnn.group.version}, in {cudnn.folder},"
    has = f"it has {', '.join(map(str, kernels))}"
    return [error("gpu-unsupported", f"{who} has no kernels for {survey.gpu}.", has)]
