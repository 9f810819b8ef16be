"""`ortboot run`: start a program so that every Python in it imports ortboot first."""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import sysconfig

from .. import _process, _tally
from .._errors import UsageError
from .._system.child import python
from .._system.files import children
from .._system.programs import find_program
from . import enable

# It holds the sitecustomize.py that does the work.
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def main(options: argparse.Namespace) -> int:
    words = list(options.program)
    if words and words[0] == "--":
        del words[0]
    if not words:
        raise UsageError("name a script, a module (-m) or a command")

    program, *arguments = words
    if options.module:
        argv = [_python(), "-m", program, *arguments]
    else:
        argv = [*_command_for(program), *arguments]

    _refuse_if_unreachable(argv[0], options)
    try:
        return _become(argv, _environment(options))
    except OSError as error:
        raise UsageError(f"cannot run {program!r}: {error.strerror}") from None


def _environment(options: argparse.Namespace) -> dict[str, str]:
    """The program's variables: ours, with the start-up folder first on PYTHONPATH."""
    environment = dict(os.environ)
    python_path = [_STARTUP]
    if existing := os.environ.get("PYTHONPATH"):
        python_path.append(existing)
    environment["PYTHONPATH"] = os.pathsep.join(python_path)
    if options.require_gpu:
        environment[_process.REQUIRE_GPU] = "1"
        environment[_tally.FILE] = _tally.for_program()
        environment.pop(_tally.TOP_PYTHON, None)  # This may itself be a step of such a program.
        environment.pop(_process.TOP_PROCESS, None)
    if options.varying_shapes:
        environment["_ORTBOOT_VARYING_SHAPES"] = "1"
    if options.tune:
        environment[_process.TUNE] = "1"
    return environment


def _refuse_if_unreachable(program: str, options: argparse.Namespace) -> None:
    """A program that PYTHONPATH does not reach would run without what was asked for."""
    if not _ignores_pythonpath(program):
        return
    has_flags = options.require_gpu or options.varying_shapes or options.tune
    if not has_flags and enable.is_on():  # It gets the preload that way.
        return

    message = (
        "that Python has a ._pth file, so it ignores PYTHONPATH. "
        "Run `ortboot enable` with it once, and then start the program as usual."
    )
    if options.require_gpu:
        message += f" In place of --require-gpu, set {_process.REQUIRE_GPU}=1."
    if options.tune:
        message += f" In place of --tune, set {_process.TUNE}=1."
    if options.varying_shapes:
        message += " That gives the preload alone: --varying-shapes cannot reach it."
    raise UsageError(message)


def _ignores_pythonpath(program: str) -> bool:
    """An embedded Python does, and so do the commands that were installed with it."""
    folder = os.path.dirname(program)
    if folder == sysconfig.get_path("scripts"):
        folder = os.path.dirname(_python())
    return any(path.endswith("._pth") for path in children(folder, "python"))


def _python() -> str:
    if path := python():
        return path
    raise UsageError("this program has no Python interpreter to run another with")


def _command_for(name: str) -> list[str]:
    """How to start a script for this interpreter, or a command: this environment's, or PATH's."""
    if os.path.isfile(name) and name.lower().endswith((".py", ".pyw", ".pyz")):
        return [_python(), name]

    if os.path.dirname(name):
        if _is_executable(name):
            return [name]
    elif command := find_program(name, sysconfig.get_path("scripts")):
        return [command]

    if os.path.isfile(name) or os.path.isfile(os.path.join(name, "__main__.py")):
        return [_python(), name]
    raise UsageError(f"there is no script or command {name!r}")


def _is_executable(path: str) -> bool:
    if sys.platform == "win32":
        return path.lower().endswith((".exe", ".bat", ".cmd")) and os.path.isfile(path)
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _become(argv: list[str], environment: dict[str, str]) -> int:
    """Replace this process by the program. On Windows, run it and return its exit status."""
    if sys.platform == "win32":
        # Windows has no exec. The console sends Ctrl+C to the program too, so it is not ours.
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, lambda *_: None)
        status = subprocess.call(argv, env=environment)
        if status >= 2**31:  # sys.exit() takes it signed.
            status -= 2**32
        return status

    # Python ignores these, and exec passes that on.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    return os.execve(argv[0], argv, environment)
