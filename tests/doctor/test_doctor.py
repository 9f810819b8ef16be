"""The doctor as a command: its output, its exit status, its probe, and --fix."""

import re
import subprocess
import sys

import pytest
from machine import CONV, codes, write
from standins import name


def test_static_needs_no_driver_and_fits_one_screen(machine):
    done = machine.onnxruntime().wheels().cli("doctor", "--static")
    assert done.returncode == 0 and done.stdout.startswith("OK: ")
    assert len(done.stdout.splitlines()) < 20
    assert "cudnn-9.12.0" in done.stdout and "nvidia" not in done.stdout
    verbose = machine.cli("doctor", "--static", "--verbose").stdout
    assert f"{name('cudnn', 9)} (wheel, 9.12.0) in " in verbose
    assert machine.cli("doctor").stdout.startswith("NOT OK: driver-missing.")


def test_json_shape(machine):
    report = machine.onnxruntime().wheels().driver(12040, "61,86", init=0).doctor()
    assert {"name", "path", "source", "version"} <= set(report["libraries"][0])
    assert set(report["findings"][0]) == {"code", "severity", "message", "fix"}
    assert "CUDA 12.4" in report["driver"] and len(report["gpus"]) == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["nonsense"],
        ["doctor", "--yes"],
        ["doctor", "absent.onnx"],
        ["doctor", CONV, "--static"],
        ["doctor", "--timeout", "0"],
    ],
)
def test_a_wrong_call_exits_2(machine, arguments):
    done = machine.cli(*arguments)
    assert done.returncode == 2 and "Traceback" not in done.stderr


@pytest.mark.parametrize(("init", "text"), [("crash", "crashed"), ("hang", "hung for 5 s")])
def test_a_probe_that_dies_still_gives_a_report(machine, init, text):
    report = machine.onnxruntime().wheels().driver(init=init).doctor("--timeout", "5")
    assert codes(report) == ["crashed"] and report["libraries"]
    assert text in report["findings"][0]["message"]
    assert "while asking the driver" in report["findings"][0]["message"]


def test_an_import_that_crashes(machine):
    write(machine.onnxruntime().wheels().capi / "_ld_preload.py", "import os; os.abort()")
    (finding,) = machine.doctor("--static")["findings"]
    assert finding["code"] == "crashed" and "importing onnxruntime" in finding["message"]


def test_a_helper_that_outlives_the_probe_is_not_waited_for(machine):
    hold = write(machine.folder / "hold", "")
    helper = f"import os, time\nwhile os.path.exists({str(hold)!r}): time.sleep(0.1)"
    start = f"import subprocess, sys; subprocess.Popen([sys.executable, '-c', {helper!r}], "
    write(machine.onnxruntime().wheels().site / "daemon.py", start + "stderr=2)")
    try:  # To wait for the helper, or for the time limit, would overrun the test's own limit.
        assert machine.doctor("--static", "--import", "daemon", "--timeout", "9999")["ok"]
    finally:
        hold.unlink()


def test_diagnose_leaves_the_calling_process_alone(machine):
    assert machine.onnxruntime().wheels().driver(gpus="30").run("""
        import ortboot
        report = ortboot.diagnose()
        answer([report.findings[0].code, loaded(), "onnxruntime" in sys.modules])
    """) == ["gpu-unsupported", [], False]


def test_import_option(machine):
    theirs = machine.onnxruntime().wheels().toolkit(
        "cuda-13.0", 13, ["cudnn", "cuda_runtime"]
    ) / name("cudnn", 9)
    write(machine.site / "framework.py", f"import ctypes; ctypes.CDLL({str(theirs)!r})")
    assert codes(machine.doctor("--static", "--import", "framework")) == ["library-conflict"]
    report = machine.doctor("--static", "--import", "absent", "--import", "lost")
    assert codes(report) == ["import-failed"] * 2
    assert [finding["message"].split()[0] for finding in report["findings"]] == ["absent", "lost"]


