"""What is wrong with onnxruntime's own files, or with its import."""

from __future__ import annotations

import os

from ..._advice import fixable, owner, placeholder
from ..._advice.change import CPU_WHEEL, Advice
from ..._advice.requirements import who_requires
from ..._diagnosis import problems
from ..._gpu.described import doctor_command
from ..._gpu.driver import Driver
from ..._locate import Setup
from ..._locate.installation import Installation, rtx_packages
from ..._system.environment import in_notebook
from ..._system.files import identity
from .. import fixes
from ..words import Words, cannot_be_imported, lines, word
from .of_libraries import UPGRADE_LIBSTDCXX

_NUMPY_TOO_NEW = "it is built for NumPy 1, and NumPy 2 is installed"
_DAMAGE = {
    "files-gone": "some of its files are gone",
    "provider-gone": "its CUDA provider is gone",
    "overwritten": "one wheel's files have replaced the other's",
}


@word.register
def _not_installed(problem: problems.NotInstalled, setup: Setup, driver: Driver) -> Words:
    for left in placeholder.standalone():
        return Words(
            f"onnxruntime is not installed. The onnxruntime {left.version} that installers list is "
            "a placeholder from an earlier `doctor --fix`, with no files. It keeps them from "
            "installing the real one."
        )

    if owner.project_keeps_cpu_wheel_out():
        return Words(
            "onnxruntime is not installed. This project's [tool.uv] keeps the CPU wheel out, and "
            "what was synced does not name onnxruntime-gpu. For the CPU wheel, delete the "
            "onnxruntime entries there."
        )

    advice = Advice(
        "for that package, install its makers' own CUDA build. If your own code "
        "imports onnxruntime:",
        "ortboot install",
    )
    return Words(lines("onnxruntime is not installed.", *_private_copies()), advice)


@word.register
def _cpu_wheel_missing(problem: problems.CpuWheelMissing, setup: Setup, driver: Driver) -> Words:
    if not fixable.can_add_cpu_wheel():
        return _not_installed(problems.NotInstalled(), setup, driver)
    advice = Advice(
        "this machine has no NVIDIA GPU, so install the CPU build:", *fixes.to_add_build(CPU_WHEEL)
    )
    return Words("onnxruntime is not installed.", advice)


@word.register
def _cpu_wheel_unusable(problem: problems.CpuWheelUnusable, setup: Setup, driver: Driver) -> Words:
    if problem.error is None:
        words = _numpy_too_new(problems.NumpyTooNew(), setup, driver)
    else:
        words = _import_failed(problems.ImportFailed(error=problem.error), setup, driver)
    if fixable.by_packages(problem, setup, driver):
        return words

    if setup.installation.numpy_is_too_new:
        advice = Advice("install a release for NumPy 2:", *fixes.to_add_build(f"{CPU_WHEEL}>=1.19"))
        return Words(words.message, advice)
    return Words(
        words.message, Advice("install it again:", *fixes.to_reinstall(setup.installation))
    )


@word.register
def _to_install(problem: problems.ToInstall, setup: Setup, driver: Driver) -> Words:
    return _not_installed(problems.NotInstalled(), setup, driver)


@word.register
def _to_reinstall(problem: problems.ToReinstall, setup: Setup, driver: Driver) -> Words:
    if problem.error is not None:
        return _import_failed(problems.ImportFailed(error=problem.error), setup, driver)
    if setup.installation.damage:
        return _damaged(problems.Damaged(), setup, driver)
    return _numpy_too_new(problems.NumpyTooNew(), setup, driver)


@word.register
def _cpu_build(problem: problems.CpuBuild, setup: Setup, driver: Driver) -> Words:
    lead = f"{setup.installation} is built without CUDA. The GPU needs onnxruntime-gpu."
    return Words(lines(lead, *_private_copies()))


@word.register
def _other_build(problem: problems.OtherBuild, setup: Setup, driver: Driver) -> Words:
    if rtx_packages(setup.installation):
        return name_the_rtx_plugin(setup.installation)
    return Words(
        f"{setup.installation} is built for other hardware, and has no CUDA provider.",
        Advice(
            "ask for the best provider that is here:", 'ortboot.session(model, providers="auto")'
        ),
    )


def name_the_rtx_plugin(installation: Installation) -> Words:
    return Words(
        f"{installation} has no CUDA provider. It reaches the GPU through the TensorRT-RTX plugin.",
        Advice(
            "ask for that by name. `ortboot doctor` tells whether it works.",
            'ortboot.session(model, providers=["NvTensorRTRTXExecutionProvider"])',
        ),
    )


@word.register
def _hidden(problem: problems.Hidden, setup: Setup, driver: Driver) -> Words:
    installation = setup.installation
    in_front = os.path.dirname(installation.folder)
    message = (
        f"{installation}, built without CUDA, in {in_front}, hides the GPU build in {problem.site}."
    )

    python_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if identity(in_front) in map(identity, python_path):
        advice = Advice(f"take {in_front} off PYTHONPATH, or remove the onnxruntime there.")
    else:
        advice = Advice(f"remove the onnxruntime in {in_front}, which is earlier on sys.path.")
    return Words(message, advice)


@word.register
def _restart_needed(problem: problems.RestartNeeded, setup: Setup, driver: Driver) -> Words:
    process = "the kernel" if in_notebook() else "the program"
    return Words(
        f"This process still holds {', '.join(problem.replaced)}, since replaced on the disk.",
        Advice(f"restart {process}. What is installed now needs no other change."),
    )


