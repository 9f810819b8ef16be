"""`doctor --fix` under pip and `uv pip`: other packages' pins, the offer, and the next command."""

import collections
import ensurepip
import functools
import http.server
import shutil
import threading
from pathlib import Path

import pytest
import sandbox
from machine import STORED, codes, write
from sandbox import CPU, GPU, libraries_of, needs_cuda_13, offered, pasted

pytestmark = [pytest.mark.linux, pytest.mark.slow, needs_cuda_13]


# pip takes four times as long as uv, so CI has it only for the tests that are marked with this.
pip_in_ci_too = pytest.mark.parametrize("box", ["pip", "uv"], indirect=True)


@pytest.fixture(params=[pytest.param("pip", marks=pytest.mark.exhaustive), "uv"])
def box(request, new_sandbox):
    return new_sandbox(request.param)


def own_wheelhouse(box, without=()):
    house = shutil.copytree(box.wheelhouse, box.folder / "house")
    for pattern in without:
        for path in house.glob(pattern):
            path.unlink()
    box.env.update(PIP_FIND_LINKS=house.as_uri(), UV_FIND_LINKS=house.as_uri())
    return house


@pip_in_ci_too
def test_a_dependency_that_changes_is_in_the_offer(box):
    box.install(f"{CPU}==1.22.0", "protobuf<4", "six==1.0", *libraries_of(13))
    assert offered(box.fix()) == {
        CPU: ("1.22.0", None),
        GPU: (None, "1.32.0"),
        "protobuf": ("3.20.3", "6.33.0"),
    }
    assert box.build() == "gpu"


@pytest.mark.parametrize(("owner", "release"), [("tensorboardx", "1.22.0"), ("grpc", "1.26.0")])
def test_the_next_release_that_keeps_a_pin_is_taken(box, owner, release):
    box.install(f"{CPU}==1.22.0", owner, *libraries_of(13))
    protobuf = box.installed()["protobuf"]
    output = box.fix()
    assert f"{owner} {box.installed()[owner]} requires protobuf" in output
    assert box.installed()[GPU] == release and box.installed()["protobuf"] == protobuf


@pip_in_ci_too
def test_a_pin_that_no_release_keeps_is_named(box):
    box.install(f"{CPU}==1.22.0", "tensorboardx", *libraries_of(13))
    own_wheelhouse(box, without=["onnxruntime_gpu-1.22*"])
    assert "tensorboardx 2.6 requires protobuf<4,>=3.8" in box.refuses()


@pytest.mark.parametrize("kind", ["an extra", "the user's extra", "egg-info", "a local wheel"])
def test_pins_that_are_easy_to_miss(new_sandbox, kind):
    box = new_sandbox().install(f"{CPU}==1.22.0", "protobuf<4", *libraries_of(13))
    if kind == "an extra":
        box.package("hub", "1", requires=["protobuf<4; extra == 'board'"])
        box.package("trainer", "1", requires=["hub[board]"])
    elif kind == "the user's extra":
        box.package("hub", "1", requires=["protobuf<4; extra == 'board'"])
    elif kind == "egg-info":
        write(box.site / "old.egg-info/PKG-INFO", "Metadata-Version: 1.1\nName: old\nVersion: 1\n")
        write(box.site / "old.egg-info/requires.txt", "protobuf<4\n")
    else:
        box.install("--reinstall", next(box.wheelhouse.glob("protobuf-3*")))
    box.fix()
    assert box.installed()["protobuf"] == "3.20.3" and box.build() == "gpu"


def test_an_extra_that_is_incomplete_or_picks_a_build_holds_nothing_back(new_sandbox):
    box = new_sandbox().install(f"{CPU}==1.22.0", "protobuf<4", *libraries_of(13))
    board = ["protobuf<4; extra == 'board'", "absent; extra == 'board'"]
    box.package("hub", "1", requires=[*board, f"{CPU}<1.23; extra == 'cpu'"])
    box.fix()
    assert box.installed()[GPU] == "1.32.0"


def test_a_wheel_that_another_package_requires_is_not_removed(box):
    box.install(f"{GPU}==1.32.0", "speech", *libraries_of(13, without=["cudnn"]))
    box.fix()
    assert box.installed()[GPU] == "1.26.0" and "nvidia-cudnn-cu12" in box.installed()
    assert box.unmet() == set()


