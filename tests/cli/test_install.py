"""`ortboot install`, with the real pip and uv, on Linux and on Windows.

For more drawn machines than CI has time for:

    ORTBOOT_TEST_SEEDS=100 pytest -n auto -rP -m "slow or exhaustive" tests/cli -k drawn
"""

import importlib.metadata
import os
import platform
import subprocess

import installable
import pytest
import terminal
from installable import DIRECTML, DRIVERS, MODULE
from machine import CONV, put, write
from sandbox import CPU, GPU, libraries_of, shell
from windows_sandbox import snapshot

from ortboot._advice import releases
from ortboot._gpu import described

pytestmark = [pytest.mark.slow, pytest.mark.slow_under_wine]
exhaustive, linux, windows = pytest.mark.exhaustive, pytest.mark.linux, pytest.mark.windows
SEEDS = int(os.environ.get("ORTBOOT_TEST_SEEDS", 16))
SEEDS_IN_CI = 2
AUTO = 'ortboot.session("model.onnx", providers="auto")'
PLAIN = 'ortboot.session("model.onnx")'


@pytest.fixture(scope="module")
def wheelhouse(tmp_path_factory, libraries):
    return installable.stock(tmp_path_factory.mktemp("installable"), libraries)


@pytest.fixture
def new_box(tmp_path, libraries, wheelhouse):
    return lambda installer="uv": installable.new_box(tmp_path, libraries, wheelhouse, installer)


def installed(box):
    found = importlib.metadata.distributions(path=[str(box.site)])
    return {one.name.replace("_", "-"): one.version for one in found}


def files(box):
    """uv leaves an empty .lock in any environment that it has looked at."""
    return {name: data for name, data in snapshot(box.cwd).items() if not name.endswith(".lock")}


def install(box, *arguments, status=0):
    done = box.cli("install", "--yes", *arguments)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def changes_nothing(box, *arguments, status=0):
    before = files(box)
    output = install(box, *arguments, status=status)
    assert files(box) == before and "Nothing was changed." in output, output
    return output


def provider_of_the_last_lines(box, output):
    """Run the call that the output ends with."""
    put(CONV, box.folder / "model.onnx")
    code = "; ".join(line.strip() for line in output.splitlines()[-2:])
    done = box.start("-c", f"{code}; print(sess.get_providers()[0])", cwd=box.folder)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def with_rich(box):
    for package in ("rich", "markdown_it", "mdurl", "pygments"):
        (box.lent / package).symlink_to(installable.folder_of(package))
    return box


def put_a_card_on_the_bus(box):
    write(box.cards("10DE").root / "sys/bus/pci/devices/0000-01/vendor", "0x10de\n")


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[exhaustive] * (n >= SEEDS_IN_CI)) for n in range(SEEDS)]
)
def test_a_drawn_machine_gets_what_suits_it(new_box, seed):
    installer = ("uv", "pip")[seed % 2]
    capability, cuda, torch = installable.draw_machine(seed)
    box = new_box(installer).driver(cuda, capability)
    if torch:
        installable.add_torch(box, torch, installer)
    before = installed(box)
    driver = described.driver(str(capability / 10), DRIVERS[cuda])
    can_work = bool(releases.suiting(releases.this_machine(), driver))

    done = box.cli("install", "--yes")
    print(f"OUTCOME {installer}, {capability}, {cuda}, torch {torch}: {done.returncode}")
    assert before.items() <= installed(box).items()
    if "would replace one of torch" in done.stdout:  # Only another CUDA major than torch's suits.
        assert done.returncode == 1 and installed(box) == before
        assert torch not in {one.cuda for one in releases.suiting(releases.this_machine(), driver)}
    elif can_work:
        assert done.returncode == 0, done.stdout + done.stderr
        assert box.doctor("--gpu", capability / 10, "--driver", DRIVERS[cuda])["ok"]
        assert provider_of_the_last_lines(box, done.stdout) == "CUDAExecutionProvider"
    else:
        assert done.returncode == 1 and "[gpu-unsupported]" in done.stdout, done.stdout
        assert provider_of_the_last_lines(box, done.stdout) == "CPUExecutionProvider"
    changes_nothing(box, status=done.returncode)


@pytest.mark.parametrize(
    ("installer", "torch"),
    [
        pytest.param("uv", None, marks=pytest.mark.quick),
        pytest.param("pip", None, marks=exhaustive),
        pytest.param("uv", 12, marks=exhaustive),
        pytest.param("pip", 13, marks=exhaustive),
    ],
)
def test_no_gpu_gets_the_plain_wheel_and_is_no_failure(new_box, installer, torch):
    box = new_box(installer)
    if torch:
        installable.add_torch(box, torch, installer)
    before = installed(box)
    assert box.start("-c", "import numpy").returncode == 1

    output = install(box)
    assert installed(box) == {**before, CPU: "1.32.0", "numpy": "2.3.0"}
    assert "no NVIDIA GPU" in output.splitlines()[0] and "ortboot install --gpu " in output
    assert "doctor --fix" not in output and "warning" not in output
    assert output.count("no NVIDIA GPU") == 1 and "gigabytes" not in output
    assert "ran on the CPU" in output
    assert output.endswith(f"{AUTO}\n")
    assert provider_of_the_last_lines(box, output) == "CPUExecutionProvider"
    assert changes_nothing(box).endswith(f"{AUTO}\n")


