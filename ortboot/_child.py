"""Runs a probe in a child process, where a crash, a hang or a started CUDA harms nobody."""

from __future__ import annotations

import contextlib
import json
import marshal
import os
import re
import signal
import subprocess
import sys
import threading
from typing import Any, NamedTuple

from ._driver import Driver, Gpu

# marshal is built in, so nothing is imported from the current directory before sys.path is set.
_BOOTSTRAP = (
    "import marshal, sys; sys.path[:], task = marshal.load(sys.stdin.buffer); "
    "import ortboot._probe; ortboot._probe.main(task)"
)
TIME_LIMIT = 120.0  # Seconds. A GPU that needs its kernels compiled from PTX can take a minute.


class Outcome(NamedTuple):
    said: dict[str, Any]  # The last value that the probe sent for each key.
    failure: str | None = None  # Completes "the probe ...", if it did not finish.
    log: str = ""


def run(task: dict[str, Any], time_limit: float = TIME_LIMIT) -> Outcome:
    command = _command()
    if not command:
        return Outcome({}, "could not start, as this program has no Python interpreter to run it")
    # The package's own folder comes last, for when `ortboot run` brought it from elsewhere.
    path = [*sys.path, os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
    request = marshal.dumps(([str(entry) for entry in path if isinstance(entry, str)], task))
    pipe = subprocess.PIPE
    try:
        child = subprocess.Popen(
            command,
            bufsize=0,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env={**os.environ, "ORTBOOT_DISABLE": "1", "_ORTBOOT_PROBE": "1"},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError as error:
        return Outcome({}, f"could not start ({error})")
    output, log = bytearray(), bytearray()
    # Not communicate(): it waits for the pipes to close, and a helper that a library has started
    # may hold them long after the probe has ended.
    readers = [
        threading.Thread(target=_relay, args=arguments, daemon=True)
        for arguments in ((child.stdout, output, child.stdin, request), (child.stderr, log))
    ]
    try:
        for reader in readers:
            reader.start()
        failure = _death(child.wait(time_limit))
    except subprocess.TimeoutExpired:
        failure = f"hung for {time_limit:g} s"
    finally:
        child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # It may be stuck in the kernel.
            child.wait(2)
    for reader in readers:
        reader.join(1)

    said: dict[str, Any] = {}
    for message in re.findall(rb"^ortboot: (\{.*\})\r?\n", bytes(output), re.MULTILINE):
        said.update(json.loads(message))
    text = re.sub(r"\x1b\[[0-9;]*m|\0", "", log.decode(errors="replace"))
    return Outcome(said, None if said.get("done") else failure, text)


def _relay(source: Any, into: bytearray, sink: Any = None, request: bytes = b"") -> None:
    """Send the request, if there is one, and then gather what comes back, as it comes."""
    if sink:
        with contextlib.suppress(OSError), sink:
            while request:
                request = request[sink.write(request) :]
    with source:
        while chunk := source.read(65536):
            into += chunk


def start_driver(driver: Driver) -> Driver:
    """What the driver says once CUDA is started."""
    outcome = run({"name": "driver"}, 30)
    if outcome.failure:
        return driver._replace(error=f"the process that was to try it {outcome.failure}")
    gpus = outcome.said["gpus"]
    listed = None if gpus is None else tuple(Gpu(*gpu) for gpu in gpus)
    return driver._replace(error=outcome.said["error"], gpus=listed)


def _command() -> list[str] | None:
    if getattr(sys, "frozen", False):
        # The executable is the application. It can be our probe if it has our PyInstaller hook.
        return [sys.executable] if hasattr(sys, "_ortboot_can_probe") else None
    # An embedded Python (uWSGI, Blender) may name its host as the executable.
    beside = [os.path.join(sys.prefix, name) for name in ("bin/python3", "python.exe")]
    for path in (sys.executable or "", *beside):
        if os.path.basename(path).lower().startswith(("python", "pypy")) and os.path.isfile(path):
            return [path, "-c", _BOOTSTRAP]
    return None


def _death(status: int) -> str:
    if -status in set(signal.Signals):
        return f"crashed ({signal.Signals(-status).name})"
    return f"crashed (exit status {status if abs(status) < 256 else hex(status)})"