def test_such_a_wheel_is_named_if_no_release_can_use_it(box):
    box.install(f"{GPU}==1.32.0", "speech", *libraries_of(13, without=["cudnn"]))
    box.package("picky", "1.0", requires=[f"{GPU}>=1.28"])
    assert "speech 1.0 requires nvidia-cudnn-cu12" in box.doctor("--static")["findings"][0]["fix"]
    box.refuses()


def test_a_conflict_that_was_there_before_is_no_reason_to_refuse(box):
    box.install(f"{GPU}==1.26.0", *libraries_of(12)).install(f"{CPU}==1.26.0")
    box.install("tensorboardx").package("picky", "1.0", requires=[f"{GPU}<1.5", "six>9"])
    unmet = box.unmet()
    assert (CPU, "protobuf") in unmet
    box.fix()
    assert box.build() == "gpu" and box.unmet() == unmet


@pytest.mark.exhaustive
def test_an_old_pip_says_that_it_downloads_and_does_so_once(new_sandbox):
    if tuple(map(int, ensurepip.version().split(".")[:2])) >= (25, 3):
        pytest.skip("this Python brings no old pip")
    box = new_sandbox("none").install(f"{CPU}==1.22.0", "protobuf<4", *libraries_of(13))
    requests = collections.Counter()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            requests[self.path] += 1

    handler = functools.partial(Handler, directory=box.wheelhouse)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        box.env["PIP_FIND_LINKS"] = f"http://127.0.0.1:{server.server_port}/"
        box.doctor("--static")
        assert not requests  # To print a finding takes no network.
        output = box.fix()
        server.shutdown()
    assert output.index("downloads whole wheels") < output.index("Downloading")
    assert [count for path, count in requests.items() if path.endswith(".whl")] == [1, 1]
    assert box.build() == "gpu" and "pip" not in box.installed()


@pytest.mark.exhaustive
def test_with_neither_pip_nor_uv_a_failure_leaves_nothing(new_sandbox):
    box = new_sandbox("none").install(f"{GPU}==1.26.0", *libraries_of(12)).install(f"{CPU}==1.26.0")
    own_wheelhouse(box, without=["onnxruntime_gpu*"])
    before = box.snapshot()
    box.fix(status=1)
    assert box.snapshot() == before


def test_lib64_apart_from_lib(box):
    (box.prefix / "lib64").unlink()
    (compiled := Path(str(box.site).replace("/lib/", "/lib64/"))).mkdir(parents=True)
    write(
        box.site / "fedora.pth",
        "import sys, sysconfig; sys.path.append(sysconfig._INSTALL_SCHEMES.get('venv', "
        "sysconfig._INSTALL_SCHEMES['posix_prefix']).update("
        f"platlib={str(compiled)!r}) or {str(compiled)!r})\n",
    )
    box.install(f"{GPU}==1.26.0", *libraries_of(12, without=["cublas"]))
    assert (compiled / "onnxruntime").exists()
    write(next(compiled.glob("onnxruntime/capi/*cuda*")), "")
    box.fix()
    assert box.build() == "gpu" and not list(box.site.glob("[on]*"))


def test_a_self_built_release_with_no_kernels_for_the_gpu_is_replaced(box):
    box.install(f"{GPU}==1.26.0", *libraries_of(12)).driver(gpus="86")
    box.kernels([60, 70, 80, -90], [50, 52, 60, 61])
    (finding,) = box.doctor()["findings"]
    assert finding["code"] == "gpu-unsupported"
    by_hand = box.twin()
    by_hand.sh(*pasted(by_hand.doctor()["findings"][0]["fix"]))
    box.fix("doctor", "--fix", "--yes", status=1)  # No kernel runs on the stand-in driver.
    assert codes(box.doctor()) == codes(by_hand.doctor()) == ["provider-inactive"]


def test_a_module_that_is_not_the_wheels_own(box):
    box.install(f"{GPU}==1.26.0", *libraries_of(12))
    module = box.capi / "onnxruntime_pybind11_state.so"
    write(module, module.read_bytes() + b"patched, and still CUDA")
    assert box.doctor("--static")["findings"] == []
    write(module, module.read_bytes().removesuffix(b"CUDA"))
    assert codes(box.doctor("--static")) == ["package-conflict"]
    box.fix()
    assert box.build() == "gpu"


