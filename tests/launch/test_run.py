"""`ortboot run`: the program gets the preload, and notices nothing else."""

import json
import signal
import subprocess
import sys
import venv

import pytest
from machine import CONV, SUPPORT, write

PROGRAM = """\
import json, sys, onnxruntime, inside
print(json.dumps([sys.argv[1:], __name__, inside.links(), sys.stdin.read()]))
sys.exit(7)
"""
ARGUMENTS = ["--require-gpu", "-m", "a b", "", "--", "-h"]


@pytest.mark.parametrize(
    "form", [["program.py"], ["-m", "program"], [sys.executable, "program.py"], ["app"]]
)
def test_arguments_input_and_exit_status(machine, form):
    write(machine.onnxruntime().wheels().driver().cwd / "program.py", PROGRAM)
    write(machine.cwd / "app/__main__.py", PROGRAM)
    done = machine.cli("run", *form, *ARGUMENTS, stdin=None, input="piped")
    assert (done.returncode, json.loads(done.stdout)) == (7, [ARGUMENTS, "__main__", True, "piped"])


@pytest.mark.linux
def test_an_installed_command_of_another_environment(machine):
    """It has no ortboot, and gets none of our other packages either."""
    venv.create(other := machine.folder / "other", symlinks=True)
    machine.onnxruntime().wheels().driver()
    write(machine.site / "onnxruntime/__init__.py", "")  # It has no NumPy either.
    code = f"import sys; sys.path += [{str(machine.site)!r}, {str(SUPPORT)!r}]\n"
    code += "import importlib.util as u, inside, onnxruntime\n"
    code += "print(inside.links(), u.find_spec('rich'))"
    write(machine.folder / "bin/tool", f"#!{other}/bin/python\n{code}").chmod(0o755)
    machine.env["PATH"] += f":{machine.folder / 'bin'}"
    project, machine.path = machine.path[1], []
    launch = f"import sys; sys.path.append({str(project)!r}); import ortboot.__main__"
    assert machine.start("-c", launch, "run", "tool").stdout.split() == ["True", "None"]


def test_children_get_it_and_sitecustomize_still_runs(machine):
    write(machine.onnxruntime().wheels().driver().site / "sitecustomize.py", "MARK = 'theirs'")
    child = "import onnxruntime, inside, sitecustomize as s, sys; "
    child += "print(inside.links(), s.MARK, 'startup' in str(sys.path))"
    write(
        machine.cwd / "parent.py",
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])",
    )
    assert machine.cli("run", "parent.py").stdout.split() == ["True", "theirs", "False"]