@word.register
def _overwritten(problem: problems.Overwritten, setup: Setup, driver: Driver) -> Words:
    message = f"{_two_builds(setup.installation)} Here, {_damage(setup.installation)}."
    return Words(message)


@word.register
def _rescued(problem: problems.Rescued, setup: Setup, driver: Driver) -> Words:
    outcome = "This session has the GPU, but those that others make stay on the CPU."
    return Words(lines(_two_builds(setup.installation), outcome))


@word.register
def _shared_folder(problem: problems.SharedFolder, setup: Setup, driver: Driver) -> Words:
    outcome = "The GPU build is on top, until either is upgraded or removed."
    return Words(f"{_two_builds(setup.installation)} {outcome}")


@word.register
def _incomplete(problem: problems.Incomplete, setup: Setup, driver: Driver) -> Words:
    return Words(
        f"{setup.installation} is incomplete: {_damage(setup.installation)}. That happens when "
        "onnxruntime or onnxruntime-gpu is uninstalled beside the other."
    )


@word.register
def _foreign_module(problem: problems.ForeignModule, setup: Setup, driver: Driver) -> Words:
    module = os.path.basename(problem.path)
    message = f"{setup.installation} has no CUDA provider: its {module} is another build's."
    return Words(message)


@word.register
def _damaged(problem: problems.Damaged, setup: Setup, driver: Driver) -> Words:
    message = f"{setup.installation} is damaged: {_damage(setup.installation)}."
    return Words(message)


@word.register
def _numpy_too_new(problem: problems.NumpyTooNew, setup: Setup, driver: Driver) -> Words:
    message = f"{setup.installation} would crash at its first run: {_NUMPY_TOO_NEW}."
    return Words(message)


@word.register
def _executable_stack(problem: problems.ExecutableStack, setup: Setup, driver: Driver) -> Words:
    cause = "it asks for an executable stack, which glibc 2.41 and later refuse"
    return Words(cannot_be_imported(setup.installation, cause, problem.error))


@word.register
def _old_libstdcxx(problem: problems.OldLibstdcxx, setup: Setup, driver: Driver) -> Words:
    cause = "the libstdc++ in this process is too old"
    return Words(cannot_be_imported(setup.installation, cause, problem.error), UPGRADE_LIBSTDCXX)


@word.register
def _import_failed(problem: problems.ImportFailed, setup: Setup, driver: Driver) -> Words:
    cause = "it, or a package that it needs, is broken"
    if setup.installation.numpy_is_too_new:
        cause = _NUMPY_TOO_NEW
    return Words(cannot_be_imported(setup.installation, cause, problem.error))


@word.register
def _telemetry_crashes(problem: problems.TelemetryCrashes, setup: Setup, driver: Driver) -> Words:
    return Words(
        f"{setup.installation} crashes as it is imported here: with no /etc/machine-id, its "
        "telemetry runs /bin/sh, and there is none.",
        Advice(
            "upgrade it to 1.30 or later, or switch its telemetry off. In a Dockerfile:",
            "ENV ORT_DISABLE_TELEMETRY=1",
        ),
    )


@word.register
def _skips_cuda(problem: problems.SkipsCuda, setup: Setup, driver: Driver) -> Words:
    return Words(
        f"TensorRT cannot be used here, and {setup.installation} then skips CUDA too: a program "
        "that lists TensorRT, CUDA and the CPU, as get_available_providers() does, gets the CPU.",
        Advice(
            "leave TensorRT out of the list, or upgrade to 1.24 or later. Or start the program "
            "with `ortboot run --require-gpu`, or with:",
            "import ortboot; ortboot.patch(require_gpu=True)",
        ),
    )


@word.register
def _fix_cut_off(problem: problems.FixCutOff, setup: Setup, driver: Driver) -> Words:
    return Words(
        "An earlier `doctor --fix` was cut off, as it changed the packages. "
        f"What it kept is in {problem.folder}.",
        _fix_again(driver),
    )


@word.register
def _fix_left_files(problem: problems.FixLeftFiles, setup: Setup, driver: Driver) -> Words:
    return Words(
        "An earlier `doctor --fix` was cut off, with the packages whole. "
        f"What it kept is in {problem.folder}.",
        _fix_again(driver),
    )


@word.register
def _later_fix(problem: problems.FixOfLaterRelease, setup: Setup, driver: Driver) -> Words:
    return Words(
        f"A later ortboot's `doctor --fix` was cut off. What it kept is in {problem.folder}.",
        Advice(f"upgrade ortboot, and run `{doctor_command(driver, '--fix')}` again."),
    )


def _fix_again(driver: Driver) -> Advice:
    return Advice("this clears that up, and goes on:", doctor_command(driver, "--fix"))


def _damage(installation: Installation) -> str:
    if not installation.damage:  # Two builds for other hardware share the folder.
        return _DAMAGE["overwritten"]
    return _DAMAGE.get(installation.damage.kind, installation.damage.detail)


def _private_copies() -> list[str]:
    return [
        f"{package.name} {package.version} brings its own copy, which ortboot cannot fix."
        for package in fixable.packages_with_own_onnxruntime()
    ]


def _two_builds(installation: Installation) -> str:
    both = " and ".join(f"{package.name} {package.version}" for package in installation.packages)
    text = f"{both} are installed into one folder, and overwrite each other."
    has_cpu_wheel = any(package.name == CPU_WHEEL for package in installation.packages)
    if has_cpu_wheel and (dependants := who_requires(CPU_WHEEL)):
        text += f" onnxruntime was asked for by {', '.join(dependants)}."
    return text
