"""What `doctor --fix` does after one that was killed: it respects later work, and other places."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from machine import codes, write
from sandbox import CPU, FIX, GPU, libraries_of, needs_cuda_13, only_recover, wheel

pytestmark = [pytest.mark.linux, pytest.mark.slow, needs_cuda_13]
MOMENTS = ["as the old files leave", "as the new files come", "after the swap"]


def kill(box, moment):
    """Kill a fix as its compiled module is about to leave or to come, or as the check starts."""
    due = {
        MOMENTS[0]: "moves_module and '/kept/' in str(arguments[1])",
        MOMENTS[1]: "moves_module and '/scratch/' in str(arguments[0])",
        MOMENTS[2]: "event == 'subprocess.Popen' and moves",
    }
    code = f"""\
import os, sys, ortboot._cli
moves = []
def watch(event, arguments):
    if moves_module := event == "os.rename" and "pybind11_state" in str(arguments):
        moves.append(arguments)
    if {due[moment]}:
        os.kill(os.getpid(), {signal.SIGKILL.value})
sys.addaudithook(watch)
ortboot._cli.main({FIX})"""
    assert box.start("-c", code).returncode == -signal.SIGKILL
    return box


@pytest.fixture
def box(new_sandbox):
    """The CPU wheel, an old protobuf, and CUDA 13's libraries but for cuDNN."""
    libraries = libraries_of(13, without=["cudnn", "cufft"])
    return new_sandbox().install(f"{CPU}==1.22.0", "protobuf<4", *libraries)


@pytest.fixture
def project(new_sandbox):
    libraries = [
        f"{name}; sys_platform == 'linux'" for name in libraries_of(13, ["cudnn", "cufft"])
    ]
    return new_sandbox().project(["ocr", *libraries], "[tool.uv]\nconstraint-dependencies = []\n")


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("kind", ["box", "project"])
def test_with_no_later_work_all_is_put_back(request, kind, moment):
    box = request.getfixturevalue(kind)
    before = box.snapshot()
    assert codes(kill(box, moment).doctor("--static"))[0] == "fix-interrupted"
    assert "was undone" in only_recover(box) and box.snapshot() == before


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("mine", [f"{GPU}==1.26.0", f"{GPU}==1.32.0", f"{CPU}==1.26.0"])
def test_a_repair_by_hand_stays(box, moment, mine):
    kill(box, moment).install("--reinstall", mine)
    name, version = mine.split("==")
    record = next(box.site.glob(f"{name.replace('-', '_')}-{version}.dist-info")) / "RECORD"
    paths = [box.site / row.partition(",")[0] for row in record.read_text().splitlines()]
    files = {path: path.read_bytes() for path in paths}
    assert "what you have done since was kept" in only_recover(box)
    assert {path: path.read_bytes() for path in paths} == files
    assert box.build() == {CPU: "cpu", GPU: "gpu"}[name] and box.unmet() == set()
    box.fix()
    assert box.build() == "gpu"


def test_an_uninstall_stays(box):
    kill(box, MOMENTS[2]).sh(f"pip uninstall {GPU}")
    only_recover(box)
    assert box.build() is None


def test_a_package_that_needs_the_new_versions_keeps_them(box):
    kill(box, MOMENTS[2]).install(wheel(box.folder / "mine", "rpc", "1", requires=["protobuf>=6"]))
    only_recover(box)
    assert box.unmet() == set() and box.build() == "gpu"


def test_an_unrelated_package_stays_and_the_fix_is_undone(box):
    before = box.installed()
    kill(box, MOMENTS[1]).install("six==1.0")
    only_recover(box)
    assert box.installed() == {**before, "six": "1.0"} and box.build() == "cpu"


@pytest.mark.quick
def test_a_file_of_no_package_that_the_fix_overwrote_comes_back(box):
    mine = write(box.site / "nvidia/cudnn/lib/libcudnn.so.9", "Mine.")
    before = box.snapshot()
    kill(box, MOMENTS[2])
    assert mine.read_bytes() != b"Mine."
    only_recover(box)
    assert box.snapshot() == before


def test_an_edited_file_stays(box):
    kill(box, MOMENTS[2])
    mine = write(box.site / "tiny_protobuf.py", "# Mine.")
    only_recover(box)
    assert mine.read_text() == "# Mine."


@pytest.mark.parametrize("moment", MOMENTS[1:])
@pytest.mark.parametrize("work", ["echo '# Mine.' >>pyproject.toml", "uv add six", "uv sync"])
def test_later_work_on_the_project_stays(project, moment, work):
    kill(project, moment).sh(work)
    files = [project.text(), project.text("uv.lock")]
    project.fix()
    assert [project.text(), project.text("uv.lock")] == files and project.build() == "gpu"


@pytest.mark.quick
def test_an_undo_does_not_overwrite_an_edit_that_was_made_during_the_fix(project):
    before = project.installed()
    code = f"""\
import sys, ortboot._cli
def watch(event, arguments):
    if event == "os.rename" and "onnxruntime_gpu" in str(arguments[1]):
        print("# Mine.", file=open("pyproject.toml", "a"))
        raise OSError("the disk is full")
sys.addaudithook(watch)
ortboot._cli.main({FIX})"""
    assert "but what somebody else changed" in project.start("-c", code).stdout
    assert project.text().endswith("# Mine.\n") and project.installed() == before


