"""What the commands, the errors and the warnings look like on a terminal of 80 by 24."""

import random
import re
import shlex
import shutil
import subprocess

import pytest
import terminal
from machine import CONV, write
from terminal import COLUMNS, ROWS

from ortboot import _cli, _terminal

pytestmark = pytest.mark.linux
COLOUR = r"\x1b\[(\d+;)?3\dm"
slow = pytest.mark.slow


def is_a_command(line):
    return line.startswith("  ") and "pip" in line


def working(machine):
    machine.onnxruntime().wheels().driver(gpus=",".join(["86"] * 8)).pretend_cuda()
    machine.env["CUDA_HOME"] = str(machine.toolkit("passed over"))


MACHINES = [
    pytest.param(working, "OK: ", id="working"),
    pytest.param(lambda machine: None, "NOT OK: driver-missing", id="no GPU"),
    pytest.param(
        lambda machine: machine.onnxruntime().driver(), "NOT OK: library-missing", id="no library"
    ),
    pytest.param(
        lambda machine: machine.onnxruntime(13).torch(12).driver(init=803),
        "NOT OK: driver-broken",
        id="two causes",
        marks=slow,
    ),
    pytest.param(
        lambda machine: machine.onnxruntime().cpu_wheel_on_top("1.22.0").driver(),
        "NOT OK: package-conflict",
        id="two builds",
        marks=slow,
    ),
]


@pytest.mark.parametrize(("set_up", "verdict"), MACHINES)
def test_the_doctor_fits_one_screen(machine, set_up, verdict):
    set_up(machine)
    screen = terminal.cli(machine, "doctor")
    assert screen.rows <= ROWS and screen.lines[0].startswith(verdict), screen.lines
    assert all(map(is_a_command, screen.too_long))
    assert "Checking..." in screen.raw and "Checking" not in screen.prose
    assert re.search(COLOUR + verdict, screen.raw)


def test_a_command_stays_whole_and_no_colour_is_no_colour(machine):
    machine.onnxruntime().driver().env["NO_COLOR"] = "1"
    screen = terminal.cli(machine, "doctor", "--verbose")
    assert screen.too_long == [machine.doctor()["findings"][0]["fix"].splitlines()[-1]]
    assert not re.search(COLOUR, screen.raw)


@slow
def test_where_the_fixes_alone_overfill_the_screen_the_verdict_comes_again(machine):
    modules = [word for number in range(12) for word in ("--import", f"absent{number}")]
    screen = terminal.cli(machine.onnxruntime().wheels(), "doctor", "--static", *modules)
    assert screen.lines[0] == screen.lines[-1] == "NOT OK: import-failed."
    assert screen.prose.count("Fix: ") == 12


def test_a_doctor_that_passes_says_that_a_program_needs_the_import(machine):
    text = machine.onnxruntime().wheels().cli("doctor", "--static").stdout
    assert text.startswith("OK") and "programs     need `import ortboot`" in text


def test_with_no_gpu_the_doctor_says_that_first_and_advises_no_cuda(machine):
    text = machine.cli("doctor").stdout
    assert text.splitlines()[2].startswith("error [driver-missing]")
    assert "models run on the CPU here" in text and "nvidia-cudnn" not in text
    assert re.findall(r"ortboot install.*`", text) == ["ortboot install`"]
    assert "nvidia-cudnn" in machine.cli("doctor", "--verbose").stdout


def test_with_no_gpu_so_do_an_error_and_a_warning(machine):
    program = "import ortboot; ortboot.session(%r, allow_cpu=%r)"
    for allow_cpu, lead in ((False, "GpuUnavailableError:"), (True, "Running on the CPU.")):
        text = machine.start("-c", program % (CONV, allow_cpu)).stderr
        assert f"{lead} There is no NVIDIA driver" in text and 'providers="auto"' in text
        assert "nvidia-cudnn" not in text and "--fix" not in text


def test_a_cpu_wheel_that_does_not_import_is_not_said_to_run_models(machine):
    write(machine.onnxruntime().capi / "_pybind_state.py", "raise ImportError('broken')")
    for provider in machine.capi.glob("*providers_*"):
        provider.unlink()
    (info,) = machine.site.glob("*.dist-info")
    shutil.rmtree(info)
    machine.package("onnxruntime", "1.26.0")
    text = machine.cli("doctor").stdout
    assert "[cpu-build]" in text and "[import-failed]" in text and "run on the CPU here" not in text


