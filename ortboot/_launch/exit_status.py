"""Under `ortboot run --require-gpu`, a program whose sessions were all on the CPU fails at its end.

`run` becomes the program, which so keeps its process ID and its signals. No parent is left to
change the exit status, and so the program's top Python does that itself.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import sys
from typing import Any, NoReturn

from .. import _tally, _terminal

_FAILED = "ortboot: --require-gpu failed, as none of the program's sessions was on a GPU."
_NO_SESSION = (
    "ortboot: --require-gpu checked nothing, as the program made no InferenceSession. "
    "If it found no GPU provider, `ortboot doctor` says why."
)
_GENAI = "ortboot: --require-gpu cannot see whether onnxruntime-genai's models were on a GPU."

_exit_codes: list[object] = []  # That of the SystemExit which ends the program, once there is one.


def arrange() -> None:
    """Called as the top Python starts. So `_judge` runs after every other exit handler."""
    _watch_exit_code()
    atexit.register(_judge)


def _judge() -> None:
    if not _tally.is_top_python():  # This is a forked worker.
        return
    kinds = _tally.finish()
    if _tally.ON_GPU in kinds:
        return
    if _tally.GENAI in kinds:
        _say(_GENAI)
    elif _tally.SESSION not in kinds:
        if not _tally.is_a_step():
            _say(_NO_SESSION)
    elif _is_about_to_succeed():
        _say(_FAILED)
        sys.stderr = _Unflushable(sys.stderr)


def _say(line: str) -> None:
    if sys.stderr is not None:
        with contextlib.suppress(OSError, ValueError):  # The program may have closed it.
            print(_terminal.wrap(line), file=sys.stderr, flush=True)


def _is_about_to_succeed() -> bool:
    if not _exit_codes:
        return not _has_uncaught_exception()
    code = _exit_codes[0]
    if isinstance(code, int) and sys.platform != "win32":
        return code % 256 == 0  # A status has eight bits.
    return code is None or (isinstance(code, int) and code == 0)


def _has_uncaught_exception() -> bool:
    """pytest and others note their exceptions there too, but from deeper in the stack."""
    traceback = getattr(sys, "last_traceback", None)
    if traceback is None:
        return False
    frame = traceback.tb_frame
    return frame.f_back is None and frame.f_code.co_name in ("<module>", "_run_module_as_main")


def _watch_exit_code() -> None:
    """Python tells an exit handler no status. But it reads `code` from the uncaught SystemExit.

    So that attribute becomes a property, which notes a reading that no Python code is making. To
    wrap sys.exit() alone would miss `raise SystemExit(main())`.
    """
    (attributes,) = gc.get_referents(vars(SystemExit))  # The dict behind the read-only view.
    member = attributes["code"]

    def read(error: SystemExit) -> Any:
        code = member.__get__(error)
        if sys._getframe().f_back is None:
            _exit_codes.append(code)
        return code

    attributes["code"] = property(read, member.__set__, member.__delete__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
    if sys.version_info < (3, 12):  # There, sys.exit() hands the status on with no such object.
        sys.exit = _exit


def _exit(*status: object) -> NoReturn:
    raise SystemExit(*status)


class _Unflushable:
    """A stream that Python cannot flush at its end, which makes the exit status 120.

    os._exit() would be plainer, but would lose what the program has yet to flush to its files.
    """

    closed = False

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        if sys._getframe().f_back is None:  # Not for a finaliser of the program's that logs.
            raise OSError(_FAILED)
