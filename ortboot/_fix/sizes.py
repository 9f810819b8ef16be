"""How much an offer has to download, as far as its installer can tell at once."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from packaging.tags import Tag, sys_tags
from packaging.utils import parse_wheel_filename

from . import urls

TIME_LIMIT = 3.0  # Seconds that an installer gets for the answer.
_MB = 10**6
_GB = 10**9


def sentence(sizes: Mapping[str, int], names: Iterable[str]) -> str:
    """For the packages of these names, given the bytes of some. Empty if nothing is known."""
    total = sum(sizes.values())
    if not total:
        return ""

    amount = f"{total / _GB:.1f} GB"
    if total < _GB:
        amount = f"{max(total / _MB, 1):.0f} MB"
    if not all(name in sizes for name in names):
        amount = f"at least {amount}"
    return f"The download is {amount}, unless the installer has it cached."


def in_lock(entries: Iterable[Mapping[str, Any]], versions: Mapping[str, str]) -> dict[str, int]:
    """The sizes of these packages' wheels for this machine, from a uv.lock or a pylock.toml."""
    sizes = {}
    for entry in entries:
        if entry["name"] in versions and entry.get("version") == versions[entry["name"]]:
            wheel = _best_wheel(entry.get("wheels", []))
            if "size" in wheel:
                sizes[entry["name"]] = int(wheel["size"])
    return sizes


def _best_wheel(wheels: Iterable[Mapping[str, Any]]) -> Mapping[str, Any]:
    """The one that an installer takes: that with the most specific tag."""
    by_tag: dict[Tag, Mapping[str, Any]] = {}
    for wheel in wheels:
        if "url" in wheel:
            *_, tags = parse_wheel_filename(urls.file_name(wheel["url"]))
            by_tag |= dict.fromkeys(tags, wheel)
    return next((by_tag[tag] for tag in sys_tags() if tag in by_tag), {})
