"""What a fix asks of an installer, and the part of the answer that pip and uv share."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from ..._advice import owner, requirements
from ..._advice.change import CPU_WHEEL, GPU_WHEEL, PackageChange
from ..._advice.requirements import Pin
from .. import staging
from ..journal import Journal
from ..offer import ConflictError, Offer, steps_for
from ..runner import InstallerError, Runner
from ..staging import Stage


class Installer(abc.ABC):
    def ranked(self, changes: Sequence[PackageChange]) -> Sequence[PackageChange]:
        """The changes in the order in which to try them."""
        return changes

    @abc.abstractmethod
    def offer(self, change: PackageChange, runner: Runner) -> Offer:
        """Find out what a change entails, and change nothing.

        Raises:
            ConflictError: It would harm another package, and a later change may not.
            RefusalError: No change can be made here.
            InstallerError: The installer failed.
        """

    @abc.abstractmethod
    def download_sizes(self, offer: Offer, runner: Runner) -> dict[str, int]:
        """The bytes to fetch for each package of the last offer, where known. It may raise."""

    @abc.abstractmethod
    def carry_out(self, offer: Offer, runner: Runner, journal: Journal) -> None:
        """Do what the offer says."""


class WheelInstaller(Installer):
    """Installs wheels into an environment that no project file describes."""

    def __init__(self) -> None:
        # Each range of onnxruntime-gpu in which the installer found no release that keeps the pins.
        self._searched: dict[SpecifierSet, ConflictError] = {}

    @abc.abstractmethod
    def _dry_run(self, asked: Sequence[str], constraints: Path, runner: Runner) -> dict[str, str]:
        """The version of each package that installing these would bring, by name."""

    @abc.abstractmethod
    def _unpack(self, offer: Offer, runner: Runner) -> list[Stage]:
        """Fetch just the packages that the offer installs, and unpack them in scratch folders."""

    @abc.abstractmethod
    def _keep_cpu_wheel_out(self, offer: Offer, dependants: list[str]) -> None:
        """Add to an offer what stops these packages from bringing the CPU wheel back."""

    def offer(self, change: PackageChange, runner: Runner) -> Offer:
        for versions, conflict in self._searched.items():
            if requirements.admits(versions, change.version):
                raise conflict

        pins = pins_to_keep(change) + pins_of_extras(change)
        try:
            versions_by_name = _reinstalled(change) | self._resolve(change, pins, runner)
            check_pins(change, pins, versions_by_name)
        except ConflictError as conflict:
            if GPU_WHEEL in change.requirements:
                self._searched[change.requirements[GPU_WHEEL].specifier] = conflict
            raise

        offer = Offer(change, steps_for(change, versions_by_name))
        if offer.gpu_wheel:
            self._keep_cpu_wheel_out(offer, requirements.who_requires(CPU_WHEEL))
        return offer

    def carry_out(self, offer: Offer, runner: Runner, journal: Journal) -> None:
        staging.swap_in(offer, self._unpack(offer, runner), journal)

    def _resolve(self, change: PackageChange, pins: list[Pin], runner: Runner) -> dict[str, str]:
        """Have the installer resolve under the pins. If it cannot, find out which are to blame."""
        constraints = _write_constraints(pins, runner)
        try:
            return self._dry_run(change.install, constraints, runner)
        except InstallerError as error:
            failure = error

        # A reinstall brings no new requirement, so a conflict over one of its own is an old one.
        reinstalled = _reinstalled(change)
        asked = {name: str(r) for name, r in change.requirements.items() if name not in reinstalled}
        if not asked:
            return {}
        if reinstalled:
            try:
                return self._dry_run(list(asked.values()), constraints, runner)
            except InstallerError as error:
                failure = error

        if failure.is_of_the_network:
            raise failure

        # Without the pins, and only for what the installer named: it may download to resolve.
        _, _, complaint = failure.words.rpartition("ERROR: Cannot install")
        suspects = [text for name, text in asked.items() if name in complaint]
        no_constraints = _write_constraints([], runner)
        unconstrained = self._dry_run(suspects or list(asked.values()), no_constraints, runner)
        check_pins(change, pins, unconstrained)
        raise failure


def pins_to_keep(change: PackageChange) -> list[Pin]:
    """The requirements of the packages that stay, as far as they are met today.

    A package that came from a folder or a URL, or that has no RECORD, could not be had again. It
    is pinned where it is.
    """
    going = {*change.requirements, *change.excluded}
    pins = requirements.met_today(requirements.installed_pins())
    kept = [pin for pin in pins if pin.owner not in going and pin.name != CPU_WHEEL]

    for name, version, path, _ in requirements.distributions().values():
        has_no_record = path.endswith(".egg-info") and owner.is_own(str(Path(path).parent))
        if name in going or not (has_no_record or owner.is_from_url(path)):
            continue
        try:
            kept.append(Pin(name, version, name, SpecifierSet(f"=={version}")))
        except InvalidSpecifier:
            continue
    return kept


def pins_of_extras(change: PackageChange) -> list[Pin]:
    """Those of the extras that the user may have asked for, where no lock file tells.

    An extra such as `gpu` only picks a build and its libraries, which are what a fix is to change.
    """
    going = {*change.requirements, *change.excluded}
    pins = [pin for pin in requirements.pins_of_complete_extras() if pin.owner not in going]
    return [pin for pin in pins if not pin.name.startswith((CPU_WHEEL, "nvidia-"))]


def check_pins(change: PackageChange, pins: Iterable[Pin], versions: Mapping[str, str]) -> None:
    """Raise ConflictError, naming the pins and their owners, if these versions break any."""
    installed = requirements.installed_versions()
    changed: dict[str, str | None] = dict.fromkeys(change.excluded)
    for name, version in versions.items():
        if installed.get(name) != version:
            changed[name] = version

    if broken := requirements.broken_by(pins, changed):
        names = dict.fromkeys(pin.name for pin in broken)
        needs = [f"{name} {changed[name] or 'removed'}" for name in names]
        raise ConflictError(
            f"{', '.join(change.install)} would need {' and '.join(needs)}, "
            f"but {requirements.listed(broken)}.\n"
            "Upgrade or remove what holds it back, or give that an environment of its own."
        )


def _reinstalled(change: PackageChange) -> dict[str, str]:
    """The packages that go and come back at the same version, which a dry run does not list."""
    versions = {}
    for package in change.remove:
        requirement = change.requirements.get(package.name)
        if requirement and requirements.admits(requirement.specifier, package.version):
            versions[package.name] = package.version.partition("+")[0]
    return versions


def _write_constraints(pins: Iterable[Pin], runner: Runner) -> Path:
    """A constraints file. It has names and versions alone, since pip refuses extras there."""
    lines = sorted({f"{pin.name}{pin.versions}\n" for pin in pins if pin.versions})
    path = runner.new_folder("constraints") / "constraints.txt"
    path.write_text("".join(lines), encoding="utf-8")
    return path
