"""The command line: every command's arguments. Nothing in the library imports it."""

from __future__ import annotations

import argparse
import importlib
import io
import math
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

from .. import _process, _terminal
from .._errors import UsageError
from .._models import TOLERANCE
from .._system import shell
from .._system.child import TIME_LIMIT
from .._system.programs import find_program

_Commands: TypeAlias = "argparse._SubParsersAction[_Parser]"

# The module that has each command's main(). It is imported only when that is asked for.
_MODULES = {
    "install": "_cli.install",
    "doctor": "_cli.doctor",
    "bench": "_cli.bench",
    "run": "_launch.run",
    "enable": "_launch.enable",
    "disable": "_launch.enable",
}

_EXAMPLES = {
    "ortboot": (
        "ortboot install                    # set this environment up",
        "ortboot doctor                     # why is the GPU not used?",
        "ortboot bench model.onnx           # is the GPU faster?",
        "ortboot run --require-gpu app.py   # fail, rather than run on the CPU",
    ),
    "install": (
        "ortboot install",
        "ortboot install --yes --gpu T4 --driver 535   # in a Dockerfile",
    ),
    "doctor": (
        "ortboot doctor --fix",
        'ortboot doctor --gpu "RTX 4090" --driver 535',
    ),
    "bench": ("ortboot bench model.onnx --shape x=1x3x640x640 --batch 1,8 --tune",),
    "run": ("ortboot run app.py", "ortboot run --require-gpu -m uvicorn app:app"),
}

_WRONG_USAGE = 2
_INTERRUPTED = 130  # As a shell reports Ctrl+C.