def test_with_symbolic_links_into_uvs_cache(new_sandbox):
    box = new_sandbox()
    box.env["UV_LINK_MODE"] = "symlink"
    box.sh(f"pip install {GPU}==1.26.0 {' '.join(libraries_of(12))}", f"pip install {CPU}==1.26.0")
    write(next(box.site.glob("nvidia/cufft/lib/*")), "")
    box.fix()
    assert box.build() == "gpu" and box.doctor("--static")["findings"] == []


@pytest.mark.quick
def test_only_our_own_files_are_flushed(box):
    box.install(f"{CPU}==1.26.0", *libraries_of(12))
    code = f"""\
import os, sys, inside, ortboot._cli
del os.sync
flushed, before = [], {{}}
def fsync(handle, real=os.fsync):
    flushed.append(os.readlink(f"/proc/self/fd/{{handle}}"))
    real(handle)
def watch(event, arguments):
    if event == "os.rename" and "/kept/" in str(arguments[1]):
        before.setdefault("the swap", list(flushed))
    if event == "os.remove" and str(arguments[0]).endswith(".ortboot-fix/manifest.json"):
        before.setdefault("the commit", list(flushed))
os.fsync = fsync
sys.addaudithook(watch)
assert ortboot._cli.main({sandbox.FIX}) == 0
inside.answer(before)"""
    before = {step: set(map(Path, paths)) for step, paths in box.answer("-c", code).items()}
    assert box.build() == "gpu"

    site = box.site.resolve()
    assert {site / ".ortboot-fix", site / ".ortboot-fix/manifest.json"} <= before["the swap"]
    (new,) = (one for one in box.distributions() if one.name == GPU)
    files = {file.locate().resolve() for file in new.files}
    assert files | {file.parent for file in files} <= before["the commit"]
    assert not any(path.is_relative_to(site / "nvidia") for path in before["the commit"])


def with_a_dependant(box):
    return box.install("ocr==1.0", f"{CPU}==1.26.0", *libraries_of(12))


