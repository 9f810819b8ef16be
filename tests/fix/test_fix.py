"""`doctor --fix`, with real pip and uv, and wheels of stand-ins."""

import functools
import itertools
import json
import os
import shlex
import shutil
import signal
import subprocess
import venv
import zipfile

import cut_off
import pytest
from machine import PROJECT, SUPPORT, codes, write
from sandbox import pasted, shell
from standins import name

pytestmark = [pytest.mark.linux, pytest.mark.slow]
FIX = ("doctor", "--static", "--fix", "--yes")
SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGKILL")


def publish(machine, package, version, files=(), requires=(), script=False):
    """Put a wheel of these installed files into the wheelhouse."""
    info = f"{package.replace('-', '_')}-{version}.dist-info"
    lines = [f"Name: {package}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    contents = {str(file.relative_to(machine.site)): file.read_bytes() for file in files}
    contents[f"{info}/METADATA"] = "\n".join(["Metadata-Version: 2.1", *lines, ""])
    contents[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    if script:
        contents[f"{info}/entry_points.txt"] = "[console_scripts]\nort-tool = this:s\n"
    contents[f"{info}/RECORD"] = "".join(
        f"{path},,{len(data)}\n" for path, data in contents.items()
    )
    contents[f"{info}/RECORD"] += f"{info}/RECORD,,\n"
    path = machine.folder / "wheelhouse" / info.replace(".dist-info", "-py3-none-any.whl")
    with zipfile.ZipFile(path, "w") as wheel:
        for file, data in contents.items():
            wheel.writestr(file, data)


def environment(machine, installer, folder="my env", **options):
    """A sound virtual environment, and a wheelhouse with its onnxruntime-gpu and its cuFFT."""
    import uv

    folder = machine.folder / folder
    venv.create(folder, symlinks=True, **options)
    machine.python, (machine.site,) = str(folder / "bin/python"), folder.glob("lib/*/site-packages")
    machine.capi, machine.installer = machine.site / "onnxruntime/capi", installer
    machine.package = functools.partial(machine.package, installer=installer)
    lent = machine.folder / "lent"  # On the path, so that no installer takes these for its own.
    lent.mkdir()
    for package in ("numpy", "numpy.libs", "packaging", "tomlkit", *["pip"] * (installer == "pip")):
        (lent / package).symlink_to(os.path.join(os.path.dirname(pytest.__path__[0]), package))
    machine.path = [PROJECT, SUPPORT, lent]
    (house := machine.folder / "wheelhouse").mkdir()
    machine.env.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(house), UV_OFFLINE="1")
    machine.env.update(UV_FIND_LINKS=str(house), UV_CACHE_DIR=str(machine.folder / "cache"))
    machine.env.pop("VIRTUAL_ENV", None)
    machine.env["PATH"] += f":{os.path.dirname(uv.find_uv_bin())}"
    machine.onnxruntime().wheels()
    files = [machine.capi.parent / "__init__.py", *machine.capi.glob("*.*")]
    publish(machine, "onnxruntime-gpu", "1.26.0", files, script=True)
    publish(machine, "nvidia-cufft-cu12", "11.12.0", machine.wheel_folder("cufft").iterdir())
    return machine


def cut_cufft(machine):
    library = machine.wheel_folder("cufft") / name("cufft", 11)
    write(library, library.read_bytes()[:3000])
    return machine


# pip takes four times as long as uv, so CI has it only for the tests that are marked with this.
pip_in_ci_too = pytest.mark.parametrize("sound", ["pip", "uv"], indirect=True)


@pytest.fixture(params=[pytest.param("pip", marks=pytest.mark.exhaustive), "uv"])
def sound(request, machine):
    return environment(machine, request.param)


@pytest.fixture
def broken(sound):
    return cut_cufft(sound)


def snapshot(machine):
    """uv leaves an empty .lock in any environment that it has looked at."""
    paths = (path for path in machine.site.parents[2].rglob("*") if path.name != ".lock")
    return {
        path: path.is_file() and path.stat().st_size for path in paths if "__pyc" not in str(path)
    }


@pip_in_ci_too
@pytest.mark.quick
def test_it_fixes_with_the_right_installer(broken):
    (finding,) = broken.doctor("--static")["findings"]
    done = broken.cli(*FIX, "--json")
    assert done.returncode == 0 and json.loads(done.stdout)["ok"], done.stderr
    shown = shlex.split(pasted(finding["fix"])[0])
    assert os.path.basename(shown[0]) == {"pip": "python", "uv": "uv"}[broken.installer]
    assert done.stderr.endswith("A new check finds the environment OK.\n")
    assert broken.preload()["links"] and not list(broken.site.glob(".ortboot*"))


def test_the_printed_fix_is_the_one_that_is_offered_and_it_works_when_pasted(broken):
    broken.package("onnxruntime", "1.26.0")  # A warning, beside the error.
    (finding,) = broken.doctor("--static")["findings"]
    report, _, offer = broken.cli("doctor", "--static", "--fix").stdout.partition("To change in")
    assert [line.split() for line in pasted(offer)] == [
        ["remove", "onnxruntime", "1.26.0"],
        ["reinstall", "nvidia-cufft-cu12", "11.12.0"],
        ["reinstall", "onnxruntime-gpu", "1.26.0"],
    ]
    assert finding["message"] in report and "Fix" not in report and "pip install" not in offer
    assert "either `ortboot doctor --static --fix`" in finding["fix"]
    assert "or by hand" in finding["fix"]
    shell(broken, pasted(finding["fix"]))
    assert broken.doctor("--static")["findings"] == []


def test_a_failed_download_leaves_all_as_it_was(broken):
    next((broken.folder / "wheelhouse").glob("nvidia*")).unlink()
    before = snapshot(broken)
    done = broken.cli(*FIX)
    assert done.returncode == 1 and "put back" in done.stdout and snapshot(broken) == before
    assert done.stdout.endswith("finds the environment the same as before.\n")


@pip_in_ci_too
def test_a_result_that_fails_the_check_is_undone(broken):
    publish(broken, "nvidia-cufft-cu12", "11.12.0", broken.wheel_folder("cufft").iterdir())
    before = snapshot(broken)
    done = broken.cli(*FIX)
    assert done.returncode == 1 and "had the fault that is shown above). All" in done.stdout
    assert snapshot(broken) == before


def test_it_asks_first(broken):
    before = snapshot(broken)
    assert broken.cli("doctor", "--static", "--fix", stdin=None, input="y\n").returncode == 1
    for reply, status in ((b"\n", 1), (b"y\n", 0)):
        assert snapshot(broken) == before
        keyboard, terminal = os.openpty()
        os.write(keyboard, reply)
        assert broken.cli("doctor", "--static", "--fix", stdin=terminal).returncode == status


def test_it_refuses_an_externally_managed_python(machine):
    write(machine.folder / "stdlib/EXTERNALLY-MANAGED", "")
    program = f"""if True:
        import sys, sysconfig, ortboot._cli
        sys.prefix = sys.base_prefix
        sysconfig.get_path = lambda name: {str(machine.folder / "stdlib")!r}
        sys.exit(ortboot._cli.main({FIX}))
    """
    done = machine.onnxruntime().start("-c", program)
    assert done.returncode == 1 and "externally managed" in done.stdout


def test_it_is_cut_off_at_any_step(machine):
    environment(machine, "uv").cpu_wheel_on_top("1.26.0").package(
        "ocr", "1", requires=["onnxruntime"]
    )
    prefix, spare = machine.site.parents[2], machine.folder / "spare"
    shutil.copytree(prefix, spare, symlinks=True, copy_function=os.link)
    before = snapshot(machine)
    steps = machine.answer(cut_off.__file__, 0, 0, "--static")
    cured = snapshot(machine)
    for step, how in zip(cut_off.points(steps, 12), itertools.cycle(SIGNALS[::-1]), strict=False):
        shutil.rmtree(prefix)
        shutil.copytree(spare, prefix, symlinks=True, copy_function=os.link)
        done = machine.start(cut_off.__file__, getattr(signal, how).value, step, "--static")
        assert done.returncode and "Traceback" not in done.stderr, (step, how, done.stderr)
        if how == "SIGKILL":
            left = (machine.site / ".ortboot-fix").exists()
            assert ("fix-interrupted" in codes(machine.doctor("--static"))) == left
            assert machine.cli(*FIX).returncode == 0
        assert snapshot(machine) in ([cured] if how == "SIGKILL" else [before, cured]), (step, how)


@pip_in_ci_too
def test_a_manifest_of_version_1_is_undone(sound):
    """As release 0.2.0 writes it. Every later release must be able to undo this."""
    before, folder = snapshot(sound), sound.site / ".ortboot-fix"
    (library,) = sound.wheel_folder("cufft").iterdir()
    write(folder / "kept/0", library.read_bytes())
    half_done = [write(library, "new"), write(sound.site / "added.py", "")]
    manifest = {
        "version": 1,
        "packages": [],
        "kept": half_done[:1],
        "added": half_done[1:],
        "edited": [],
    }
    write(folder / "manifest.json", json.dumps(manifest, default=str))
    assert codes(sound.doctor("--static"))[0] == "fix-interrupted"
    assert sound.cli(*FIX).returncode == 0 and snapshot(sound) == before

    write(folder / "manifest.json", json.dumps({**manifest, "version": 3}, default=str))
    done = sound.cli(*FIX)
    assert done.returncode == 1 and "Upgrade ortboot" in done.stdout and folder.exists()
    assert "upgrade ortboot" in sound.doctor("--static")["findings"][0]["fix"]


def test_two_fixes_at_once(broken):
    command = [broken.python, "-m", "ortboot", *FIX]
    both = [subprocess.Popen(command, env=broken.environment(), stdout=-1, text=True) for _ in "12"]
    said = sorted(fix.communicate()[0].splitlines()[-1][:9] for fix in both)
    assert said == ["No change", "The packa"] and [fix.returncode for fix in both] == [0, 0]


def test_settings_that_send_packages_elsewhere_are_overridden_and_the_rest_kept(broken):
    away, house = broken.folder / "away", broken.env.pop("PIP_FIND_LINKS")
    settings = f"[global]\nroot = {away}\n[install]\nprefix = {away}\nfind-links = {house}\n"
    broken.env.update(PIP_TARGET=str(away), PIP_USER="1")
    broken.env["PIP_CONFIG_FILE"] = str(write(broken.folder / "pip.conf", settings))
    write(broken.cwd / "uv.toml", f'[pip]\nprefix = "{away}"')
    done = broken.cli(*FIX, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert done.returncode == 0 and not away.exists(), done.stdout + done.stderr


@pytest.mark.quick
def test_the_record_of_a_fixed_package_is_true(sound):
    assert sound.cpu_wheel_on_top("1.26.0").cli(*FIX).returncode == 0
    script = sound.site.parents[2] / "bin/ort-tool"
    assert script.exists()
    sound.env["VIRTUAL_ENV"] = str(sound.site.parents[2])
    uninstall = {
        "pip": f"{shlex.quote(sound.python)} -m pip uninstall -y",
        "uv": "uv pip uninstall",
    }
    shell(sound, [f"{uninstall[sound.installer]} onnxruntime-gpu"])
    assert not script.exists()


@pytest.mark.parametrize("by", ["--fix", "hand"])
def test_a_venv_that_sees_a_broken_package_of_the_systems(machine, by):
    environment(machine, "pip")
    system = machine.folder / "system"
    write(machine.site / "system.pth", str(system))
    for path in ("nvidia/cufft", "nvidia_cufft_cu12-11.12.0.dist-info"):
        (system / path).parent.mkdir(parents=True, exist_ok=True)
        (machine.site / path).rename(system / path)
    theirs = write(system / "nvidia/cufft/lib" / name("cufft", 11), "")
    if by == "hand":
        shell(machine, pasted(machine.doctor("--static")["findings"][0]["fix"]))
    else:
        assert machine.cli(*FIX).returncode == 0
    assert machine.doctor("--static")["ok"] and theirs.exists()


def add_torch_with_cudnn_8(sound):
    cudnn = sound.wheel_folder("cudnn")
    publish(sound, "nvidia-cudnn-cu12", "9.12.0", cudnn.iterdir())
    shutil.rmtree(cudnn), shutil.rmtree(sound.site / "nvidia_cudnn_cu12-9.12.0.dist-info")
    sound.package("nvidia-cudnn-cu12", "8.9.2", sound.add("11/cudnn", cudnn))
    write(sound.site / "torch/lib/libtorch_cuda.so", "")
    sound.package("torch", "2.3.1", requires=["nvidia-cudnn-cu12==8.9.2"])


def test_a_wheel_that_would_replace_torchs_is_installed_apart(sound):
    add_torch_with_cudnn_8(sound)
    lines = pasted(sound.doctor("--static")["findings"][0]["fix"])
    assert "OK: " in shell(
        sound, [*lines, f"{shlex.quote(sound.python)} -m ortboot doctor --static"]
    )


def test_a_wheel_that_is_installed_apart_outlasts_uvs_temporary_environment(machine):
    environment(machine, "uv", "cache/builds-v0/.tmpAbc")
    write(machine.folder / "cache/CACHEDIR.TAG", "")
    machine.env["HOME"] = str(machine.folder / "home")
    add_torch_with_cudnn_8(machine)
    fix = machine.doctor("--static")["findings"][0]["fix"]
    assert "apart" in fix and ".tmpAbc" not in fix
    doctor = f"{shlex.quote(machine.python)} -m ortboot doctor --static"
    assert "OK: " in shell(machine, [*pasted(fix), doctor])


@pytest.mark.parametrize(
    ("installer", "edit"),
    [("Poetry 2.2.1", "no-onnxruntime"), ("pdm", "excludes"), ("uv-pixi", "dependency-overrides")],
)
def test_other_project_tools_get_the_edit_printed_and_nothing_changed(machine, installer, edit):
    environment(machine, "uv").cpu_wheel_on_top("1.26.0")
    machine.package("ocr", "1.0", requires=["onnxruntime"], installer=installer)
    if "pixi" in installer:
        write(machine.site.parents[2] / "conda-meta/pixi", "{}")
    before = snapshot(machine)
    done = machine.cli(*FIX)
    assert (
        edit in done.stdout and "Nothing was changed" in done.stdout and snapshot(machine) == before
    )


def test_poetrys_stand_in_gets_the_version_of_another_makers_build(machine):
    environment(machine, "uv").cpu_wheel_on_top("1.24.1")
    for path in (*machine.capi.glob("*providers_cuda*"), *machine.site.glob("onnxruntime_gpu*")):
        shutil.move(path, machine.folder)
    machine.package("onnxruntime-openvino", "1.24.1", installer="Poetry 2.2.1")
    assert 'version = "1.24.1"' in machine.doctor("--static")["findings"][0]["fix"]
