"""`doctor --fix` takes the file that the user's own installer takes, whatever its settings."""

import functools
import hashlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import tarfile

import indexes
import pytest
import sandbox
from indexes import PASSWORD, WANTED, origins
from machine import write
from sandbox import CPU, GPU, libraries_of, needs_cuda_13, pasted

pytestmark = [pytest.mark.linux, pytest.mark.slow, needs_cuda_13]

PIPS = ["pip==24.0", "pip==25.2", "pip"]
FILES = ["system", "legacy", "user", "site", "PIP_CONFIG_FILE"]
PLACES = [*(f"{file}:{section}" for file in FILES for section in ("global", "install")), "variable"]
ASKED = " ".join(f"{name}=={version}" for name, version in WANTED.items())


def from_index(index):
    return dict.fromkeys(WANTED, index)


@pytest.fixture(scope="module")
def stocked(tmp_path_factory, wheelhouse):
    return indexes.stock(tmp_path_factory.mktemp("indexes"), wheelhouse)


@pytest.fixture(scope="module")
def url(stocked):
    with indexes.serving(stocked) as url:
        yield url


@pytest.fixture(scope="module")
def fetched(tmp_path_factory):
    """Gives the folder of a real tool's release."""
    import uv

    @functools.cache
    def fetch(requirement):
        folder = tmp_path_factory.mktemp("tool")
        command = [uv.find_uv_bin(), "pip", "install", "--python", sys.executable, "--upgrade"]
        subprocess.run([*command, "--target", folder, requirement], check=True)
        return folder

    return fetch


def without_settings(box):
    """Leave the installers nothing but what a test gives them."""
    for name in list(box.env):
        if (
            name.startswith(("PIP_", "UV_FIND", "UV_INDEX", "UV_DEFAULT"))
            or "PROXY" in name.upper()
        ):
            del box.env[name]
    home = box.folder / "home"
    box.env.update(HOME=str(home), XDG_CONFIG_HOME=str(home / "config"))
    box.env.update(XDG_CONFIG_DIRS=str(box.folder / "xdg"), XDG_CACHE_HOME=str(home / "cache"))
    box.env.update(PIP_DISABLE_PIP_VERSION_CHECK="1", PIP_RETRIES="0")
    return box


@pytest.fixture
def with_pip(new_sandbox, fetched):
    """Makes a broken environment with a release of pip; with None, the tests' own."""

    def make(release=None):
        box = without_settings(indexes.break_packages(new_sandbox("pip")))
        if release:
            (box.lent / "pip").unlink()
            (box.lent / "pip").symlink_to(fetched(release) / "pip")
        return box

    return make


def configure(box, place, **settings):
    if place == "variable":
        box.env.update({f"PIP_{name.upper()}": str(value) for name, value in settings.items()})
        return
    file, section = place.split(":")
    path = {
        "system": box.folder / "xdg/pip/pip.conf",
        "legacy": box.folder / "home/.pip/pip.conf",
        "user": box.folder / "home/config/pip/pip.conf",
        "site": box.prefix / "pip.conf",
        "PIP_CONFIG_FILE": box.folder / "named.conf",
    }[file]
    if file == "PIP_CONFIG_FILE":
        box.env[file] = str(path)
    lines = [f"{name.replace('_', '-')} = {value}" for name, value in settings.items()]
    before = path.read_text() if path.exists() else ""
    write(path, "\n".join([f"{before}[{section}]", *lines, ""]))


def compare(box):
    """Assert that the fix takes the files that `pip install` takes. Returns their origins."""
    by_hand = box.twin()
    by_hand.env["UV_NO_CACHE"] = "1"  # The fix must find its own way.
    by_hand.sh(f"pip install --force-reinstall --no-deps {ASKED}")
    expected = origins(by_hand.site)
    assert expected.keys() == WANTED.keys()
    box.fix()
    assert origins(box.site) == expected
    return expected


@pytest.mark.parametrize(
    ("release", "first", "second"),
    [
        (None, "user:global", "site:global"),
        (None, "system:install", "PIP_CONFIG_FILE:global"),
        *(
            pytest.param(release, *pair, marks=pytest.mark.exhaustive)
            for release in PIPS
            for pair in itertools.combinations(PLACES, 2)
        ),
    ],
)
def test_two_places_that_name_different_indexes(with_pip, url, release, first, second):
    box = with_pip(release)
    configure(box, first, index_url=f"{url}/a/simple")
    configure(box, second, index_url=f"{url}/b/simple")
    compare(box)


