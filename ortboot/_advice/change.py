"""The two kinds of remedy: a change of packages, and advice for the user to follow by hand."""

from __future__ import annotations

from dataclasses import dataclass, replace

from packaging.requirements import Requirement

from .._report import Code
from .._system.packages import Package

CPU_WHEEL = "onnxruntime"
GPU_WHEEL = "onnxruntime-gpu"
DIRECTML_WHEEL = "onnxruntime-directml"
GPU_WHEELS = (GPU_WHEEL, DIRECTML_WHEEL)  # Each has the CPU wheel's module, and takes its place.
OVERRIDE_CUDA = "CONDA_OVERRIDE_CUDA"  # conda takes this for the driver's CUDA version.


class Advice(Exception):
    """What the user must do by hand: a sentence, and then lines to paste.

    It is an exception so that the search for a change of packages can give up with one.
    """

    def __str__(self) -> str:
        text, *lines = self.args
        return "\n  ".join([f"Fix: {text}".rstrip(), *lines])


@dataclass(frozen=True)
class PackageChange:
    """What to ask an installer for. What else that entails is for the installer to say.

    Attributes:
        remove: The packages to take out first. One that `install` names too is reinstalled.
        install: pip's requirements, or with `conda`, conda's specs.
        fresh: A file is damaged, and the installer's cache may hold the same damage.
        conda: Whether conda is the installer.
        version: The newest release of onnxruntime that `install` admits, if it names a build.
        override_cuda: The value for CONDA_OVERRIDE_CUDA, if conda is not to ask the driver.
    """

    remove: tuple[Package, ...] = ()
    install: tuple[str, ...] = ()
    fresh: bool = False
    conda: bool = False
    version: str = ""
    override_cuda: str = ""

    @property
    def requirements(self) -> dict[str, Requirement]:
        """`install`, parsed, by name. conda's specs are no requirements."""
        if self.conda:
            return {}
        parsed = [Requirement(text) for text in self.install]
        return {requirement.name: requirement for requirement in parsed}

    @property
    def excluded(self) -> list[str]:
        """The names of the packages that go and do not come back."""
        coming = self.requirements
        return [package.name for package in self.remove if package.name not in coming]

    def __add__(self, other: PackageChange) -> PackageChange:
        return replace(
            self,
            remove=self.remove + other.remove,
            install=self.install + other.install,
            fresh=self.fresh or other.fresh,
        )


@dataclass(frozen=True)
class Repair:
    """What `doctor --fix` has to choose from.

    Attributes:
        changes: Any one of these would do. The best comes first, and is the one that is printed.
        codes: The codes of the findings that they are for.
    """

    changes: tuple[PackageChange, ...]
    codes: frozenset[Code]
