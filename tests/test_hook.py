"""`import ortboot`: the hook, its guards, and the drop-in names."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from machine import CONV, PROJECT, SUPPORT, write

import ortboot


def test_the_import_alone_brings_nothing(machine):
    code = (
        "import sys; before = set(sys.modules); import ortboot; print(*set(sys.modules) - before)"
    )
    imported = set(machine.onnxruntime().wheels().driver().start("-c", code).stdout.split())
    if sys.platform == "win32":
        imported -= {"ortboot._visual_cpp", "_winapi"}  # The second is built in.
    assert imported == {"ortboot", "ortboot._hook", "ortboot._process"}


@pytest.mark.parametrize(
    "imports",
    [
        "import ortboot; import onnxruntime",
        "import onnxruntime; import ortboot",
        "import ortboot as ort; ort.InferenceSession",
        "import ortboot; from onnxruntime.capi import _pybind_state",
        "import ortboot, importlib as i; i.reload(ortboot); i.import_module('onnxruntime')",
    ],
)
def test_importing_onnxruntime_preloads(machine, imports):
    machine.onnxruntime().wheels().driver()
    assert machine.run(f"{imports}\nanswer([links(), driver().standin_started()])") == [True, 0]


def test_the_preload_comes_before_onnxruntimes_own_code(machine):
    machine.onnxruntime().wheels().driver()
    write(machine.capi / "_ld_preload.py", "import inside; assert inside.links()")
    assert machine.start("-c", "import onnxruntime").returncode == 1
    assert machine.start("-c", "import ortboot, onnxruntime").returncode == 0


def test_probing_is_no_import(machine):
    assert (
        machine.onnxruntime()
        .wheels()
        .driver()
        .run("""
        import ortboot, importlib.util, inspect, pydoc
        spec = importlib.util.find_spec("onnxruntime")
        assert not hasattr(ortboot, "__wrapped__")
        assert not hasattr(ortboot, "_pytestfixturefunction")
        assert spec.loader.get_filename() == spec.origin
        assert "onnxruntime" not in sys.modules and not loaded()
        import onnxruntime
        assert type(onnxruntime.__loader__).__name__ == "SourceFileLoader"
        assert onnxruntime.__spec__.loader is onnxruntime.__loader__
        assert importlib.reload(onnxruntime) is onnxruntime
        answer(links())
    """)
    )


def test_another_hook_that_asks_every_finder(machine):
    assert (
        machine.onnxruntime()
        .wheels()
        .driver()
        .run("""
        import importlib.util, ortboot
        class Tracer:
            busy = False
            def find_spec(self, name, path=None, target=None):
                if name == "onnxruntime" and not self.busy:
                    self.busy = True
                    try:
                        return importlib.util.find_spec(name)
                    finally:
                        self.busy = False
        sys.meta_path.insert(1, Tracer())
        import onnxruntime
        answer(links())
    """)
    )


def test_the_switch(machine):
    machine.onnxruntime().wheels().driver().env["ORTBOOT_DISABLE"] = "1"
    assert machine.run("import ortboot, onnxruntime; answer(loaded())") == []
    assert machine.run("import ortboot; ortboot.preload(); answer(links())")


def test_the_switch_is_off(machine):
    machine.onnxruntime().wheels().driver().env["ORTBOOT_DISABLE"] = "off"
    assert machine.run("import ortboot, onnxruntime; answer(links())")


def test_the_spellings_of_a_switch(monkeypatch):
    from ortboot._process import is_switched_on

    noes = ["", "0", "f", "False", "N", "no", "OFF", "off ", '"off"', "0\r"]
    for value in [*noes, "1", "true", "Yes", "on", "y", "2"]:
        monkeypatch.setenv("ORTBOOT_SWITCH", value)
        assert is_switched_on("ORTBOOT_SWITCH") == (value not in noes), value
    monkeypatch.delenv("ORTBOOT_SWITCH")
    assert not is_switched_on("ORTBOOT_SWITCH")


def test_every_other_name_is_onnxruntimes(machine):
    machine.run("""
        import ortboot as ort, onnxruntime
        public = [name for name in dir(onnxruntime) if not name.startswith("_")]
        assert all(getattr(ort, name) is getattr(onnxruntime, name) for name in public)
        assert ort.__version__ == onnxruntime.__version__
        assert {"InferenceSession", "session"} <= set(dir(ort))
        assert not hasattr(ort, "NoSuchName")
        scope = {}
        exec("from ortboot import *", scope)
        assert scope["SessionOptions"] is onnxruntime.SessionOptions
        assert scope["session"] is ort.session
        assert set(scope) - set(public) == {"__builtins__", *ort._OWN_NAMES}

        from ortboot.capi.onnxruntime_pybind11_state import Fail
        import ortboot.datasets
        assert Fail is onnxruntime.capi.onnxruntime_pybind11_state.Fail
        assert ortboot.datasets is sys.modules["onnxruntime.datasets"]
        assert ortboot.datasets.__spec__.name == "onnxruntime.datasets"
        try:
            import ortboot.no_such_module
        except ModuleNotFoundError:
            pass
        else:
            raise AssertionError
    """)


@pytest.mark.linux
def test_quantization_and_its_submodules(machine):
    assert machine.run("""
        from ortboot.quantization import quantize_dynamic
        from ortboot.quantization.calibrate import CalibrationMethod
        import onnxruntime.quantization as real
        assert quantize_dynamic is real.quantize_dynamic
        from ortboot.quantization.quantize import quantize_dynamic
        assert type(real.quantize).__name__ == "function"  # As its own import leaves it.
        answer(CalibrationMethod is real.CalibrationMethod)
    """)


@pytest.mark.linux
def test_a_submodule_runs_as_a_program(machine):
    ours, theirs = (
        machine.start("-m", f"{package}.quantization.preprocess", "--help")
        for package in ("ortboot", "onnxruntime")
    )
    assert ours.returncode == 0 and "--input" in ours.stdout, ours.stderr
    assert ours.stdout.partition("\n\n")[2] == theirs.stdout.partition("\n\n")[2]


def test_pkgutil_resources_and_mock(machine):
    assert machine.run("""
        import importlib.resources, importlib.util, pkgutil, ortboot
        from unittest import mock
        assert importlib.util.find_spec("ortboot.datasets").submodule_search_locations
        assert importlib.util.find_spec("ortboot.absent") is None
        assert "onnxruntime" not in sys.modules
        data = pkgutil.get_data("ortboot.datasets", "mul_1.onnx")
        assert data and data == pkgutil.get_data("onnxruntime.datasets", "mul_1.onnx")
        assert data == (importlib.resources.files("ortboot.datasets") / "mul_1.onnx").read_bytes()

        import onnxruntime
        real = onnxruntime.InferenceSession
        for target in ("onnxruntime.InferenceSession", "ortboot.InferenceSession"):
            with mock.patch(target) as patched:
                assert ortboot.InferenceSession is patched
            assert ortboot.InferenceSession is onnxruntime.InferenceSession is real
        with mock.patch("ortboot.datasets.get_example") as patched:
            answer(onnxruntime.datasets.get_example is patched)
    """)


@pytest.mark.parametrize("failure", ["ImportError", "KeyboardInterrupt"])
@pytest.mark.parametrize("first", ["", "ortboot.preload()"])
def test_an_import_after_one_that_failed(machine, failure, first):
    kit = machine.onnxruntime().driver().toolkit("kit")
    write(
        machine.capi / "_ld_preload.py",
        f"import os\nif 'CUDA_HOME' not in os.environ: raise {failure}",
    )
    assert machine.run(f"""
        import contextlib, ortboot
        {first}
        with contextlib.suppress({failure}):
            import onnxruntime
        assert "onnxruntime" not in sys.modules
        os.environ["CUDA_HOME"] = {str(kit)!r}
        import onnxruntime
        answer(links())
    """)


def test_a_broken_ortboot_fails_no_other_import(machine):
    shutil.copytree(PROJECT / "ortboot", machine.site / "ortboot")
    shutil.rmtree(machine.site / "ortboot/_locate")
    machine.onnxruntime().wheels().driver().path = [machine.site, SUPPORT]
    assert machine.run("import ortboot, onnxruntime; answer(links())") is False


@pytest.mark.parametrize(
    "use",
    [
        "ortboot.InferenceSession",
        "from ortboot import InferenceSession",
        f"ortboot.session({CONV!r})",
    ],
)
def test_without_onnxruntime_the_error_says_what_to_install(machine, use):
    hide = "sys.path[:] = [p for p in sys.path if not os.path.isdir(p + '/onnxruntime')]"
    prelude = f"import os, sys, packaging, ortboot; {hide}; assert not hasattr(ortboot, 'x')"
    last = machine.start("-c", f"{prelude}\n{use}").stderr.rpartition("Error: ")[2]
    fix = "ortboot install" if "session" in use else "onnxruntime-gpu>="
    assert "onnxruntime is not installed" in last and fix in last


@pytest.mark.linux
@pytest.mark.slow
def test_mypy_accepts_both_kinds_of_name_and_flags_a_misspelt_one(machine):
    program = write(
        machine.cwd / "program.py",
        "import ortboot as ort\nort.InferenceSession('m'); ort.session('m')\n"
        "reveal_type(ort.preload().ok); ort.__version__\n"
        "ort.InferenceSesion\n"
        "ort.sesion\n"
        "ort.preload().findings[0].code in ('cpu-build', 'no-device')\n"
        "ort.preload().findings[0].code == 'cpu-biuld'\n",
    )
    machine.env["MYPYPATH"] = str(PROJECT)
    done = machine.start("-m", "mypy", "--strict", "--follow-imports=silent", program)
    assert re.findall(r":(\d+): error", done.stdout) == ["4", "5", "7"], done.stdout
    assert 'bool"' in done.stdout


@pytest.mark.linux
@pytest.mark.exhaustive
def test_mypy_accepts_each_class_and_function_of_the_installed_onnxruntime(machine):
    import onnxruntime

    public = [name for name in dir(onnxruntime) if not name.startswith("_")]
    names = [name for name in public if callable(getattr(onnxruntime, name))]
    program = "import ortboot\n" + "".join(f"ortboot.{name}\n" for name in names)
    machine.env["MYPYPATH"] = str(PROJECT)
    done = machine.start("-m", "mypy", "--strict", "--follow-imports=silent", "-c", program)
    assert len(names) > 40 and done.returncode == 0, done.stdout


@pytest.mark.linux
@pytest.mark.slow
def test_mypy_knows_a_session_with_the_setting_that_the_docs_name(machine):
    (setting,) = re.findall(
        r"(?s)```toml\n(\[\[tool.mypy.*?)```", (PROJECT / "docs/api.md").read_text()
    )
    write(machine.cwd / "pyproject.toml", setting)
    program = "import ortboot\nreveal_type(ortboot.session('m').get_providers())"
    machine.env["MYPYPATH"] = str(PROJECT)
    done = machine.start("-m", "mypy", "--follow-imports=silent", "-c", program)
    assert re.search(r"Sequence\[(builtins.)?str\]", done.stdout), done.stdout


@pytest.mark.slow_under_wine
@pytest.mark.linux
def test_with_every_import_lazy(machine):
    """ORTBOOT_TEST_PYTHON_3_15 can name another interpreter, since this needs no onnxruntime."""
    python = os.environ.get("ORTBOOT_TEST_PYTHON_3_15")
    if not python and sys.version_info < (3, 15):
        pytest.skip("lazy imports came with Python 3.15")
    machine.python = python or sys.executable
    machine.onnxruntime().wheels().driver()
    write(machine.capi.parent / "__init__.py", "import inside; links = inside.links()")
    machine.path += [Path(pytest.__path__[0]).parent]
    code = """\
import ortboot
assert ortboot.links and ortboot.preload().ok
print(*(getattr(ortboot, name).__name__ for name in ortboot._OWN_NAMES))"""
    done = machine.start("-X", "lazy_imports=all", "-c", code)
    assert done.stdout.split() == list(ortboot._OWN_NAMES), done.stderr
    assert machine.start("-X", "lazy_imports=all", "-m", "ortboot", "doctor").stdout.startswith(
        "NOT OK"
    )


@pytest.mark.slow_under_wine
def test_genai_gets_the_preload(machine):
    source = "import inside; LINKS = inside.links()"
    write(machine.onnxruntime().wheels().driver().site / "onnxruntime_genai/__init__.py", source)
    assert machine.run("import ortboot, onnxruntime_genai as g; answer(g.LINKS)")