@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2, os.link])
def test_in_a_copy_the_original_is_not_touched(project, copy):
    before = project.snapshot()
    twin = kill(project, MOMENTS[1]).twin(copy_function=copy)
    killed = project.snapshot()
    only_recover(twin)
    assert project.snapshot() == killed and twin.snapshot() == before


def test_a_manifest_cannot_reach_outside(box):
    path = kill(box, MOMENTS[0]).site / ".ortboot-fix/manifest.json"
    manifest = json.loads(path.read_text())
    manifest["old"][2] = os.path.relpath(box.folder / "outside", box.site)
    write(path, json.dumps(manifest))
    only_recover(box)
    assert not (box.folder / "outside").exists()


@pytest.mark.parametrize("content", ['{"version": 2, "old": ["a', '{"version": 1}', "", "[]"])
def test_a_manifest_that_cannot_be_read_has_a_way_out(box, content):
    write(kill(box, MOMENTS[1]).site / ".ortboot-fix/manifest.json", content)
    assert codes(box.doctor("--static"))[0] == "fix-interrupted"
    assert "cannot be read" in box.fix() and box.build() == "gpu"


def as_a_user(box, *arguments):
    """Root may write anywhere, unless it gives that right up."""
    drop = ["setpriv", "--bounding-set=-dac_override,-fowner"] * (os.geteuid() == 0)
    command = [*drop, box.python, "-m", "ortboot", *arguments]
    return subprocess.run(
        command, env=box.environment(), cwd=box.cwd, capture_output=True, text=True
    )


@pytest.mark.parametrize("command", [FIX, ["enable"]])
def test_a_read_only_environment_is_told_to_make_another(new_sandbox, command):
    box = new_sandbox().install(CPU)
    box.site.chmod(0o555)
    done = as_a_user(box, *command)
    assert done.returncode == 1 and "Make a virtual environment" in done.stdout + done.stderr


def test_a_read_only_project_file_is_restored_and_then_not_edited(project):
    text = project.text()
    (kill(project, MOMENTS[1]).cwd / "pyproject.toml").chmod(0o444)
    done = as_a_user(project, *FIX)
    assert "You may not write to" in done.stdout and project.text() == text
    assert "fix-interrupted" not in codes(project.doctor("--static"))


@pytest.mark.parametrize("way_out", ["chmod u+w {folder}", "rm -r {journal}; chmod u+w {folder}"])
def test_a_file_that_cannot_be_restored_has_two_ways_out(box, way_out):
    kill(box, MOMENTS[1]).capi.chmod(0o555)
    done = as_a_user(box, *FIX)
    assert "Permission denied" in done.stdout and "give the old files up" in done.stdout
    box.sh(way_out.format(folder=f"'{box.capi}'", journal=f"'{box.site}/.ortboot-fix'"))
    box.fix()
    assert box.build() == "gpu"


def test_a_folder_that_cannot_be_deleted_is_named_with_the_error(box):
    write(box.site / ".ortboot-fix/kept/0", "").parent.chmod(0o555)
    output = as_a_user(box, *FIX).stdout
    assert "cannot be deleted" in output and "Permission denied" in output
    assert "A program may be using" not in output


def test_a_fix_that_was_killed_as_it_committed_is_not_called_undone(box):
    code = f"""\
import os, sys, ortboot._cli
def watch(event, arguments):
    if event == "shutil.rmtree" and str(arguments[0]).endswith(".ortboot-fix"):
        os.kill(os.getpid(), {signal.SIGKILL.value})
sys.addaudithook(watch)
ortboot._cli.main({FIX})"""
    assert box.start("-c", code).returncode == -signal.SIGKILL
    output = box.fix()
    assert box.build() == "gpu" and "left nothing to put back" in output
    assert "undone" not in output and "is put back" not in output


@pytest.mark.parametrize(
    ("first", "build", "outcome"),
    [(1, "cpu", "All that was changed has been put back."), (2, "gpu", "packages were changed.")],
)
def test_ctrl_c_in_the_last_check_is_no_finding(box, first, build, outcome):
    """After the swap, each check from the `first` on gets a Ctrl-C, as from a terminal."""
    code = f"""\
import os, signal, subprocess, sys, ortboot._cli
os.setsid()
signal.signal(signal.SIGINT, signal.default_int_handler)
checks = []
class Interrupted(subprocess.Popen):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        if checks or os.path.exists({str(box.site / ".ortboot-fix/manifest.json")!r}):
            checks.append(self)
        if len(checks) >= {first}:
            os.killpg(0, signal.SIGINT)
subprocess.Popen = Interrupted
sys.exit(ortboot._cli.main({FIX}))"""
    done = box.start("-c", code)
    assert done.returncode == 130 and box.build() == build
    assert done.stdout.endswith(f"{outcome} The last check was stopped.\n"), done.stdout
    assert "NOT OK" not in done.stdout


def test_the_copy_of_a_private_project_file_is_private(project):
    (project.cwd / "pyproject.toml").chmod(0o600)
    text = project.text()
    kept = (kill(project, MOMENTS[1]).site / ".ortboot-fix/kept").glob("edited-*")
    assert [path.stat().st_mode & 0o777 for path in kept if path.read_text() == text] == [0o600]
