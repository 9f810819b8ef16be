"""A change of packages as a finding prints it, in the terms of the tool that owns the packages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._advice import owner, placeholder, requirements
from .._advice.change import CPU_WHEEL, GPU_WHEELS, OVERRIDE_CUDA, PackageChange
from .._advice.commands import find_uv, for_change, pip, with_pip
from .._advice.torch import installed_torch
from .._gpu.described import doctor_command
from .._gpu.driver import Driver
from .._locate.installation import Installation
from .._system import environment, shell
from .._system.packages import Package
from .words import lines

_NEVER = "sys_platform == 'never'"  # A marker with which a requirement asks for nothing.


class _Recipe(NamedTuple):
    """What to do in a project: an edit (a sentence, and then the lines to add), and commands."""

    edit: list[str]
    commands: list[list[str]]


def describe(change: PackageChange, installation: Installation, driver: Driver) -> str:
    """The fix, as text that ends in something to paste."""
    fix_command = doctor_command(driver, "--fix")
    lead = "Fix:"
    if installed_torch(installation):
        lead = "Fix, leaving torch as it is:"

    if owner.is_temporary():
        return _in_temporary(change, lead, fix_command)

    if tool := owner.project_tool():
        return _in_project_of(tool, change, lead)

    if any(name.startswith("tensorrt") for name in change.requirements):
        return _with_tensorrt(change, lead, fix_command)

    project = owner.uv_project()
    if project and not change.conda:
        asked = ", ".join(change.install)
        if change.excluded:
            asked += f", without {' and '.join(change.excluded)}"
        return lines(
            f"{lead} `uv sync` and `uv run` undo a change that is not in "
            f"{project / 'pyproject.toml'}. This offers to ask there for {asked}:",
            fix_command,
        )

    if environment.in_notebook():
        return lines(f"{lead} run this in a cell, and restart the kernel:", *by_hand(change))
    if not change.conda and owner.wheel_installer() == "uv" and not find_uv():
        return lines(
            f"{lead} put uv on PATH, and run `{fix_command}`. Or, from pip's own index:",
            *by_hand(change),
        )
    return lines(
        f"{lead} either `{fix_command}`, which keeps other packages' pins, or by hand:",
        *by_hand(change),
    )


def _in_temporary(change: PackageChange, lead: str, fix_command: str) -> str:
    """uv makes such an environment from what is asked of it, so that is what must change."""
    lead = f"{lead} no change lasts in this temporary environment of uv's."
    if change.remove:  # `--with` can only add.
        return lines(
            f"{lead} Add your packages and ortboot to a project (`uv init` makes one). There:",
            f"uv run {fix_command}",
        )
    in_project = lines(f"{lead} In a project:", *shell.lines(["uv", "add", *change.install]))
    each_time = lines("Or in each run, in place of any --with for these:", *by_hand(change))
    return f"{in_project}\n{each_time}"


def _with_tensorrt(change: PackageChange, lead: str, fix_command: str) -> str:
    """To the doctor TensorRT is optional, so its `--fix` does not install that."""
    lead = f"{lead} leave TensorrtExecutionProvider out of the providers, or install TensorRT:"
    if not owner.uv_project():
        return lines(lead, *by_hand(change))

    tensorrt = [text for text in change.install if text.startswith("tensorrt")]
    commands = shell.lines(["uv", "add", *tensorrt])
    if len(tensorrt) < len(change.install):
        return lines(lead, fix_command, *commands)
    return lines(lead, *commands)


def by_hand(change: PackageChange) -> list[str]:
    """The lines that make the change: for a notebook's cell, or else for the shell."""
    if environment.in_notebook() and not owner.is_temporary():
        return list(_magics(change))
    setting = []
    if change.override_cuda:
        setting = shell.lines(setting=(OVERRIDE_CUDA, change.override_cuda))
    return [*setting, *shell.lines(*for_change(change))]


def to_add_build(requirement: str) -> list[str]:
    """The lines that install a build which `doctor --fix` would not choose."""
    return to_add(requirement, in_place_of=tuple(placeholder.standalone()))