@pytest.mark.parametrize("theirs", [None, "0"])
def test_the_probe_sends_no_telemetry(machine, theirs):
    # onnxruntime is never imported here, so nothing is sent whatever the value.
    tell = "import os; os.write(2, os.environ['ORT_DISABLE_TELEMETRY'].encode()); os._exit(9)"
    write(machine.site / "tell.py", tell)
    del machine.env["ORT_DISABLE_TELEMETRY"]
    machine.env.update({"ORT_DISABLE_TELEMETRY": theirs} if theirs else {})
    assert machine.doctor("--import", "tell")["findings"][0]["message"].split()[-1] == "1"
    ours = "import ortboot; ortboot.preload(); answer(os.environ.get('ORT_DISABLE_TELEMETRY'))"
    assert machine.run(ours) == theirs


@pytest.mark.linux
@pytest.mark.parametrize("command", ["doctor --static", "doctor --json", "bench --seconds 0.01"])
@pytest.mark.parametrize("output", [">&-", ">/dev/full"])
def test_output_that_goes_nowhere(machine, command, output):
    machine.onnxruntime().wheels().python = "/bin/sh"
    done = machine.start("-c", f'"$0" -m ortboot {command} {output}', sys.executable)
    assert "Traceback" not in done.stderr and "Exception" not in done.stderr
    assert ("No space left" in done.stderr) == ("full" in output)


def test_the_probe_imports_nothing_from_the_current_directory(machine):
    write(machine.onnxruntime().wheels().cwd / "json.py", "raise SystemExit(7)")
    code = "import sys; del sys.path[0]; import ortboot; print(ortboot.diagnose(static=True).ok)"
    assert machine.start("-c", code).stdout.strip() == "True"


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_output_is_safe_to_paste(machine, form):
    machine.onnxruntime().wheels()
    write(machine.capi / "_pybind_state.py", "raise ImportError(__file__ + ' ; hostname=lab7 ;')")
    machine.env.update(HOME=str(machine.folder), USERPROFILE=str(machine.folder), TOKEN="hunter2")
    output = machine.cli("doctor", "--static", *form).stdout
    assert re.search(r"~[\\/]+site", output)
    assert not any(secret in output for secret in (machine.folder.name, "lab7", "hunter2"))


@pytest.mark.parametrize("encoding", ["cp437", "cp1252", "ascii"])
def test_output_survives_a_narrow_console(machine, encoding):
    machine.onnxruntime().env.update(
        ORTBOOT_PATH=str(machine.toolkit("Żółć 李")), PYTHONIOENCODING=encoding
    )
    done = machine.cli("doctor", "--static", "--verbose")
    assert done.returncode == 0 and r"\u674e" in done.stdout


@pytest.mark.linux
@pytest.mark.parametrize("in_home", [False, True])
def test_commands_paste_into_a_shell(monkeypatch, tmp_path, in_home):
    from ortboot._system import shell

    program = write(tmp_path / "it's $HOME; `x`" / "python", '#!/bin/sh\nprintf "%s\\n" "$@"')
    program.chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path) if in_home else "/nowhere")
    arguments = ["a>=1,<2", "b=*=*cuda*", "$(false)", str(program)]
    (line,) = shell.lines([str(program), *arguments])
    assert subprocess.check_output(line, shell=True, text=True).splitlines() == arguments
    assert (str(tmp_path) in line) != in_home


def test_the_cause_comes_before_the_list_of_libraries(machine):
    verdict, cause, table, _ = machine.onnxruntime().wheels().cli("doctor").stdout.split("\n\n")
    assert verdict == "NOT OK: driver-missing." and cause.startswith("error [driver-missing]")
    assert table.startswith("onnxruntime ") and "\nlibraries " in table


def test_one_line_says_which_tensorrt_the_build_takes(machine):
    output = machine.onnxruntime().wheels().cli("doctor", "--static").stdout
    (line,) = [line for line in output.splitlines() if "TensorRT" in line]
    assert output.startswith("OK: ") and "warning" not in output
    assert line.endswith("is absent. This build takes TensorRT 10.")

    for version in (11, 10):  # The wrong one has a warning of its own.
        machine.add(f"tensorrt{version}", machine.site / "tensorrt_libs")
        assert "TensorRT" not in str(machine.doctor("--static")["notes"])
