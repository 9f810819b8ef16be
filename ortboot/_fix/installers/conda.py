"""conda, mamba or micromamba. Each downloads first, and rolls back by itself."""

from __future__ import annotations

import json
from typing import Any

from ..._advice.change import OVERRIDE_CUDA, PackageChange
from ..._advice.commands import conda_channel, conda_install, find_conda
from ..._system import packages
from ..journal import Journal
from ..offer import Offer, Step
from ..runner import InstallerError, Runner, Variables
from .base import Installer, check_pins, pins_of_extras, pins_to_keep


class Conda(Installer):
    def __init__(self) -> None:
        self._agreed: list[str] = []  # The command whose plan the offer shows.
        self._fetched: list[dict[str, Any]] = []  # The packages that it lacks in its cache.

    def offer(self, change: PackageChange, runner: Runner) -> Offer:
        self._agreed = conda_install(change, _channel_options(runner))
        plan = _ask([*self._agreed, "--dry-run"], runner, _variables(change))
        actions = plan.get("actions") or {}
        self._fetched = actions.get("FETCH", [])
        old = _builds(actions.get("UNLINK", []))
        new = _builds(actions.get("LINK", []))

        # conda keeps the pins of its own packages, and knows nothing of those that pip installed.
        installed = packages.everywhere().values()
        condas_own = {package.name for package in installed if package.installer == "conda"}
        pins = pins_to_keep(change) + pins_of_extras(change)
        pins = [pin for pin in pins if pin.owner not in condas_own]
        check_pins(change, pins, {name: build.split()[0] for name, build in new.items()})

        steps = [Step(name, old.get(name), new.get(name)) for name in sorted({*old, *new})]
        return Offer(change, steps)

    def download_sizes(self, offer: Offer, runner: Runner) -> dict[str, int]:
        fetched = {record["name"]: int(record["size"]) for record in self._fetched}
        return dict.fromkeys(offer.to_install, 0) | fetched

    def carry_out(self, offer: Offer, runner: Runner, journal: Journal) -> None:
        runner.run_to_its_end(self._agreed, _variables(offer.change))


def _variables(change: PackageChange) -> Variables:
    return {OVERRIDE_CUDA: change.override_cuda} if change.override_cuda else {}


def _channel_options(runner: Runner) -> list[str]:
    """A -c would outrank the user's own channels, so there is one only if they lack the origin."""
    origin = conda_channel()
    for url in _ask([find_conda(), "info"], runner).get("channels", []):
        channel, _, _ = url.rpartition("/")  # Each ends in a platform, such as linux-64.
        if _name(channel) == _name(origin):
            return []
    return ["-c", origin]


def _name(channel: str) -> str:
    """A mirror has the name of the channel that it copies."""
    return channel.rpartition("/")[2]


def _ask(command: list[str], runner: Runner, variables: Variables | None = None) -> dict[str, Any]:
    try:
        answer = runner.ask([*command, "--json"], variables).stdout
    except InstallerError as error:
        raise InstallerError(str(error), _complaint(error.words)) from None
    try:
        return dict(json.loads(answer))
    except ValueError:
        raise InstallerError("conda's answer cannot be read", answer.strip()) from None


def _complaint(words: str) -> str:
    """The prose in a failure's JSON. mamba lists its solver's problems, and conda has a message."""
    try:
        failure, _ = json.JSONDecoder().raw_decode(words)  # What went to stderr follows it.
        return "\n".join(failure.get("solver_problems") or [failure["message"]])
    except (ValueError, KeyError, AttributeError):  # It is no JSON, or none of theirs.
        return words


def _builds(records: list[dict[str, Any]]) -> dict[str, str]:
    """The version and the build of each package, since only the build tells CUDA from the CPU."""
    builds = {}
    for record in records:
        build = record.get("build_string") or record.get("build")
        builds[record["name"]] = f"{record['version']} ({build})"
    return builds