# What the user's file has under [global], what the environment's has under [install], and who wins.
KINDS = {
    "extra-index-url": (
        {"index_url": "{url}/none", "extra_index_url": "{url}/a/simple"},
        {"extra_index_url": "{url}/b/simple"},
    ),
    "find-links": (
        {"no_index": "yes", "find_links": "{url}/a/flat/"},
        {"find_links": "{url}/b/flat/"},
    ),
    "no-index": (
        {"index_url": "{url}/a/simple"},
        {"no_index": "yes", "find_links": "{url}/b/flat/"},
    ),
    "an index again": (
        {"no_index": "yes", "find_links": "{url}/a/flat/"},
        {"no_index": "no", "index_url": "{url}/b/simple", "find_links": "{url}/none/"},
    ),
    "a constraint's index": ({"index_url": "{url}/a/simple"}, {"constraint": "{constraints}"}),
    "proxy": ({"index_url": "{url}/a/simple"}, {"proxy": "{url}"}),
    "cert": ({"index_url": "{https}/b/simple"}, {"cert": "{certificate}"}),
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("release", PIPS)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_source_under_install(with_pip, url, stocked, tmp_path, release, kind):
    box = with_pip(release)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # These outrank an old pip's `cert`.
        box.env.pop(name, None)
    constraints = write(tmp_path / "constraints.txt", f"--index-url {url}/b/simple\n")
    certificate = tmp_path / "certificate.pem"
    with indexes.serving(stocked, certificate) as https:
        values = {
            "url": url,
            "https": https,
            "certificate": certificate,
            "constraints": constraints,
        }
        for place, settings in zip(("user:global", "site:install"), KINDS[kind], strict=True):
            configure(box, place, **{key: text.format(**values) for key, text in settings.items()})
        assert compare(box) == from_index("b")


@pytest.mark.exhaustive
@pytest.mark.parametrize("release", PIPS)
@pytest.mark.parametrize("section", ["download", "wheel"])
def test_the_sections_of_other_commands_have_no_say(with_pip, url, release, section):
    box = with_pip(release)
    configure(box, "user:global", index_url=f"{url}/a/simple")
    configure(box, f"site:{section}", index_url=f"{url}/b/simple")
    assert compare(box) == from_index("a")


@pytest.mark.parametrize(
    ("release", "place"),
    [
        (None, "site:global"),
        *(
            pytest.param(release, place, marks=pytest.mark.exhaustive)
            for release in PIPS
            for place in ("user:install", "variable")
        ),
    ],
)
def test_what_would_do_more_or_less_or_elsewhere_is_overridden(with_pip, url, release, place):
    box = with_pip(release)
    away = box.folder / "away"
    settings = {
        **dict.fromkeys(("target", "prefix", "root", "report", "editable"), away),
        **dict.fromkeys(("user", "upgrade", "force_reinstall", "ignore_installed"), "yes"),
        **dict.fromkeys(("no_deps", "dry_run", "quiet"), "1"),
        "requirement": write(box.cwd / "more.txt", "absent\n").name,
        "python": sys.executable,
        "platform": "win_amd64",
        "python_version": "3.8",
    }
    configure(box, place, index_url=f"{url}/a/simple", **settings)
    box.fix()
    assert origins(box.site) == from_index("a") and not away.exists()


@pytest.mark.exhaustive
def test_a_pip_too_old_to_resolve_fetches_its_stand_in_as_it_would_install(with_pip, url, tmp_path):
    if sys.version_info >= (3, 12):
        pytest.skip("that pip does not run on this Python")
    box = with_pip("pip==22.0.4")
    download = [sys.executable, "-m", "pip", "download", "--dest", tmp_path / "pips", "pip==24.0"]
    subprocess.run(download, check=True)
    configure(box, "site:install", index_url=f"{url}/b/simple", find_links=tmp_path / "pips")
    configure(box, "site:global", index_url=f"{url}/a/simple")
    assert compare(box) == from_index("b")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_installer_is_the_one_that_installed_onnxruntime(new_sandbox, url, installer):
    """Both are at hand, and the other one made the environment."""
    box = new_sandbox("pip")
    box.installer = installer
    without_settings(indexes.break_packages(box))
    if installer == "pip":
        write(box.prefix / "pyvenv.cfg", f"{box.text('.venv/pyvenv.cfg')}uv = 0.9.0\n")
    box.env.update(PIP_INDEX_URL=f"{url}/a/simple", UV_DEFAULT_INDEX=f"{url}/b/simple")
    box.env["PIP_CONFIG_FILE"] = os.devnull
    box.fix()
    assert origins(box.site) == from_index({"pip": "a", "uv": "b"}[installer])


def test_pip_does_not_stand_in_for_uv(new_sandbox):
    box = indexes.break_packages(new_sandbox())
    (box.folder / "bin/uv").unlink()
    box.env.pop("UV", None)
    assert "uv is not on PATH" in box.refuses()


@pytest.mark.parametrize("winner", ["variable", "project", "pip section", "constraint"])
def test_uvs_own_settings(new_sandbox, url, stocked, winner):
    box = without_settings(indexes.break_packages(new_sandbox()))
    user = write(box.folder / "home/config/uv/uv.toml", f'index-url = "{url}/a/simple"\n')
    if winner == "variable":
        box.env["UV_DEFAULT_INDEX"] = f"{url}/b/simple"
    elif winner == "project":
        write(box.cwd / "uv.toml", f'index-url = "{url}/b/simple"\n')
    elif winner == "pip section":
        write(user, f'{user.read_text()}[pip]\nindex-url = "{url}/b/simple"\n')
    else:
        wheels = stocked.glob("b/flat/*")
        lines = [f"{wheel.name.partition('-')[0]} @ {wheel.as_uri()}" for wheel in wheels]
        box.env["UV_CONSTRAINT"] = write(box.folder / "mine.txt", "\n".join(lines)).as_uri()
    assert compare(box) == from_index("b")


def test_uv_brings_dependencies_whatever_its_settings_say(new_sandbox):
    box = new_sandbox().install(f"{CPU}==1.22.0", "protobuf<4", *libraries_of(13))
    write(box.cwd / "uv.toml", "[pip]\nno-deps = true\n")
    box.fix()
    assert box.installed()[GPU] == "1.32.0" and box.unmet() == set()


@pytest.mark.parametrize("option", ["--index-url", "--default-index", "--index"])
def test_a_uv_tool_keeps_the_index_that_it_was_installed_from(new_sandbox, url, option):
    box = new_sandbox()
    house = shutil.copytree(box.wheelhouse, box.folder / "house")
    for path in (*house.glob("onnxruntime_gpu*"), *house.glob("nvidia_cufft*")):
        path.unlink()
    files = {"r.py": "", "reader-1.dist-info/entry_points.txt": "[console_scripts]\nr = this:s"}
    sandbox.wheel(house, "reader", "1", files, [f"{CPU}==1.26.0", *libraries_of(12, ["cufft"])])
    without_settings(box)
    write(box.folder / "home/config/uv/uv.toml", f'index-url = "{url}/a/simple"\n')
    box.env.update(UV_TOOL_DIR=str(box.cwd / "tools"), UV_TOOL_BIN_DIR=str(box.cwd / "bin"))
    box.sh(
        f"uv tool install reader -p .venv/bin/python -f {house.as_uri()} {option} {url}/b/simple"
    )

    write(box.cwd / "uv.toml", f'[[index]]\nurl = "{url}/a/simple"\n')  # No tool reads this.
    box.prefix, box.python = box.cwd / "tools/reader", str(box.cwd / "tools/reader/bin/python")
    box.fix()
    assert origins(next(box.prefix.glob("lib/*/site-packages"))) == from_index("b")


def test_a_uv_tool_keeps_its_constraints(new_sandbox):
    box = new_sandbox()
    files = {"r.py": "", "reader-1.dist-info/entry_points.txt": "[console_scripts]\nr = this:s"}
    reader = sandbox.wheel(box.cwd / "house", "reader", "1", files, [CPU, *libraries_of(12)])
    write(box.cwd / "mine.txt", f"{GPU}<1.23; sys_platform == 'linux'")
    box.env.update(UV_TOOL_DIR=str(box.cwd / "tools"), UV_TOOL_BIN_DIR=str(box.cwd / "bin"))
    box.sh(f"uv tool install house/{reader.name} -p .venv/bin/python -c mine.txt")
    box.prefix, box.python = box.cwd / "tools/reader", str(box.cwd / "tools/reader/bin/python")
    box.fix()
    assert box.installed()[GPU] == "1.22.0"


@pytest.mark.parametrize("installer", [pytest.param("pip", marks=pytest.mark.exhaustive), "uv"])
@pytest.mark.parametrize("path", ["a/simple", "none"])
def test_an_indexs_password_is_neither_printed_nor_stored(new_sandbox, url, installer, path):
    box = without_settings(indexes.break_packages(new_sandbox(installer)))
    private = url.replace("://", f"://me:{PASSWORD}@") + f"/private/{path}"
    box.env.update(PIP_INDEX_URL=private, UV_DEFAULT_INDEX=private, PIP_CONFIG_FILE=os.devnull)
    done = box.cli(*sandbox.FIX)
    assert done.returncode == (path == "none")
    assert PASSWORD not in done.stdout + done.stderr + str(box.snapshot())


def test_pips_own_output_reaches_a_log_without_a_token(with_pip, url):
    box = with_pip("pip==24.0")
    box.env.update(PIP_INDEX_URL=f"{url}/a/simple", PIP_FIND_LINKS=f"{url}/absent/?t={PASSWORD}")
    printed = box.fix()
    assert "/absent/?****" in printed and PASSWORD not in printed


def test_the_edit_of_a_project_is_shown_without_its_secrets(new_sandbox):
    urls = f"https://me:{PASSWORD}@host/ https://host/t/{PASSWORD}/x https://host/x?k={PASSWORD}"
    box = new_sandbox().project(["ocr"], f"# {urls}\n")
    output = box.fix()
    assert "# https://****@host/ https://host/t/****/x https://host/x?****" in output
    assert PASSWORD not in output and urls in box.text()


def pdm_project(box):
    """As PDM leaves one with `use_uv`: uv is the installer of every package."""
    box.install("ocr", f"{CPU}==1.26.0", *libraries_of(12))
    write(box.cwd / "pyproject.toml", '[project]\nname = "app"\ndependencies = ["ocr"]\n')
    write(box.cwd / "pdm.lock", "")
    return box


@pytest.mark.parametrize("sign", ["saved", "active", "beside it"])
def test_pdm_is_known_though_uv_installs_for_it(new_sandbox, sign):
    box = pdm_project(new_sandbox())
    if sign != "beside it":
        box.cwd = box.folder / "project"
        write(box.cwd / "pdm.lock", "")
        (box.prefix.parent / "pdm.lock").unlink()
    if sign == "saved":
        write(box.cwd / ".pdm-python", box.python)
    elif sign == "active":
        box.env["VIRTUAL_ENV"] = str(box.prefix)
    assert "This environment is pdm's" in box.refuses()


def test_a_pdm_project_with_another_environment_has_no_say(new_sandbox):
    box = pdm_project(new_sandbox())
    write(box.cwd / ".pdm-python", sys.executable)
    box.fix()


@pytest.mark.exhaustive
def test_the_edit_for_the_real_pdm_with_uv_lasts(new_sandbox, fetched):
    box = new_sandbox()
    with indexes.serving(box.wheelhouse) as links:
        without_settings(box)
        launcher = f'PYTHONPATH={fetched("pdm[locked]")} exec {sys.executable} -m pdm "$@"'
        write(box.folder / "bin/pdm", f"#!/bin/sh\n{launcher}\n").chmod(0o755)
        box.env.update(PDM_USE_UV="1", PDM_CHECK_UPDATE="0", PDM_PYPI_URL=f"{links}/none")
        source = f'[[tool.pdm.source]]\nname = "house"\nurl = "{links}/"\ntype = "find_links"\n'
        needs = json.dumps(["ocr", *libraries_of(13)])
        head = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'
        text = f"{head}dependencies = {needs}\n[tool.pdm]\ndistribution = false\n{source}"
        write(box.cwd / "pyproject.toml", text)
        box.sh("pdm install")
        assert box.build() == "cpu" and "This environment is pdm's" in box.refuses()

        fix = box.doctor("--static")["findings"][0]["fix"]
        edit, commands = map(pasted, fix.split("Then, in the project"))
        write(box.cwd / "pyproject.toml", "\n".join([text, *edit, ""]))
        for lines in (commands, ["pdm sync --clean"], ["pdm lock", "pdm install"]):
            box.sh(*lines)
            assert box.build() == "gpu" and box.doctor("--static")["findings"] == []


def conda_channel(folder, mark, packages):
    """A channel of empty packages, each but for a file that tells the channel."""
    records = {}
    for name, version, build in packages:
        record = {"name": name, "version": version, "build": build, "build_number": 0}
        record |= {"depends": ["__cuda >=12.2"] * ("cuda" in build), "subdir": "noarch"}
        tree = folder / "tree"
        write(tree / "info/index.json", json.dumps(record))
        write(tree / "info/files", f"{name}.origin\n")
        write(tree / f"{name}.origin", mark)
        path = write(folder / f"noarch/{name}-{version}-{build}.tar.bz2", "")
        with tarfile.open(path, "w:bz2") as archive:
            for file in ("info/index.json", "info/files", f"{name}.origin"):
                archive.add(tree / file, file)
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        records[path.name] = {**record, "size": path.stat().st_size, "sha256": digest}
    write(folder / "noarch/repodata.json", json.dumps({"packages": records}))
    return folder.as_uri()


@pytest.mark.skipif(not shutil.which("micromamba"), reason="it needs micromamba")
@pytest.mark.parametrize(("configured", "expected"), [("ab", "a"), ("ba", "b"), ("a", "b")])
def test_condas_channels_keep_their_order(new_sandbox, tmp_path, configured, expected):
    """onnxruntime came from "b", a copy of conda-forge. If the settings lack that, it is named."""
    box = new_sandbox().install(f"{GPU}==1.26.0", *libraries_of(12, without=["cufft"]))
    write(next(box.site.glob("onnxruntime_gpu-*/INSTALLER")), "conda")
    common = [("libcufft", "11", "0"), ("cuda-version", "12", "0")]
    channels = {
        "a": conda_channel(tmp_path / "a", "a", common),
        "b": conda_channel(
            tmp_path / "conda-forge", "b", [*common, ("onnxruntime", "1.26.0", "0")]
        ),
    }
    order = [channels[name] for name in configured]
    settings = {"channels": order, "channel_priority": "strict", "channel_alias": tmp_path.as_uri()}
    write(tmp_path / "root/.condarc", json.dumps(settings))
    write(box.prefix / "conda-meta/history", "")
    box.env.update(MAMBA_EXE=shutil.which("micromamba"), MAMBA_ROOT_PREFIX=str(tmp_path / "root"))
    box.env.update(HOME=str(tmp_path), MAMBA_OFFLINE="true")
    box.sh(f'"$MAMBA_EXE" install -y -p ./.venv -c {channels["b"]} onnxruntime')
    box.cli(*sandbox.FIX)
    assert origins(box.prefix)["libcufft"] == expected


@pytest.mark.skipif(not shutil.which("micromamba"), reason="it needs micromamba")
def test_conda_solves_for_the_described_driver(new_sandbox, tmp_path):
    box = new_sandbox().install(f"{CPU}==1.26.0", *libraries_of(12))
    write(next(box.site.glob("onnxruntime-*/INSTALLER")), "conda")
    packages = [("onnxruntime", "1.26.0", "0_cuda"), ("cuda-version", "12", "0")]
    settings = {"channels": [conda_channel(tmp_path / "conda-forge", "a", packages)]}
    write(tmp_path / "root/.condarc", json.dumps({**settings, "channel_alias": tmp_path.as_uri()}))
    write(box.prefix / "conda-meta/history", "")
    box.env.update(MAMBA_EXE=shutil.which("micromamba"), MAMBA_ROOT_PREFIX=str(tmp_path / "root"))
    box.env.update(HOME=str(tmp_path), MAMBA_OFFLINE="true")

    too_old = box.cli("install", "--gpu", "T4", "--driver", "525").stdout
    assert "nothing provides __cuda" in too_old and "{" not in too_old
    machine = ("--gpu", "T4", "--driver", "535")
    by_hand = pasted(box.doctor(*machine)["findings"][0]["fix"])
    assert by_hand[0] == "export CONDA_OVERRIDE_CUDA=12.2"
    box.cli("install", "-y", *machine)
    assert origins(box.prefix)["onnxruntime"] == "a"
