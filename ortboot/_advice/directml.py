"""The change to onnxruntime-directml, which has a provider for any GPU of a Windows machine."""

from __future__ import annotations

from .._locate.installation import Installation
from .._system import shell
from . import commands, owner, placeholder, requirements
from .change import CPU_WHEEL, DIRECTML_WHEEL, Advice, PackageChange


def change_for(installation: Installation) -> PackageChange:
    """Raises Advice where that change is the user's to make."""
    change = PackageChange(
        remove=(*placeholder.standalone(), *installation.packages),
        install=(DIRECTML_WHEEL,),
        version=installation.version,
    )
    if owner.is_conda_build(installation):
        raise _in_conda()
    if owner.uv_project():
        raise _in_uv_project(installation)

    pins = requirements.met_today(requirements.installed_pins())
    if broken := requirements.broken_by_removal(pins, change):
        raise Advice(
            f"{DIRECTML_WHEEL} would suit this machine, but {requirements.listed(broken)}. "
            "Install that package's variant for DirectML or for the CPU, and run this again."
        )
    return change


def _in_conda() -> Advice:
    wheel = PackageChange(install=(DIRECTML_WHEEL,))
    return Advice(
        "conda-forge has no build with DirectML, so take the wheel:",
        *shell.lines(commands.conda_remove(CPU_WHEEL), *commands.for_change(wheel)),
    )


def _in_uv_project(installation: Installation) -> Advice:
    """The project may serve other Windows machines too, whose GPUs only its owner knows."""
    edit = "in pyproject.toml, add:"
    if installation.has_gpu_wheel:
        edit = "in pyproject.toml, take onnxruntime-gpu out for Windows, and add:"

    steps = [["uv", "add", f"{DIRECTML_WHEEL}; sys_platform == 'win32'"]]
    # `uv add` would leave the old build, and a later sync would take the shared files with it.
    if installed := [wheel.name for wheel in installation.wheels]:
        steps.insert(0, [*commands.uv_pip("uv", "uninstall"), *installed])
    return Advice(
        edit,
        "[tool.uv]",
        f"""override-dependencies = ["{CPU_WHEEL}; sys_platform != 'win32'"]""",
        "# Then, in the project:",
        *shell.lines(*steps),
    )