@pytest.mark.linux
def test_signals_reach_the_program(machine):
    write(
        machine.cwd / "wait.py", "import os, time; print(os.getpid(), flush=True); time.sleep(60)"
    )
    command = [machine.python, "-m", "ortboot", "run", "wait.py"]
    with subprocess.Popen(
        command, env=machine.environment(), cwd=machine.cwd, stdout=subprocess.PIPE
    ) as process:
        assert int(process.stdout.readline()) == process.pid
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert machine.cli("run", "sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE


@pytest.mark.parametrize("arguments", [[], ["absent.py"], ["no-such-command"], ["-m"]])
def test_nothing_to_run(machine, arguments):
    done = machine.cli("run", *arguments)
    assert done.returncode == 2 and done.stderr.startswith("ortboot run: ")


@pytest.mark.parametrize("providers", [None, ["CUDAExecutionProvider"], ["CPUExecutionProvider"]])
def test_require_gpu(machine, providers):
    code = f"import onnxruntime as rt; rt.InferenceSession({CONV!r}, providers={providers})"
    write(machine.onnxruntime().wheels().cwd / "app.py", code)
    assert machine.cli("run", "app.py").returncode == 0
    done = machine.cli("run", "--require-gpu", "app.py")
    assert done.returncode == 1
    assert "GpuUnavailableError: There is no NVIDIA driver" in done.stderr


def test_require_gpu_catches_a_silent_fallback(machine):
    code = "import onnxruntime as rt\n"
    code += f"rt.InferenceSession({CONV!r}, providers=['CUDAExecutionProvider'])"
    write(machine.onnxruntime().wheels().driver().cwd / "app.py", code)
    assert (
        "CUDAExecutionProvider is not active"
        in machine.cli("run", "--require-gpu", "app.py").stderr
    )


def test_a_program_that_looks_through_every_module_loads_nothing(machine):
    program = """\
import sys, inside
for module in list(sys.modules.values()):
    dir(module), getattr(module, "datetime", None)
before = ["onnxruntime" in sys.modules, inside.loaded()]
import ortboot
ortboot.InferenceSession
inside.answer([before, inside.links(), sum("ortboot" in repr(f) for f in sys.meta_path)])
"""
    path = write(machine.onnxruntime().wheels().driver().cwd / "scan.py", program)
    assert machine.answer("-m", "ortboot", "run", path) == [[False, []], True, 1]


def test_require_gpu_on_the_cpu_wheel(machine):
    """Many libraries ask only for the providers that are listed."""
    code = (
        f"import onnxruntime as o; o.InferenceSession({CONV!r}, None, o.get_available_providers())"
    )
    done = machine.driver().cli("run", "--require-gpu", write(machine.cwd / "app.py", code))
    assert done.returncode == 1 and done.stderr.count("is built without CUDA") == 1


ASK = (
    f"import onnxruntime as rt; rt.InferenceSession({CONV!r}, providers=['CUDAExecutionProvider'])"
)
ON_CPU = ASK.replace("CUDA", "CPU")
ON_NO_DEVICE = ASK.replace("])", "], provider_options=[dict(device_id=5)])")
GENAI = "open('onnxruntime_genai.py', 'w').close(); import onnxruntime_genai"
FAILED = 120


def child(code):
    return f"subprocess.run([sys.executable, '-c', {code!r}], check=True)"


def forked(code):
    return f"if not os.fork(): {code}\nassert not os.wait()[1]"


def require_gpu(machine, code):
    machine.onnxruntime().wheels().driver().pretend_cuda()
    (temporary := machine.folder / "tmp").mkdir()
    machine.env.update(TMPDIR=str(temporary), TEMP=str(temporary))
    write(machine.cwd / "app.py", f"import os, subprocess, sys\n{code}")
    done = machine.cli("run", "--require-gpu", "app.py")
    assert list(temporary.glob("ortboot*")) == []
    return done


def on_linux(*values):
    return pytest.param(*values, marks=pytest.mark.linux)


@pytest.mark.parametrize(
    ("code", "status", "line"),
    [
        ("pass", 0, "checked nothing"),
        (ON_CPU, FAILED, "failed"),
        (ASK, 0, None),
        (f"{ON_CPU}; {child(ASK)}", 0, None),
        on_linux(f"{ON_CPU}; {ASK}", 0, None),
        on_linux(f"import ortboot; ortboot.session({CONV!r})", 0, None),
        on_linux(f"import ortboot; ortboot.patch(require_gpu=False); {ON_CPU}", 0, "nothing"),
        on_linux(child(ON_CPU), FAILED, "failed"),
        on_linux(f"{child(ON_CPU)}; {ASK}", 0, None),
        on_linux(f"{ON_CPU}\n{forked(f'os.closerange(3, 99); {ASK}; os._exit(0)')}", 0, None),
        on_linux(f"{forked(f'{ON_CPU}; sys.exit()')}; {ASK}", 0, None),
        on_linux(f"os.execv(sys.executable, [sys.executable, '-c', {ON_CPU!r}])", FAILED, "failed"),
        on_linux(f"try: {ON_NO_DEVICE}\nexcept Exception: pass", FAILED, "failed"),
        on_linux(f"{GENAI}; {ON_CPU}", 0, "genai"),
    ],
    ids=[
        "no session", "CPU", "GPU", "CPU, and a child on the GPU", "both", "session()",
        "switched off", "a child on the CPU", "the same, and then the GPU",
        "a forked worker on the GPU", "a forked worker on the CPU", "exec", "a swallowed error",
        "onnxruntime-genai",
    ],
)  # fmt: skip
@pytest.mark.slow
def test_require_gpu_fails_a_program_with_no_session_on_a_gpu(machine, code, status, line):
    done = require_gpu(machine, code)
    lines = [one for one in done.stderr.splitlines() if "--require-gpu" in one]
    assert done.returncode == status, done.stderr
    assert [line in one for one in lines] == [True] * bool(line)


@pytest.mark.linux
@pytest.mark.parametrize(
    ("end", "status"),
    [
        ("sys.exit(0)", FAILED),
        ("raise SystemExit", FAILED),
        ("try: sys.exit(3)\nexcept SystemExit as error: assert error.code == 3", FAILED),
        ("sys.stderr.close()", FAILED),
        ("import code; code.InteractiveInterpreter().runsource('1 / 0')", FAILED),
        ("sys.exit(256)", FAILED),
        ("sys.exit(0.0)", 1),
        ("sys.exit(7)", 7),
        ("raise SystemExit(7)", 7),
        ("exit('a message')", 1),
        ("1 / 0", 1),
        ("os.kill(os.getpid(), 2); import time; time.sleep(9)", -signal.SIGINT),
    ],
)
@pytest.mark.slow
def test_require_gpu_keeps_any_other_status_and_what_was_written(machine, end, status):
    unflushed = "file = open('result', 'w'); file.write('kept'); print('printed')"
    done = require_gpu(machine, f"{ON_CPU}\n{unflushed}\n{end}")
    assert (done.returncode, done.stdout) == (status, "printed\n"), done.stderr
    assert (machine.cwd / "result").read_text() == "kept"


@pytest.mark.linux
def test_require_gpu_counts_the_earlier_steps_of_a_shell_script(machine):
    machine.onnxruntime().wheels().driver().pretend_cuda()
    for name, code in (("idle", ""), ("gpu", ASK), ("cpu", ON_CPU)):
        write(machine.cwd / name, code)

    def script(*steps):
        lines = [f"{sys.executable} {step}" for step in steps]
        return machine.cli("run", "--require-gpu", "sh", "-ec", "; ".join([*lines, "true"]))

    done = script("idle", "gpu", "cpu")
    assert (done.returncode, done.stderr.count("--require-gpu")) == (0, 0)
    assert script("idle", "cpu").returncode == FAILED


def test_the_variable_alone_leaves_the_status_of_a_run(machine):
    machine.onnxruntime().wheels().driver().env["ORTBOOT_REQUIRE_GPU"] = "1"
    assert machine.cli("run", write(machine.cwd / "app.py", ON_CPU)).returncode == 0


def test_require_gpu_takes_empty_provider_options(machine):
    code = "import onnxruntime as rt\n"
    code += (
        f"print(rt.InferenceSession({CONV!r}, None, ['CUDAExecutionProvider'], []).get_providers())"
    )
    write(machine.onnxruntime().wheels().driver().pretend_cuda().cwd / "app.py", code)
    assert machine.cli("run", "--require-gpu", "app.py").stdout.startswith("['CUDA")


@pytest.mark.parametrize("provider", ["CUDA", "CPU"])
def test_with_no_driver_a_program_that_asks_for_cuda_is_told_that(machine, provider):
    call = f"onnxruntime.InferenceSession({CONV!r}, providers=['{provider}ExecutionProvider'])\n"
    write(machine.onnxruntime().wheels().cwd / "app.py", "import onnxruntime\n" + call * 2)
    done = machine.cli("run", "app.py")
    assert done.returncode == 0
    assert done.stderr.count("There is no NVIDIA driver") == (provider == "CUDA")


def test_the_warning_of_the_import_ends_with_its_fix(machine):
    write(machine.onnxruntime().driver().cwd / "app.py", "import onnxruntime")
    text = machine.cli("run", "app.py").stderr
    assert "cannot use the GPU" in text and "automatically()" not in text