@linux
def test_an_image_for_another_machine_keeps_its_build_where_there_is_no_gpu(new_box):
    box = new_box().install(CPU)
    output = install(box, "--gpu", "V100", "--driver", "535")
    assert "put `import ortboot` at the top" in output
    assert "that machine's GPU" in output and output.endswith(f"{PLAIN}\n")
    assert CPU not in installed(box) and installed(box)["nvidia-cudnn-cu12"] == "9.10.2"
    assert "on the CPU, with onnxruntime-gpu" in changes_nothing(box)


@linux
@exhaustive
@pytest.mark.parametrize("build", [GPU, "onnxruntime-openvino"])
@pytest.mark.parametrize("driver", ["none", "no device", "hidden", "stub"])
def test_on_a_login_node_a_build_stays_though_it_lacks_its_libraries(new_box, build, driver):
    box = new_box().install(build)
    if driver != "none":
        box.driver(init=34 if driver == "stub" else 100)
    if driver == "hidden":
        put_a_card_on_the_bus(box)
        box.env["CUDA_VISIBLE_DEVICES"] = ""
    assert changes_nothing(box).endswith(f"{AUTO}\n")


@linux
@exhaustive
@pytest.mark.parametrize("build", [CPU, GPU, "onnxruntime-openvino"])
def test_with_no_gpu_a_damaged_build_is_installed_again_as_what_it_was(new_box, build):
    box = new_box().install(build, *libraries_of(13) * (build == GPU))
    before = installed(box)
    (box.site / MODULE).unlink()
    install(box)
    assert installed(box) == before and (box.site / MODULE).exists()


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("no driver", "driver-missing"),
        pytest.param("mismatch", "driver-broken", marks=exhaustive),
        pytest.param("too old", "gpu-unsupported", marks=exhaustive),
    ],
)
def test_a_gpu_that_cannot_work_gets_its_cause_and_the_cpu_meanwhile(new_box, fault, code):
    box = new_box()
    put_a_card_on_the_bus(box)
    if fault != "no driver":
        box.driver(gpus="30", init=803 if fault == "mismatch" else 0)
    output = install(box, status=1)
    assert f"NOT OK: {code}." in output and "Until the GPU works, models run on the CPU" in output
    assert set(installed(box)) == {CPU, "numpy"}
    output = changes_nothing(box, status=1)
    assert f"error [{code}]" in output and "that ortboot can make would help" in output


def test_a_second_gpu_that_the_build_does_not_suit_is_named(new_box):
    output = install(new_box().driver(gpus="120,61"))
    (line,) = [line for line in output.splitlines() if "will not work" in line]
    assert line.startswith("GPU 1, ") and "6.1" in line and "doctor --device-id 1" in line


@pytest.mark.parametrize("command", ["doctor", "bench"])
@linux
def test_an_empty_environment_is_sent_to_install(new_box, command):
    done = with_rich(new_box().driver()).cli(command)
    output = done.stdout + done.stderr
    assert " ortboot install\n" in output and "pip" not in output and "--fix" not in output


@linux
@exhaustive
def test_a_described_machine_that_nothing_suits_gets_nothing(new_box):
    assert "has kernels for" in changes_nothing(new_box(), "--gpu", "3.0", status=1)


@windows
@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=exhaustive)])
def test_another_makers_gpu_gets_directml_on_windows(new_box, installer):
    box = new_box(installer).cards("1002")
    output = install(box)
    assert set(installed(box)) == {DIRECTML, "numpy"}
    assert "on DmlExecutionProvider" in output and output.endswith(f"{AUTO}\n")
    changes_nothing(box)


@linux
@exhaustive
def test_the_plain_wheel_is_tried_on_coreml_where_it_has_that(new_box, libraries, tmp_path):
    installable.build(tmp_path / "mac", libraries, CPU, "1.33", provider="CoreMLExecutionProvider")
    box = new_box()
    box.env["UV_FIND_LINKS"] += f",{tmp_path / 'mac'}"
    assert "Models will run on CoreMLExecutionProvider" in install(box)


@linux
@exhaustive
def test_the_plain_wheel_keeps_other_packages_pins(new_box):
    box = new_box()
    box.package("ocr", "1.0", requires=["onnxruntime<1.30"], installer="uv")
    install(box)
    assert installed(box)[CPU] == "1.22.0"


@linux
@exhaustive
def test_a_package_with_its_own_onnxruntime_is_no_reason_to_refuse(new_box):
    box = new_box().driver()
    box.package("sherpa-onnx", "1.12", installer="uv")
    assert box.doctor()["findings"][0]["fix"].endswith("\n  ortboot install")
    assert install(box).endswith(f"{PLAIN}\n")