def to_add(requirement: str, in_place_of: tuple[Package, ...] = ()) -> list[str]:
    """The lines that install a package, with the tool that this environment has."""
    if tool := owner.project_tool():
        return [shell.line([tool, "add", requirement])]
    if owner.uv_project():
        return [shell.line(["uv", "add", requirement])]
    return by_hand(PackageChange(remove=in_place_of, install=(requirement,)))


def to_reinstall(installation: Installation) -> list[str]:
    """The lines that install the same release again."""
    same_release = f"{wheel_of(installation)}=={installation.version}"
    return by_hand(PackageChange(remove=installation.packages, install=(same_release,)))


def wheel_of(installation: Installation) -> str:
    """Of two in one folder, the accelerated build's name is the longer."""
    return max((package.name for package in installation.packages), key=len, default=CPU_WHEEL)


def _magics(change: PackageChange) -> Iterator[str]:
    """%pip reaches the kernel's own environment, as long as that has pip."""
    commands = for_change(change)
    if owner.has_pip() and not change.conda:
        commands = with_pip(change)

    if change.override_cuda:
        yield f"%env {OVERRIDE_CUDA}={change.override_cuda}"
    for command in commands:
        if command[: len(pip())] == pip():
            yield "%" + shell.line(["pip", *command[len(pip()) :]])
        else:
            yield "!" + shell.line(command)


def _in_project_of(tool: str, change: PackageChange, lead: str) -> str:
    """The edit that lasts with Poetry, PDM or pixi. ortboot only prints these."""
    keep_cpu_wheel_out = CPU_WHEEL in change.excluded
    if change.requirements.keys() & GPU_WHEELS and requirements.who_requires(CPU_WHEEL):
        keep_cpu_wheel_out = True
    recipe_for = {"pixi": _for_pixi, "pdm": _for_pdm, "poetry": _for_poetry}[tool]
    recipe = recipe_for(change, keep_cpu_wheel_out)

    commands = shell.lines(*recipe.commands)
    if not recipe.edit:
        return lines(f"{lead} in the project:", *commands)
    sentence, *added = recipe.edit
    return lines(f"{lead} {sentence}", *added) + "\n" + lines("Then, in the project:", *commands)


def _for_pixi(change: PackageChange, keep_cpu_wheel_out: bool) -> _Recipe:
    add = ["pixi", "add"]
    if not change.conda:
        add.append("--pypi")
    commands = [[*add, *change.install]]
    if change.remove or change.fresh:
        commands.append(["pixi", "reinstall"])

    edit = []
    if keep_cpu_wheel_out:
        edit = [
            "add this to pixi.toml (in pyproject.toml, under tool.pixi):",
            "[pypi-options.dependency-overrides]",
            f'onnxruntime = {{ version = "*", env-markers = "{_NEVER}" }}',
        ]
    return _Recipe(edit, commands)


def _for_pdm(change: PackageChange, keep_cpu_wheel_out: bool) -> _Recipe:
    edit = []
    sync = ["pdm", "sync"]
    if keep_cpu_wheel_out:
        edit = [
            "add this to pyproject.toml:",
            "[tool.pdm.resolution]",
            'excludes = ["onnxruntime"]',
        ]
        if owner.wheel_installer() == "uv":  # With `use_uv`, PDM ignores its own exclusions.
            edit += ["[tool.uv]", f'override-dependencies = ["onnxruntime; {_NEVER}"]']
        sync.append("--clean")

    commands = [["pdm", "add", "--no-sync", *change.install], sync]
    if change.remove:
        commands.append(["pdm", "sync", "--reinstall"])
    return _Recipe(edit, commands)


def _for_poetry(change: PackageChange, keep_cpu_wheel_out: bool) -> _Recipe:
    edit = []
    add = ["poetry", "add"]
    if keep_cpu_wheel_out:
        edit = [
            "save this as no-onnxruntime/pyproject.toml, to stand in for the CPU wheel:",
            "[project]",
            'name = "onnxruntime"',
            f'version = "{change.version}"',
        ]
        add.append("./no-onnxruntime")

    commands = []
    if change.remove:
        removed = [package.name for package in change.remove]
        commands.append(["poetry", "run", "pip", "uninstall", "-y", *removed])
    commands.append([*add, *change.install])
    commands.append(["poetry", "install"])
    return _Recipe(edit, commands)
