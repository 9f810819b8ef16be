"""`ortboot enable` and `ortboot disable`: the preload for every Python of this environment."""

from __future__ import annotations

import argparse
import os
import site
import subprocess
import sys
from pathlib import Path

from .. import _terminal
from .._system import environment
from .._system.programs import python_command
from .._system.shell import redact

# Python runs a .pth file's lines that start with "import" as it starts, in the order of the files'
# names. This one comes late, since another may be what puts ortboot on the path. Every release
# must keep `_hook.stand_by`, for the files that are out there.
_NAME = "zz-ortboot.pth"
_CONTENT = b"""\
# Format 1. Written by `ortboot enable`, and removed by `ortboot disable`. It is safe to delete.
import sys; "ortboot._hook" in sys.modules or exec("try: from ortboot import _hook; _hook.stand_by()\\nexcept Exception: pass")
"""  # noqa: E501

_READS_NO_PTH = 4
_HAS_HOOK = f"""\
import sys
if sys.flags.no_site:
    sys.exit({_READS_NO_PTH})
sys.exit("ortboot._hook" not in sys.modules)
"""


def main(options: argparse.Namespace) -> int:
    if options.command == "disable":
        return _disable()
    return _enable()


def is_on() -> bool:
    return bool(_existing_files())


def _enable() -> int:
    if environment.is_externally_managed():
        return _refuse(environment.MANAGED)

    # Beside onnxruntime, unless it is somewhere already.
    path = (_existing_files() or _possible_files())[0]
    if not environment.may_write_in(path.parent):
        return _refuse(f"you may not write to {path.parent}. {environment.MAKE_A_VENV}")
    draft = path.with_suffix(".draft")  # Half a line would be an error at every start.
    draft.write_bytes(_CONTENT)
    os.replace(draft, path)

    if cause := _why_it_has_no_effect(path):
        path.unlink()
        return _refuse(cause)
    _say(f"Enabled: every Python of this environment finds NVIDIA's libraries, through {path}.")
    return 0


def _say(text: str) -> None:
    print(_terminal.wrap(redact(text)))


def _refuse(cause: str) -> int:
    print(_terminal.wrap(redact(f"ortboot enable: {cause}")), file=sys.stderr)
    return 1


def _why_it_has_no_effect(path: Path) -> str | None:
    """Start a Python, and see whether it has the hook."""
    status = subprocess.run([python_command(), "-E", "-c", _HAS_HOOK], cwd=path.parent).returncode
    if status == _READS_NO_PTH:
        return "this Python reads no .pth file. Add the line `import site` to its ._pth file."
    if status:
        return "ortboot is not installed in this environment. Install it there."
    return None


def _disable() -> int:
    paths = _existing_files()
    if not paths:
        print("It was not enabled.")
    for path in paths:
        path.unlink(missing_ok=True)
        _say(f"Disabled: {path} is removed.")
    return 0


def _possible_files() -> list[Path]:
    folders = [environment.paths()["purelib"], *site.getsitepackages()]
    if site.ENABLE_USER_SITE:
        folders.append(site.getusersitepackages())
    return [Path(folder, _NAME) for folder in folders]


def _existing_files() -> list[Path]:
    """Each once, though lib64 may be a link to lib."""
    return list(dict.fromkeys(path.resolve() for path in _possible_files() if path.exists()))
