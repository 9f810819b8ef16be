"""The way to DirectML, with the real wheel. Wine has no Direct3D 12 device, so nothing runs."""

import json
import sys

import pytest
from environments import PROJECT, WineEnvironment, call
from machine import codes, write

from ortboot._advice import directml
from ortboot._advice.change import Advice
from ortboot._locate.installation import Installation

pytestmark = [pytest.mark.wheels, pytest.mark.linux]
WINDOWS_WHEELS = ("--platform=win_amd64", "--python-version=3.11", "--only-binary=:all:")
OFFERED = "import onnxruntime; print(onnxruntime.get_available_providers()[0])"


@pytest.mark.parametrize("build", ["onnxruntime==1.24.4", "onnxruntime-gpu==1.26.0"])
def test_the_fix_brings_directml(tmp_path, build):
    env = WineEnvironment(tmp_path).create(build, "pip")
    for record in env.site.glob("*.dist-info/INSTALLER"):
        write(record, "pip")
    write(
        env.site / "ocr-1.dist-info/METADATA", "Name: ocr\nVersion: 1\nRequires-Dist: onnxruntime"
    )
    write(tmp_path / "root/cards/1002", "")
    house = tmp_path / "house"
    download = [sys.executable, "-m", "pip", "download", *WINDOWS_WHEELS, "-d", house]
    call(*download, "onnxruntime-directml")
    env.variables["_ORTBOOT_ROOT"] = env.name(tmp_path / "root")
    env.variables.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=env.name(house))

    done = env.run("-m", "ortboot", "doctor", "--fix", "--yes", "--json")
    assert "has no CUDA" in done.stderr and "The packages were changed" in done.stderr, done.stderr
    assert codes(json.loads(done.stdout)) == ["provider-inactive"]
    assert env.run("-c", OFFERED).stdout.strip() == "DmlExecutionProvider"
    assert len(list(env.site.glob("onnxruntime*.dist-info"))) == 1
    assert "already satisfied" in env.run("-m", "pip", "install", "onnxruntime").stdout


def builds(requirements, platform, *more):
    options = ["--python-platform", platform, "--python-version", "3.11", "--no-annotate"]
    options.append("--no-header")
    pins = call("uv", "pip", "compile", "-q", *options, *more, "-", input=requirements).split()
    return [pin.partition("==")[0] for pin in pins if pin.startswith("onnxruntime")]


def test_the_extra():
    assert builds(f"{PROJECT}[directml]", "windows") == ["onnxruntime-directml"]
    assert builds(f"{PROJECT}[directml]", "linux") == ["onnxruntime"]


def test_the_edit_that_a_uv_project_is_told_to_make(tmp_path, monkeypatch):
    monkeypatch.setattr(directml.owner, "uv_project", lambda: tmp_path)
    with pytest.raises(Advice) as raised:
        directml.change_for(Installation())
    *settings, _, command = raised.value.args[1:]

    head = '[project]\nname = "app"\nversion = "1"\nrequires-python = "==3.11.*"\n'
    write(tmp_path / "pyproject.toml", "\n".join([head, 'dependencies = ["piper-tts"]', *settings]))
    call("bash", "-c", f"{command} --no-sync", cwd=tmp_path)
    locked = call("uv", "export", "--no-hashes", cwd=tmp_path)
    assert builds(locked, "windows", "--no-deps") == ["onnxruntime-directml"]
    assert builds(locked, "linux", "--no-deps") == ["onnxruntime"]
