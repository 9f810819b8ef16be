import ctypes
import os
import sys
import tempfile
from pathlib import Path

import pytest
import standins
from machine import PROJECT, SUPPORT, Machine

# onnxruntime 1.29 and later report home otherwise. Every process that a test starts inherits this.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# With these, messages would be wrapped and cut even in a pipe.
os.environ.pop("COLUMNS", None)
os.environ.pop("LINES", None)

# These need Linux to be imported.
if sys.platform == "win32":
    collect_ignore_glob = ["fix/test_fix*.py", "*_with_real_wheels.py"]

if sys.platform == "win32":
    # Wine starts its desktop at the first use. If a test's child did that, the desktop would keep
    # the child's pipes open, and the test would wait for ever.
    ctypes.windll.user32.GetDesktopWindow()


def pytest_runtest_setup(item):
    for marker, platform in (("linux", "linux"), ("windows", "win32")):
        if item.get_closest_marker(marker) and sys.platform != platform:
            pytest.skip(f"for {marker}")


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    if built := os.environ.get("ORTBOOT_TEST_STANDINS"):
        return Path(built).resolve()
    return standins.build(tmp_path_factory.mktemp("standins"))


@pytest.fixture
def machine(tmp_path, libraries):
    return Machine(tmp_path, libraries)


@pytest.fixture
def host(tmp_path):
    """This environment as it is, with its real driver and libraries."""
    machine = Machine(tmp_path, None)
    # Importing rembg would compile, for minutes, code that no test runs.
    machine.env = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    machine.path = [PROJECT, SUPPORT, *filter(None, [os.environ.get("PYTHONPATH")])]
    machine.ignored = ["slow-start"]  # That goes by the GPU, and not by what a test does.
    return machine


@pytest.fixture
def env():
    """A place for an environment of real wheels."""
    from environments import CACHE, Environment

    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        yield Environment(Path(folder))


@pytest.fixture(scope="session")
def wheelhouse(tmp_path_factory, libraries):
    import sandbox

    return sandbox.stock(tmp_path_factory.mktemp("wheelhouse"), libraries)


@pytest.fixture
def new_sandbox(tmp_path, libraries, wheelhouse):
    """Makes an environment for tiny wheels, given its installer. Its path has a space."""
    from sandbox import Sandbox

    return lambda installer="uv": Sandbox(tmp_path / "my box", libraries, wheelhouse, installer)


@pytest.fixture(scope="session")
def paths(tmp_path_factory):
    """Real models, for the tests on a GPU."""
    import models

    resnet = models.built(models.resnet50, tmp_path_factory.mktemp("models"))
    return {"ResNet-50": resnet, "PP-OCR": models.pp_ocr("det")}


@pytest.fixture(scope="session")
def libraries_in_use():
    """NVIDIA's libraries, and not Windows's C++ runtime, which is listed with them."""
    import ortboot

    libraries = ortboot.diagnose(static=True).libraries
    return [one for one in libraries if not one.name.startswith(("msvcp", "vcruntime"))]