@linux
@pytest.mark.parametrize(
    ("gpu", "command"),
    [
        (False, "poetry add onnxruntime\n"),
        pytest.param(True, 'poetry add "onnxruntime-gpu', marks=exhaustive),
    ],
)
def test_where_a_fix_only_prints_an_edit_so_does_it(new_box, gpu, command):
    box = new_box()
    box.package("six", "1.0", installer="Poetry 2.2.1")
    if gpu:
        box.driver()
    assert command in changes_nothing(box, status=1)


@linux
@exhaustive
@pytest.mark.parametrize("gpu", [False, True])
def test_in_a_uv_project_it_lasts(new_box, gpu):
    box = new_box().project([], python=f"=={platform.python_version()}")
    if gpu:
        box.driver()
    install(box)
    before = installed(box)
    box.sh("uv sync")
    assert installed(box) == before and (GPU if gpu else CPU) in before
    changes_nothing(box)


@linux
def test_a_project_with_no_build_gets_the_plain_wheel_on_every_platform(new_box):
    box = new_box().project([], python=f"=={platform.python_version()}")
    output = install(box)
    assert f'["{CPU}"]' in box.text()
    assert output.index("To change in uv.lock") < output.index("To change in this environment")
    assert "\n  uv run ortboot install --gpu" in box.sh("uv run python -m ortboot install")

    install(box, "--gpu", "L4", "--driver", "580")
    locked = box.locked()
    assert CPU in locked["mac"] and CPU not in locked["linux"] and GPU in locked["linux"]


@linux
@exhaustive
def test_it_puts_no_cpu_wheel_beside_a_projects_gpu_build(new_box):
    box = new_box().project([], f'[project.optional-dependencies]\ngpu = ["{GPU}"]\n')
    assert "which the CPU wheel would overwrite" in changes_nothing(box, status=1)


@linux
@exhaustive
def test_a_result_that_fails_the_check_is_undone(new_box, libraries, tmp_path):
    broken = {"onnxruntime/__init__.py": "raise ImportError('GLIBCXX_3.4.99 not found')"}
    installable.build(tmp_path / "broken", libraries, CPU, "1.33", broken)
    box = new_box()
    box.env["UV_FIND_LINKS"] += f",{tmp_path / 'broken'}"
    output = install(box, status=1)
    assert "Fix: upgrade libstdc++" in output and "has been put back" in output
    assert installed(box) == {} and "sess =" not in output


@linux
@exhaustive
def test_a_terminal_that_is_closed_meanwhile_leaves_nothing_half_done(new_box):
    box = with_rich(new_box())
    ours, theirs = os.openpty()
    command = [box.python, "-m", "ortboot", "install", "--yes"]
    variables = {**box.environment(), "TERM": "xterm"}
    with subprocess.Popen(command, env=variables, cwd=box.cwd, stdout=theirs, stderr=theirs):
        os.close(theirs)
        seen = b""
        while b"Checking" not in seen.partition(b"Installed ")[2]:
            seen += os.read(ours, 4096)
        os.close(ours)
    assert set(installed(box)) == {CPU, "numpy"} and not (box.site / ".ortboot-fix").exists()


@linux
def test_with_its_output_in_a_file_it_does_not_ask_and_in_a_pipe_it_does(new_box):
    box = new_box()
    keyboard, keys = os.openpty()
    command = f"'{box.python}' -m ortboot install"
    shell(box, [f"timeout 60 {command} > log"], check=False, stdin=keys)
    assert box.text("log").endswith("add --yes.\n") and "--gpu" not in box.text("log")

    os.write(keyboard, b"y\n")
    assert "Go ahead?" in shell(box, [f"{command} | tee log"], stdin=keys)
    assert CPU in installed(box)


@linux
@pytest.mark.parametrize("keys", ["n\n", "\x04"])
def test_a_no_ends_with_a_line_of_its_own_and_no_advice(new_box, keys):
    screen = terminal.cli(with_rich(new_box()), "install", keys=keys)
    assert screen.status == 1 and screen.lines[-1] == "Nothing was changed."


@linux
def test_on_a_terminal_it_asks_shows_progress_and_ends_on_one_screen(new_box):
    box = with_rich(new_box().driver())
    assert box.cli("install").returncode == 1  # With no terminal, the answer is no.

    screen = terminal.cli(box, "install", keys="n\n")
    assert screen.status == 1 and installed(box) == {} and screen.rows <= terminal.ROWS
    assert "doctor --fix" not in screen.prose and not screen.too_long

    screen = terminal.cli(box, "install", keys="y\n")
    assert screen.status == 0 and screen.lines[-1].endswith(PLAIN) and not screen.too_long
    for step in ("Checking...", "Asking the installer...", "Installing..."):
        assert step in screen.raw and step not in screen.prose
    (verdict,) = [index for index, line in enumerate(screen.lines) if line.startswith("OK: ")]
    assert len(screen.lines) - verdict < terminal.ROWS
