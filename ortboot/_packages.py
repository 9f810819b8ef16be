"""Installed packages, from their .dist-info folders. `importlib.metadata` is too slow to import."""

from __future__ import annotations

import os
import re
import sys
from typing import NamedTuple

from ._files import listing, read_text


class Package(NamedTuple):
    name: str
    version: str
    path: str

    @property
    def site(self) -> str:
        return os.path.dirname(self.path)

    @property
    def installer(self) -> str:
        return read_text(os.path.join(self.path, "INSTALLER")).strip()

    @property
    def cuda(self) -> int | None:
        """The CUDA major in a name such as nvidia-cudnn-cu12."""
        match = re.search(r"-cu([0-9]{2})\b", self.name)
        return int(match[1]) if match else None

    def files(self) -> dict[str, int | None]:
        """The size of each file that the package installed, by path."""
        rows = (row.rsplit(",", 2) for row in read_text(f"{self.path}/RECORD").splitlines())
        return {
            os.path.normpath(os.path.join(self.site, row[0].strip('"'))): (
                int(row[2]) if re.fullmatch("[0-9]{1,18}", row[2]) else None
            )
            for row in rows
            if len(row) == 3 and "\0" not in row[0]
        }

    def requirements(self) -> list[str]:
        headers = read_text(os.path.join(self.path, "METADATA")).partition("\n\n")[0]
        return re.findall(r"^Requires-Dist: *(.*\S)", headers, re.MULTILINE)


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def in_site(site: str, prefixes: str | tuple[str, ...] = "") -> list[Package]:
    packages = []
    for entry in sorted(listing(site)):
        if entry.endswith(".dist-info") and entry.lower().startswith(prefixes):
            name, _, version = entry.removesuffix(".dist-info").rpartition("-")
            packages.append(Package(normalise(name), version, os.path.join(site, entry)))
    return packages


def everywhere() -> dict[str, Package]:
    """Every package on sys.path, by name. The first wins, as it would in an import."""
    sites = [site for site in reversed(sys.path) if isinstance(site, str) and os.path.isabs(site)]
    return {package.name: package for site in sites for package in in_site(site)}


def is_intact(path: str, size: int | None) -> bool:
    try:
        return size in (None, os.path.getsize(path))
    except OSError:
        return False
