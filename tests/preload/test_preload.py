"""What the preload loads, what it holds back, and when it warns."""

import pytest
from standins import WINDOWS, name

COUNT_WARNINGS = """
    import warnings
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        import ortboot, onnxruntime
        import importlib; importlib.reload(ortboot); ortboot.InferenceSession
    answer([[str(w.message) for w in caught if w.category is ortboot.OrtbootWarning], loaded()])
"""


def test_what_a_preload_that_succeeds_may_import(machine):
    machine.onnxruntime().wheels().driver().env["CUDA_HOME"] = str(machine.toolkit("second"))
    code = """if True:
        import sys
        import __future__, collections.abc, contextlib, ctypes.wintypes, dataclasses, functools
        import itertools, re, struct, threading, typing, warnings
        before = set(sys.modules)
        import ortboot
        assert ortboot.preload().ok
        print(*set(sys.modules) - before)
    """
    inside = {
        "_preload": "loader safety summary",
        "_locate": "catalog cudnn_parts folders installation locator planner reasons",
        "_diagnosis": "build_checks gpu_checks library_checks other_gpu problems",
        "_gpu": "described driver kernels tables",
        "_system": "files packages " + ("pe windows" if WINDOWS else "elf linux"),
    }
    modules = {f"{package}.{one}" for package, names in inside.items() for one in names.split()}
    assert set(machine.start("-c", code).stdout.replace("ortboot.", "").split()) == {
        *("ortboot", "_hook", "_process", "_report", "_terminal", "_errors", "_wording"),
        *["_visual_cpp"] * WINDOWS,
        *inside,
        *modules,
    }


def test_with_no_driver_it_loads_nothing_and_says_nothing(machine):
    assert machine.onnxruntime().wheels().run(COUNT_WARNINGS) == [[], []]


def test_a_cpu_build_gets_no_warning(machine):
    assert machine.driver().run(COUNT_WARNINGS) == [[], []]


@pytest.mark.parametrize("cuda", [12, 13])
def test_without_cudnn_it_warns_once_and_leaves_the_cpu_fallback_alone(machine, cuda):
    machine.onnxruntime(cuda).wheels(cuda, without=["cudnn"]).driver()
    (warning,), loaded = machine.run(COUNT_WARNINGS)
    assert name("cudnn", 9) in warning and f"nvidia-cudnn-cu{cuda}" in warning
    assert loaded == []
    strict = machine.start("-W", "error", "-c", "import ortboot, onnxruntime")
    assert strict.returncode == 0 and "OrtbootWarning" in strict.stderr


def test_it_does_not_push_aside_the_cudnn_of_a_torch_for_another_cuda(machine):
    machine.onnxruntime().torch(13).driver().env["CUDA_HOME"] = str(machine.toolkit("kit"))
    next(machine.site.rglob(name("cublasLt", 13))).unlink()  # With it, torch's cuDNN would serve.
    (warning,), loaded = machine.run(COUNT_WARNINGS)
    assert "torch's cuDNN" in warning and loaded == []
    assert machine.preload()["links"]


@pytest.mark.parametrize(("init", "loads"), [("0", True), ("100", False), ("crash", False)])
def test_builds_that_crash_without_a_gpu_get_one_confirmed_elsewhere(machine, init, loads):
    machine.onnxruntime(version="1.22.0").wheels().driver(init=init)
    code = "import ortboot, onnxruntime; answer([links(), driver().standin_started()])"
    assert machine.run(code) == [loads, 0]
    assert machine.preload()["links"]


def test_so_do_older_builds_which_raise_without_one(machine):
    machine.onnxruntime(11, version="1.17.1").wheels(11).driver(init=100)
    assert not machine.run("import ortboot, onnxruntime; answer(links())")


def test_such_a_build_gets_the_preload_where_no_child_can_start(machine):
    """A Nuitka build has no interpreter, nor has one that is frozen without our hook."""
    machine.onnxruntime(version="1.22.0").wheels().driver()
    code = "sys.frozen = True; import ortboot, onnxruntime; "
    assert machine.run(f"{code}answer([links(), driver().standin_started()])") == [True, 0]


def test_preload_is_idempotent(machine):
    machine.onnxruntime().wheels().driver().env["CUDA_HOME"] = str(machine.toolkit("second"))
    assert machine.run(
        "import ortboot; a = ortboot.preload(); answer(a.ok and a == ortboot.preload())"
    )


def test_a_warning_has_the_whole_of_its_command(machine):
    machine.onnxruntime(version="1.22.0").wheels().driver().env["CUDA_VISIBLE_DEVICES"] = "-1"
    ((_, text),) = machine.warnings("import onnxruntime")
    assert text.endswith("$null  # In PowerShell." if WINDOWS else "unset CUDA_VISIBLE_DEVICES")


def test_a_fix_that_is_too_long_for_a_warning_is_left_to_the_doctor():
    from ortboot import Finding, _errors

    fix = "Fix: run these:\n  uninstall a\n  uninstall b\n  install c\n  install d"
    warning = _errors.warning("Lead.", [Finding("cpu-build", "error", "The cause.", fix)])
    assert str(warning) == "Lead. The cause.\nFor the rest, run `ortboot doctor`."