class _Parser(argparse.ArgumentParser):
    def parse_known_args(self, *arguments: Any, **keywords: Any) -> Any:
        """A command refuses an unknown flag itself, so that the usage that is shown is its own."""
        options, unknown = super().parse_known_args(*arguments, **keywords)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return options, unknown

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(_WRONG_USAGE, _terminal.wrap(f"{self.prog}: error: {message}") + "\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or in this program's arguments. Returns the exit status."""
    _prepare_streams()
    if argv is None:
        _terminal.program = _as_started()
    try:
        try:
            return _run(argv)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:  # The disk is full, or as in `ortboot doctor | head -1`.
        # Python flushes stdout again as it exits, and that would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            print(_terminal.wrap(f"ortboot: {error}"), file=sys.stderr)
        return 1


def _prepare_streams() -> None:
    """See to it that any text can be printed to stdout and stderr."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # It is closed. The exit status still tells.
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):  # A path may not fit the console's code page.
            stream.reconfigure(errors="backslashreplace")


def _as_started() -> str:
    """How the user starts ortboot. In an environment that is not activated, its name will not."""
    script = sys.argv[0]
    if "UV_RUN_RECURSION_DEPTH" in os.environ:  # `uv run` sets it, and has changed our PATH.
        return "uv run ortboot"
    if os.path.basename(script) == "__main__.py":  # As in `python -s -m ortboot`.
        return shell.line(sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1])
    on_path = find_program("ortboot")
    if on_path and os.path.samefile(os.path.dirname(on_path), os.path.dirname(script) or "."):
        return "ortboot"
    return shell.line([script])


def _run(argv: Sequence[str] | None) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    if options.version:
        from importlib.metadata import version  # Not at the top: it is slow to import.

        print(f"ortboot {version('ortboot')}")
        return 0
    if not options.command:
        parser.print_help()
        return 0
    if sys.platform != "win32" and options.command != "run":
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, every child "succeeds".
    if options.command != "run":  # That becomes the user's own program, which keeps its setting.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # For our children too.
        _process.state.require_gpu = False
        _process.state.tune = False

    try:
        command = importlib.import_module(f"ortboot.{_MODULES[options.command]}")
        return int(command.main(options))
    except UsageError as error:
        print(_terminal.wrap(f"ortboot {options.command}: {error}"), file=sys.stderr)
        return _WRONG_USAGE


def _positive_number(text: str) -> float:
    error = argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    try:
        number = float(text)
    except ValueError:
        raise error from None
    if not 0 < number < math.inf:
        raise error
    return number


def _batch_sizes(text: str) -> list[int]:
    sizes = set()
    for part in map(str.strip, text.split(",")):
        if not part.isdecimal() or int(part) == 0:
            raise argparse.ArgumentTypeError(f"{text!r} is not a list of sizes, such as 1,8,32")
        sizes.add(int(part))
    return sorted(sizes)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="ortboot",
        description="Get onnxruntime onto the GPU.",
        epilog=_examples("ortboot"),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="print ortboot's version")

    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    _add_install(commands)
    _add_doctor(commands)
    _add_bench(commands)
    _add_run(commands)
    _add_command(commands, "enable", "do as `run` does, for every Python of this environment")
    _add_command(commands, "disable", "undo `ortboot enable`")
    return parser


def _add_command(
    commands: _Commands, name: str, about: str, usage: str | None = None
) -> argparse.ArgumentParser:
    return commands.add_parser(
        name,
        help=about,
        description=about,
        usage=usage,
        epilog=_examples(name),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def _examples(command: str) -> str | None:
    if command not in _EXAMPLES:
        return None
    return "\n  ".join(["examples:", *_EXAMPLES[command]])


def _add_install(commands: _Commands) -> None:
    about = "install the onnxruntime and libraries that suit this machine"
    add = _add_command(commands, "install", about).add_argument
    add("-y", "--yes", action="store_true", help="do not ask")
    add("--gpu", action="append", help="install for another machine's GPU, such as T4 or 7.5")
    add(
        "--driver",
        action="append",
        metavar="VERSION",
        help="install for another machine's driver, such as 535",
    )


def _add_doctor(commands: _Commands) -> None:
    about = "say whether the GPU works; if not, why, and what fixes it"
    add = _add_command(commands, "doctor", about, "ortboot doctor [OPTIONS] [MODEL]").add_argument
    add("model", nargs="?", metavar="MODEL", help="also say which of its nodes stay on the CPU")
    add("-v", "--verbose", action="store_true", help="print all details, and each library's path")
    add("--json", action="store_true", help="print the report as JSON")
    add("--static", action="store_true", help="ask for no GPU or driver, as in a Docker build")
    add(
        "--gpu",
        action="append",  # So that a second one is refused, and does not replace the first.
        help="judge for this GPU, such as T4 or 7.5; implies --static",
    )
    add(
        "--driver",
        action="append",
        metavar="VERSION",
        help="judge for this driver, such as 535; implies --static",
    )
    add(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="MODULE",
        help="import this first",
    )
    add("--device-id", type=int, default=0, metavar="N", help="which GPU; default: 0")
    add("--fix", action="store_true", help="offer to run the commands that fix the packages")
    add("-y", "--yes", action="store_true", help="with --fix: do not ask")
    add(
        "--timeout",
        type=_positive_number,
        default=TIME_LIMIT,
        metavar="SECONDS",
        help="default: %(default)g",
    )


def _add_bench(commands: _Commands) -> None:
    about = "compare a model's latency on the CPU and the GPU"
    add = _add_command(commands, "bench", about, "ortboot bench [OPTIONS] [MODEL]").add_argument
    add("model", nargs="?", metavar="MODEL", help="default: a small built-in convolutional model")
    add(
        "--shape",
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="of an input (x=1x3x64x64) or a dimension (n=8)",
    )
    add("--inputs", metavar="FILE", help="an .npz file with an array for each input")
    add("--batch", type=_batch_sizes, metavar="SIZES", help="batch sizes, such as 1,8,32")
    add(
        "--seconds",
        type=_positive_number,
        default=1.0,
        metavar="N",
        help="for each measurement; default: %(default)g",
    )
    add(
        "--tolerance",
        type=_positive_number,
        default=TOLERANCE,
        metavar="N",
        help="for outputs; default: %(default)g",
    )
    add("--device-id", type=int, default=0, metavar="N", help="which GPU; default: 0")
    add("--no-cpu", action="store_true", help="skip the CPU, and so the comparison of outputs")
    add("--tune", action="store_true", help="also time ortboot.tune(), and print the code for it")
    add("--json", action="store_true", help="print the results as JSON")
    add("--plot", metavar="FILE", help="draw a chart (needs matplotlib)")


def _add_run(commands: _Commands) -> None:
    about = "run an unmodified program, so that it finds NVIDIA's libraries"
    usage = "ortboot run [OPTIONS] (SCRIPT | -m MODULE | COMMAND) [ARGS ...]"
    add = _add_command(commands, "run", about, usage).add_argument
    add("--require-gpu", action="store_true", help="fail unless the sessions get the GPU")
    add("--tune", action="store_true", help="speed up each session that asks for CUDA")
    add(
        "--varying-shapes",
        action="store_true",
        help="make new input shapes cheap in each session that asks for CUDA",
    )
    add("-m", dest="module", action="store_true", help="the program is a module, as for python -m")
    add("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
