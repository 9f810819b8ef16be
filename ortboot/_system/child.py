"""Runs a task in a child process, where a crash, a hang or a started CUDA harms nobody.

Both ends of the protocol are here. A task is a generator function of ortboot's. The child calls it,
and sends back each value as it is yielded, so the parent keeps what came before a crash.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from . import environment, host

T = TypeVar("T")
TIME_LIMIT = 120.0  # Seconds. A GPU that needs its kernels compiled from PTX can take a minute.
_EXIT_WAIT = 2  # Seconds for a killed child to end.
_DRAIN_WAIT = 1  # Seconds for the last of its output to arrive.
_CHUNK_SIZE = 65536

_MESSAGE_LINE = rb"^ortboot: ([0-9a-f]*)\r?\n"  # As serve() writes it.
_COLOURS_AND_ZEROS = r"\x1b\[[0-9;]*m|\0"

# marshal is built in, so nothing is imported from the current directory before sys.path is set.
_BOOTSTRAP = (
    "import marshal, sys; sys.path[:], task = marshal.load(sys.stdin.buffer); "
    "from ortboot._system import child; child.serve(task)"
)


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """What came of a task."""

    messages: list[T]  # What it yielded.
    failure: str | None = None  # Completes "the child ...", if it did not finish.
    log: str = ""  # What it printed.
    status: int | None = None  # Its exit status, if it did not finish.


def serve(task: bytes) -> None:
    """The child's end. Each message is a pickle in hex on a marked line; an empty one ends them."""
    host.crash_quietly()
    os.environ.pop("_ORTBOOT_PROBE", None)
    with open(os.dup(1), "w") as channel:
        os.dup2(2, 1)  # Whatever the libraries print belongs in the log.
        generate = pickle.loads(task)
        for message in generate():
            print(f"\nortboot: {pickle.dumps(message).hex()}", file=channel, flush=True)
        print("\nortboot: ", file=channel)
    os._exit(0)  # Shutting CUDA down in order takes time, and proves nothing.


def run(task: Callable[[], Iterator[T]], time_limit: float = TIME_LIMIT) -> Outcome[T]:
    """The parent's end. To give a task arguments, use functools.partial."""
    command = _command()
    if not command:
        return Outcome([], "could not start, as this program has no Python interpreter to run it")
    request = _request(task)
    try:
        child = _start(command)
    except OSError as error:
        return Outcome([], f"could not start ({error})")

    output, log, failure = _communicate(child, request, time_limit)
    lines = re.findall(_MESSAGE_LINE, output, re.MULTILINE)
    messages = [pickle.loads(bytes.fromhex(line.decode())) for line in lines if line]
    text = re.sub(_COLOURS_AND_ZEROS, "", log.decode(errors="replace"))
    if b"" in lines:  # The task finished, however the process ended.
        return Outcome(messages, None, text)
    return Outcome(messages, failure, text, child.returncode)


def can_start() -> bool:
    """Whether this program has an interpreter to run a child with."""
    return _command() is not None


def python() -> str | None:
    """This environment's interpreter. An embedded Python (uWSGI, Blender) may name its host."""
    paths = (
        sys.executable or "",
        os.path.join(sys.prefix, "bin/python3"),
        os.path.join(sys.prefix, "python.exe"),
    )
    for path in paths:
        name = os.path.basename(path).lower()
        if name.startswith(("python", "pypy")) and os.path.isfile(path):
            return path
    return None


def _command() -> list[str] | None:
    """The command that starts a child; None if there is no way to."""
    if getattr(sys, "frozen", False):
        # The executable is the application. It can be our probe if it has our PyInstaller hook.
        if hasattr(sys, "_ortboot_can_probe"):
            return [sys.executable]
        return None
    interpreter = python()
    if not interpreter:
        return None
    if sys.flags.no_user_site:  # The commands that the child advises must have this flag too.
        return [interpreter, "-s", "-c", _BOOTSTRAP]
    return [interpreter, "-c", _BOOTSTRAP]


def _request(task: Callable[[], object]) -> bytes:
    """What the child reads from its input: its sys.path, and the task."""
    path = [
        str(entry) for entry in sys.path if isinstance(entry, str)
    ]  # marshal takes no subclass.
    # The package's own folder comes last, for when `ortboot run` brought it from elsewhere.
    path.append(os.path.dirname(sys.modules["ortboot"].__path__[0]))
    return marshal.dumps((path, pickle.dumps(task)))


def _start(command: list[str]) -> subprocess.Popen[bytes]:
    variables = dict(os.environ)
    variables["ORT_DISABLE_TELEMETRY"] = "1"
    variables["ORTBOOT_DISABLE"] = "1"
    variables["ORTBOOT_REQUIRE_GPU"] = "0"
    variables["ORTBOOT_TUNE"] = "0"
    variables["_ORTBOOT_PROBE"] = "1"
    if environment.in_notebook():
        variables["_ORTBOOT_NOTEBOOK"] = "1"
    return subprocess.Popen(
        command,
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=variables,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _communicate(
    child: subprocess.Popen[bytes], request: bytes, time_limit: float
) -> tuple[bytes, bytes, str]:
    """Send the request and see the child to its end. Returns its output, its log and how it ended.

    Not Popen.communicate(): that waits for the pipes to close, and a helper that a library has
    started may hold them long after the probe has ended.
    """
    output = bytearray()
    log = bytearray()

    def send_and_gather() -> None:
        _send(child.stdin, request)
        _gather(child.stdout, output)

    readers = [
        threading.Thread(target=send_and_gather, daemon=True),
        threading.Thread(target=_gather, args=(child.stderr, log), daemon=True),
    ]
    try:
        for reader in readers:
            reader.start()
        ending = _describe_exit(child.wait(time_limit))
    except subprocess.TimeoutExpired:
        ending = f"hung for {time_limit:g} s"
    finally:
        child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # It may be stuck in the kernel.
            child.wait(_EXIT_WAIT)

    for reader in readers:
        reader.join(_DRAIN_WAIT)
    return bytes(output), bytes(log), ending


def _send(pipe: Any, data: bytes) -> None:
    """Write all of `data`, unless the child dies first, and close the pipe."""
    with contextlib.suppress(OSError), pipe:
        while data:
            written = pipe.write(data)
            data = data[written:]


def _gather(pipe: Any, into: bytearray) -> None:
    """Read a pipe to its end. What has come so far can be seen in `into` at any time."""
    with pipe:
        while chunk := pipe.read(_CHUNK_SIZE):
            into.extend(chunk)


def _describe_exit(status: int) -> str:
    """Words for the exit status of a child that did not finish its task."""
    if -status in set(signal.Signals):
        return f"crashed ({signal.Signals(-status).name})"
    if abs(status) < 256:
        return f"crashed (exit status {status})"
    return f"crashed (exit status {hex(status)})"  # Windows's codes are known in hex.