@pytest.mark.parametrize(
    ("commands", "build"),
    [
        (["pip install ocr", "pip check"], "gpu"),
        pytest.param(["pip install -U ocr"], "gpu", marks=pytest.mark.exhaustive),
        ([f"pip install -U {CPU}"], "cpu"),
        pytest.param([f"pip install -U {GPU}"], "gpu", marks=pytest.mark.exhaustive),
        pytest.param([f"pip uninstall {CPU}"], "gpu", marks=pytest.mark.exhaustive),
        ([f"pip uninstall {GPU}", f"pip install {CPU}"], "cpu"),
        pytest.param(
            [f"uv pip uninstall {GPU}", f"pip install {CPU}"], "cpu", marks=pytest.mark.exhaustive
        ),
        ([f"echo 'ocr\n{CPU}==1.26.0\nprotobuf' | uv pip sync -"], "cpu"),
        pytest.param(
            ["pip freeze >all.txt", f"grep {CPU}== all.txt", "pip install -r all.txt"],
            "gpu",
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_the_next_command_after_a_fix_with_pip(new_sandbox, commands, build):
    box = with_a_dependant(new_sandbox("pip"))
    output = box.fix()
    assert "add        onnxruntime (a placeholder) 1.26.0" in output
    assert "an upgrade of onnxruntime, a `pip freeze` file or uv brings the real one" in output
    box.sh(*commands)
    assert box.build() == build


def test_a_second_fix_moves_the_placeholder_along(new_sandbox):
    box = with_a_dependant(new_sandbox("pip"))
    box.fix()
    write(next(box.capi.glob("*cuda*")), "")
    assert "reinstall  onnxruntime (a placeholder) 1.26.0" in box.fix()
    box.sh("pip check")


def test_beside_pip_sync_there_is_no_placeholder(new_sandbox):
    box = with_a_dependant(new_sandbox("pip"))
    box.package("pip-tools", "7.5")
    assert "--unsafe-package onnxruntime" in box.fix() and not list(box.site.glob("ortboot*"))


def test_under_uv_there_is_no_placeholder_and_what_is_said_to_last_does(new_sandbox):
    box = with_a_dependant(new_sandbox())
    assert "--excludes FILE" in box.fix() and not list(box.site.glob("ortboot*"))
    box.sh(f"echo {CPU} >FILE", "uv pip install -U ocr --excludes FILE")
    assert box.build() == "gpu"
    box.sh(f"echo 'ocr\n{CPU}==1.26.0\nprotobuf' | uv pip sync -")
    assert box.build() == "cpu"


def test_a_uv_tool(new_sandbox):
    box = new_sandbox()
    files = {
        "reader.py": "",
        "reader-1.dist-info/entry_points.txt": "[console_scripts]\nr = this:s",
    }
    sandbox.wheel(own_wheelhouse(box), "reader", "1", files, [f"{CPU}==1.26.0"])
    box.env.update(UV_TOOL_DIR=str(box.cwd / "tools"), UV_TOOL_BIN_DIR=str(box.cwd / "bin"))
    box.sh("uv tool install reader --python .venv/bin/python")
    box.prefix, box.python = box.cwd / "tools/reader", str(box.cwd / "tools/reader/bin/python")
    (command,) = [line for line in pasted(box.fix()) if line.startswith("uv tool install")]
    box.sh("uv tool upgrade reader --reinstall")
    assert box.build() == "cpu"
    box.sh(f"echo {CPU} >FILE", command, "uv tool upgrade reader --reinstall")
    assert box.build() == "gpu"


def with_the_placeholder_of_0_2_0(box):
    stored = STORED / "0.2.0/onnxruntime-1.26.0.dist-info"
    shutil.copytree(stored, box.site / stored.name)
    return box


@pip_in_ci_too
def test_the_placeholder_of_0_2_0_is_no_conflict_and_goes_with_the_next_fix(box):
    with_the_placeholder_of_0_2_0(box.install(f"{GPU}==1.26.0", *libraries_of(12)))
    assert box.doctor("--static")["findings"] == []
    write(next(box.capi.glob("*cuda*")), "")
    assert "remove     onnxruntime (a placeholder) 1.26.0" in box.cli(*sandbox.FIX).stdout
    assert box.build() == "gpu" and CPU not in box.installed()


@pytest.mark.parametrize("by", ["--fix", "hand"])
def test_that_placeholder_is_named_when_it_is_left_alone(box, by):
    with_the_placeholder_of_0_2_0(box.install(*libraries_of(12)))
    (finding,) = box.doctor("--static")["findings"]
    assert finding["code"] == "onnxruntime-missing" and "placeholder" in finding["message"]
    if by == "hand":
        box.sh(*pasted(finding["fix"]))
    else:
        assert box.cli(*sandbox.FIX).returncode == 0
    assert box.build() == "gpu" and CPU not in box.installed()


@pytest.mark.parametrize("why", ["a mirror that lags", "the user's constraint"])
def test_a_release_that_the_installer_cannot_get_is_passed_over(box, why):
    with_a_dependant(box.install("ocr==2.0")).install("ocr==2.0")
    if why == "a mirror that lags":
        own_wheelhouse(box, without=["onnxruntime_gpu-1.26*"])
    else:
        constraints = write(box.folder / "mine.txt", f"{GPU}==1.22.0").as_uri()
        box.env.update(PIP_CONSTRAINT=constraints, UV_CONSTRAINT=constraints)
    assert "could not get that one" in box.fix() and box.installed()[GPU] == "1.22.0"


def test_a_temporary_environment_of_uvs_is_refused(new_sandbox):
    box = new_sandbox()
    command = f"uv run --no-project --with {CPU} python -m ortboot {' '.join(sandbox.FIX)}"
    assert "Nothing was changed. This is a temporary" in box.sh(command, check=False)


def test_conda_is_left_to_roll_back_after_ctrl_c(new_sandbox):
    box = new_sandbox().install(f"{CPU}==1.26.0")
    write(next(box.site.glob("onnxruntime-*/INSTALLER")), "conda")
    (box.prefix / "conda-meta").mkdir()
    script = """#!/bin/bash
        [[ $* == *--json* ]] && exec echo {}
        trap 'sleep 1; touch rolled-back; exit 1' INT
        kill -INT $PPID $$
    """
    write(conda := box.folder / "conda", script).chmod(0o755)
    box.env["CONDA_EXE"] = str(conda)
    start = "import signal, sys, ortboot._cli; signal.signal(2, signal.default_int_handler); "
    done = box.start("-c", f"{start}sys.exit(ortboot._cli.main({sandbox.FIX}))")
    assert done.returncode == 130 and (box.cwd / "rolled-back").exists()
