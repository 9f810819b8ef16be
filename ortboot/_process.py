"""What ortboot remembers about this process, and its one lock.

This runs on `import ortboot`, so it imports only what the interpreter has loaded already.
"""

import _thread
import os
import sys

TYPE_CHECKING = False  # Importing `typing` would cost more than all the rest of this import.
if TYPE_CHECKING:
    from collections.abc import Mapping

REQUIRE_GPU = "ORTBOOT_REQUIRE_GPU"
TUNE = "ORTBOOT_TUNE"
# The ID of the first process in which the GPU was required; or _NOBODY, if it was hidden there too.
TOP_PROCESS = "_ORTBOOT_TOP_PROCESS"
_NOBODY = "-"

# Held while ortboot loads libraries or imports modules. A fork waits for it, so that no child
# inherits half of either. Two things deadlock under it: importing onnxruntime, whose importer may
# be waiting here, and logging, which takes a lock of its own for a fork.
lock = _thread.RLock()
if sys.platform != "win32":
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


class _ThreadState(_thread._local):
    """Flags that keep the import hook from acting on ortboot's own calls."""

    is_finding = False  # It is asking the other finders.
    is_preloading = False  # It needs this very ortboot, whichever the program would import.
    skips_preload = False  # It is importing onnxruntime, and has loaded what it saw fit.


class _State:
    """What several modules share. One that has a cache of its own keeps that itself."""

    def __init__(self) -> None:
        # The import of onnxruntime.
        self.import_failed = False
        self.stamp_at_import: int | None = None

        # The libraries.
        self.loaded_paths: set[str] = set()  # Those that we loaded. Any other was there before.
        self.preload_is_complete = False  # The import of onnxruntime has nothing to add.
        self.guards_runtime = False  # On Windows, an import may yet bring an old C++ runtime.

        # The module of each plugin that we have registered, by its provider's name.
        self.plugins: dict[str, str] = {}

        # What is asked of every session.
        self.require_gpu: bool | None = None  # As patch() was told. With None, the variable says.
        self.tune: bool | None = None  # Likewise.
        self.varying_shapes = False
        self.is_under_run = False  # `ortboot run` has started this program.
        self.explains_no_driver = False  # There is none, and one that asks for CUDA is told so.

        # Each of these warnings is given once.
        self.import_warning_given = False
        self.warned_at_import: set[str] = set()  # The messages of that warning's findings.
        self.auto_warning_given = False
        self.mixed_cudnn_warning_given = False
        self.rescue_warning_given = False
        self.slow_start_warning_given = False
        self.passed_over_warnings: set[str] = set()  # The text of each that was given.

    @property
    def is_gpu_asked_for(self) -> bool:
        if self.require_gpu is None:
            return is_switched_on(REQUIRE_GPU)
        return self.require_gpu

    @property
    def tunes(self) -> bool:
        if self.tune is None:
            return is_switched_on(TUNE)
        return self.tune

    @property
    def patches_sessions(self) -> bool:
        return self.is_gpu_asked_for or self.tunes or self.varying_shapes or self.explains_no_driver

    @property
    def requires_gpu(self) -> bool:
        """Not in a worker whose parent has hidden the GPU from it, as for loading data."""
        is_worker = os.environ.get(TOP_PROCESS, _NOBODY) not in (_NOBODY, str(os.getpid()))
        return self.is_gpu_asked_for and not (is_worker and _is_gpu_hidden())


this_thread = _ThreadState()
state = _State()


def is_switched_on(variable: str) -> bool:
    """Whether an environment variable is set, to anything but a spelling of no."""
    value = os.environ.get(variable, "").strip(" \t\r\n\"'")  # cmd and .env files leave these in.
    return value.lower() not in ("", "0", "f", "false", "n", "no", "off")


def note_top_process() -> None:
    """Let workers tell a GPU that their parent has hidden from one that was hidden all along."""
    multiprocessing = sys.modules.get("multiprocessing.process")
    parent = multiprocessing and multiprocessing.parent_process()
    if parent and _started_with_gpu(parent.pid):  # It may not have used ortboot itself.
        top = str(parent.pid)
    elif _is_gpu_hidden():
        top = _NOBODY
    else:
        top = str(os.getpid())
    os.environ.setdefault(TOP_PROCESS, top)


def _started_with_gpu(pid: int) -> bool:
    """Whether a process is known to have started with the GPU in sight. Only Linux tells."""
    variables = variables_at_start(pid)
    return variables is not None and not _is_gpu_hidden(variables)


def variables_at_start(pid: int | str = "self") -> dict[str, str] | None:
    """The environment with which a process started; None if that cannot be told."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            assignments = os.fsdecode(file.read()).split("\0")
    except OSError:
        return None

    variables: dict[str, str] = {}
    for assignment in filter(None, assignments):
        name, _, value = assignment.partition("=")
        variables.setdefault(name, value)  # Of two with one name, getenv() takes the first.
    return variables


def _is_gpu_hidden(variables: "Mapping[str, str]" = os.environ) -> bool:
    """CUDA reads the list up to the first entry that is neither a number from 0 nor a UUID."""
    visible = variables.get("CUDA_VISIBLE_DEVICES", "0").strip()
    return not visible[:1].isdecimal() and not visible.startswith(("GPU-", "MIG-"))


def stamp(module: object) -> int | None:
    """A number that changes when an installer replaces a module's file."""
    try:
        status = os.stat(getattr(module, "__file__", None) or "")
    except OSError:
        return None
    return hash((status.st_ino, status.st_mtime_ns))