def test_a_printed_command_is_spelt_as_ortboot_was_started(machine):
    source = f"#!{machine.python}\nimport sys, ortboot._cli\nsys.exit(ortboot._cli.main())"
    script = write(machine.cwd / "env/bin/ortboot", source)
    script.chmod(0o755)

    def printed(*start):
        return machine.start(*start, "doctor", "--gpu", "0").stderr.splitlines()[-1].strip()

    assert printed(script) == "env/bin/ortboot doctor --device-id 0"
    assert printed("-s", "-m", "ortboot").endswith(" -s -m ortboot doctor --device-id 0")
    machine.env["PATH"] += f":{script.parent}"
    assert printed(script) == "ortboot doctor --device-id 0"


def test_a_wrong_call_gets_its_commands_usage_and_fits(machine):
    screen = terminal.cli(machine, "bench", *["--no-such-flag"] * 6)
    assert screen.status == 2 and screen.lines[0].startswith("usage: ortboot bench ")
    assert "unrecognized arguments" in screen.prose and not screen.too_long


@pytest.mark.parametrize("command", ["install", "doctor", "bench", "run"])
def test_a_commands_help_fits(machine, command):
    screen = terminal.cli(machine, command, "--help")
    assert len(screen.lines) < ROWS and not screen.too_long


@slow
def test_bench_fits_and_shows_its_progress(machine):
    screen = terminal.cli(machine, "bench", "--seconds", "0.01")
    assert screen.rows <= ROWS and not screen.too_long
    assert "CPU: batch 1..." in screen.raw and "..." not in screen.prose


@slow
@pytest.mark.parametrize("command", [["doctor"], ["bench", "--seconds", "0.01"]])
def test_no_progress_with_json_or_in_a_pipe(machine, command):
    machine.env["FORCE_COLOR"] = "1"  # With this, rich takes anything for a terminal.
    assert terminal.cli(machine, *command, "--json").raw.startswith("{")
    assert terminal.cli(machine, *command, stdout=subprocess.DEVNULL).raw == ""


def test_an_error_and_a_warning_fit(machine):
    machine.onnxruntime(13).torch(12).driver()
    program = "import ortboot, onnxruntime, sys; sys.tracebacklimit = 0; ortboot.session(%r)"
    screen = terminal.run(machine, "-c", program % CONV)
    assert screen.prose.count("but this environment has CUDA 12") == 2
    prose = [line for line in screen.too_long if not is_a_command(line)]
    assert all(line.endswith("OrtbootWarning: ") for line in prose)  # It starts with a path.


def test_a_filter_matches_a_warning_on_a_terminal_too(machine):
    program = f"import ortboot; ortboot.session({CONV!r}, allow_cpu=True)"
    assert terminal.run(machine, "-W", "ignore:Running on the CPU", "-c", program).raw == ""


@slow
def test_a_home_folder_with_a_space_is_taken_out_wherever_the_line_breaks(machine):
    home = machine.folder / ("secret " * 15).strip()
    machine.onnxruntime().env.update(HOME=str(home), ORTBOOT_PATH=str(machine.toolkit(home / "x")))
    write(machine.capi / "_pybind_state.py", f"raise ImportError({str(home)!r})")
    screen = terminal.cli(machine, "doctor", "--static", "--verbose")
    assert "~/x" in screen.prose and "secret" not in screen.raw


@pytest.mark.parametrize("arguments", [[], ["--help"]])
def test_help_has_examples_and_fits(machine, arguments):
    screen = terminal.cli(machine, *arguments)
    assert screen.status == 0 and screen.rows <= ROWS and not screen.too_long
    assert screen.lines[screen.lines.index("examples:") + 1].startswith("  ortboot install ")


def test_every_example_in_the_help_is_a_valid_call():
    for examples in _cli._EXAMPLES.values():
        for example in examples:
            assert _cli._parser().parse_args(shlex.split(example, comments=True)[1:]).command


@pytest.mark.parametrize("seed", range(20))
def test_wrapping_keeps_every_word_and_command(monkeypatch, seed):
    chance = random.Random(seed)
    width = chance.choice([40, COLUMNS, 133])
    monkeypatch.setenv("COLUMNS", str(width))
    words = ["a", "driver,", "onnxruntime-gpu", "`ortboot doctor --fix`", "(1.26.0)."]
    prose, row, detail = (" ".join(chance.choices(words, k=60)) for _ in range(3))
    command = f"  pip install {'package ' * 30}"
    text = "\n".join([prose, command, f"notes        {row}", f"  {detail}"])

    wrapped = _terminal.wrap(text, details=[f"  {detail}"], taken=10)
    assert wrapped.split() == text.split()
    assert wrapped.count(words[3]) == text.count(words[3])
    assert [line for line in wrapped.splitlines() if len(line) > width] == [command]
    assert wrapped.index("\n") <= width - 10
    assert re.search(r"(?m)^notes {8}\S.*\n {13}\S", wrapped)
