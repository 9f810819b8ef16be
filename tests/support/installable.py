"""A wheelhouse for `ortboot install`: every release in the table, as a tiny wheel that runs models.

Each has a stand-in provider with the real one's kernels. Its Python hands over to the real CPU
onnxruntime of the tests, and NumPy's wheel brings the real NumPy onto the path. So a run on the CPU
is a true one. One on a GPU is only pretended, once the provider has linked.
"""

import importlib.util
import random
import shutil
from pathlib import Path

import sandbox
import standins
from machine import LIB, SUPPORT, write
from sandbox import CPU, GPU
from simulate import CUDNNS, fatbin
from standins import WINDOWS

from ortboot._advice import releases

DIRECTML = "onnxruntime-directml"
MODULE = "onnxruntime/capi/onnxruntime_pybind11_state" + (".pyd" if WINDOWS else ".so")
DRIVERS = {11080: "520.61", 12020: "535.104", 12080: "570.26", 13000: "580.65"}
# Each GPU, and the oldest of those drivers that knows it.
GPUS = {**dict.fromkeys((35, 61, 70, 75, 80, 86, 89, 90), 11080), 120: 12080}

_SCRIPT = """\
import os, types
__path__ = [{real!r}]
with open(os.path.join(__path__[0], "__init__.py"), encoding="utf-8") as _file:
    exec(_file.read())
__version__ = "{version}"
import pretend
{pretence}
"""
_NUMPY = """\
import sys
sys.path.insert(0, {lent!r})
del sys.modules["numpy"]
import numpy
"""


def folder_of(package):
    return Path(importlib.util.find_spec(package).origin).parent


def build(folder, libraries, name, version, files=(), requires=("numpy",), provider=None):
    """A wheel of onnxruntime's. With `provider`, it claims to have that one."""
    pretence = "pretend.cuda(False, True, ())" if name == GPU else ""
    if provider:
        pretence = f"pretend.others(types.SimpleNamespace(setattr=setattr), [{provider!r}])"
    script = _SCRIPT.format(real=str(folder_of("onnxruntime")), version=version, pretence=pretence)
    (library,) = (libraries / "deep").iterdir()
    module = library.read_bytes() + name.encode()
    files = {"onnxruntime/__init__.py": script, MODULE: module, **dict(files)}
    return sandbox.wheel(folder, name, version, files, requires)


def stock(folder, libraries):
    lent = folder / "numpy"
    for path in folder_of("numpy").parent.glob("numpy*"):
        if path.suffix != ".dist-info" and WINDOWS:
            shutil.copytree(path, lent / path.name, ignore=shutil.ignore_patterns("tests"))
        elif path.suffix != ".dist-info":
            lent.mkdir(exist_ok=True)
            (lent / path.name).symlink_to(path)
    folder = folder / "wheels"
    for version in ("1.26.4", "2.3.0"):
        sandbox.wheel(folder, "numpy", version, {"numpy.py": _NUMPY.format(lent=str(lent))})

    for version in ("1.22.0", "1.32.0"):
        build(folder, libraries, CPU, version)
    build(folder, libraries, DIRECTML, "1.24.1", provider="DmlExecutionProvider")
    build(folder, libraries, "onnxruntime-openvino", "1.24.1")
    machine = releases.this_machine()
    for release in releases.table(machine.platform):
        if release.installs_on(machine):
            build(folder, libraries, GPU, release.version, _provider(libraries, release))

    for cuda in (11, 12, 13):
        for component, name in sandbox.nvidia(cuda).items():
            for version, standin in _releases_of(component, cuda).items():
                place = f"{component}/{LIB}"
                if cuda == 13 and component != "cudnn":
                    place = "cu13/bin/x86_64" if WINDOWS else "cu13/lib"
                sources = (libraries / standin).iterdir()
                files = {f"nvidia/{place}/{file.name}": file.read_bytes() for file in sources}
                sandbox.wheel(folder, name, version, files)
    return folder


def _provider(libraries, release):
    (roomy,) = (libraries / f"roomy{release.cuda}{'-no-curand' * (not release.curand)}").iterdir()
    room = standins.fatbin(standins.ROOM)
    data = roomy.read_bytes().replace(room, fatbin(release.kernels).ljust(len(room), b"\0"))
    return {f"onnxruntime/capi/{roomy.name}": data}


def _releases_of(component, cuda):
    """The stand-in for each version of one of NVIDIA's wheels."""
    if component != "cudnn":
        major = {"cufft": cuda - 1, "curand": 10}.get(component, cuda)
        return {f"{major}.12.0": f"{cuda}/{component}"}
    found = dict.fromkeys(CUDNNS[standins.CUDNN[cuda]], f"{cuda}/cudnn")
    if cuda == 12:
        found["9.10.2"] = "cudnn-for-pascal"
    return found


def new_box(folder, libraries, wheelhouse, installer):
    """An environment with nothing in it, on either system."""
    if not WINDOWS:
        return sandbox.Sandbox(folder / "my box", libraries, wheelhouse, installer)

    from windows_sandbox import WindowsSandbox

    for name in ("my box", "temp"):
        (folder / name).mkdir()
    box = WindowsSandbox(folder / "my box", libraries, wheelhouse, folder / "temp").virtual()
    box.path.append(SUPPORT)
    return box.with_pip() if installer == "pip" else box.with_uv()


def add_torch(box, cuda, installer):
    box.torch(cuda)
    for record in box.site.glob("*.dist-info/INSTALLER"):
        write(record, installer)


def draw_machine(seed):
    """A GPU, the CUDA of its driver, and that of torch, which that driver can run, or None."""
    chance = random.Random(seed)
    capability = chance.choice(list(GPUS))
    cuda = chance.choice([cuda for cuda in DRIVERS if cuda >= GPUS[capability]])
    torches = [major for major in (12, 13) if major <= cuda // 1000 and capability >= 75]
    return capability, cuda, chance.choice([None, *torches])
