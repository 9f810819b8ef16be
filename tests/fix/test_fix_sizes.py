"""The size of the download in an offer, from an index on loopback that wants a password."""

import base64
import http.server
import json
import os
import threading
import time
import zipfile

import pytest
import sandbox
from machine import write
from sandbox import FIX, GPU, libraries_of, needs_cuda_13

from ortboot._fix import sizes

pytestmark = [pytest.mark.linux, pytest.mark.slow, needs_cuda_13]
exhaustive = pytest.mark.exhaustive
CUFFT = "nvidia-cufft-cu12"
SENTENCE = "The download is 3 MB, unless the installer has it cached."


class Index(http.server.BaseHTTPRequestHandler):
    """As PyPI, it has each wheel's size and metadata apart. Its `habit` can take the size away."""

    def do_HEAD(self):
        if self.server.habit == "hangs":
            self.server.ended.wait()
        self.do_GET()

    def do_GET(self):
        if base64.b64encode(b"me:hunter2").decode() not in str(self.headers):
            return self.send_error(401)
        if self.command == "HEAD" and self.server.habit == "tells no size":
            return self.send_error(405)

        kind, body = self.content(os.path.basename(self.path.rstrip("/")))
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
        return None

    def content(self, name):
        folder = self.server.folder
        if name.endswith(".whl"):
            return "application/zip", (folder / name).read_bytes()
        if name.endswith(".metadata"):
            with zipfile.ZipFile(folder / name.removesuffix(".metadata")) as wheel:
                (path,) = (path for path in wheel.namelist() if path.endswith("/METADATA"))
                return "text/plain", wheel.read(path)

        files = []
        for path in folder.glob(f"{name.replace('-', '_')}-*"):
            file = {"filename": path.name, "url": f"/{path.name}", "core-metadata": True}
            size = {"size": path.stat().st_size} if not self.server.habit else {}
            files.append({**file, **size, "hashes": {}})
        page = {"meta": {"api-version": "1.1"}, "name": name, "files": files, "versions": []}
        return "application/vnd.pypi.simple.v1+json", json.dumps(page).encode()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def index(tmp_path, wheelhouse):
    """It has the sandbox's wheels, but a later cuFFT: of 3 MB here, and of 9 on Windows."""
    folder = tmp_path / "index"
    for tag, size in ((sandbox.NATIVE, 3), ("win_amd64", 9)):
        with zipfile.ZipFile(next(wheelhouse.glob("nvidia_cufft_cu12-*linux*"))) as wheel:
            files = {path: wheel.read(path) for path in wheel.namelist() if "-info/" not in path}
        sandbox.wheel(folder, CUFFT, "11.13.0", {**files, "ballast": bytes(size * 10**6)}, tag=tag)
    for path in wheelhouse.iterdir():
        if "cufft" not in path.name:
            (folder / path.name).symlink_to(path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        server.folder, server.habit, server.ended = folder, None, threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()


def use(box, index):
    url = f"http://me:hunter2@127.0.0.1:{index.server_port}/simple"
    for name in ("PIP_NO_INDEX", "PIP_FIND_LINKS", "UV_FIND_LINKS"):
        del box.env[name]
    box.env["PIP_CONFIG_FILE"] = str(write(box.folder / "pip.conf", f"[install]\nindex-url={url}"))
    box.env["PIP_NO_CACHE_DIR"] = "1"
    settings = f'index-url = "{url}"\n[pip]\noutput-file = "{box.cwd / "requirements.txt"}"'
    write(box.folder / "settings/uv/uv.toml", settings)
    return box


def lacking_cufft(box):
    return box.install(f"{GPU}==1.26.0", *libraries_of(12, without=["cufft"]))


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_offer_has_the_size_and_does_not_advise_itself(new_sandbox, index, installer):
    box = use(lacking_cufft(new_sandbox(installer)), index)
    output = box.fix(*FIX[:-1], status=1)
    assert f"{CUFFT} 11.13.0\n{SENTENCE}\n" in output
    assert "doctor" not in output and "hunter2" not in output
    assert not (box.cwd / "requirements.txt").exists()


@exhaustive
def test_in_a_project_it_comes_from_the_lock(new_sandbox, index):
    box = use(new_sandbox(), index)
    box.project([f"{GPU}==1.26.0", *libraries_of(12, without=["cufft"])])
    assert SENTENCE in box.fix()


@exhaustive
@pytest.mark.parametrize(
    ("installer", "habit"), [("pip", "tells no size"), ("uv", "tells no size"), ("pip", "hangs")]
)
def test_where_it_cannot_be_known_the_fix_goes_on_without(new_sandbox, index, installer, habit):
    box = use(lacking_cufft(new_sandbox(installer)), index)
    box.env["PIP_DEFAULT_TIMEOUT"] = "200"
    index.habit = habit
    start = time.monotonic()
    assert "The download" not in box.fix() and CUFFT in box.installed()
    assert time.monotonic() - start < 100


@pytest.mark.quick
@pytest.mark.parametrize(
    ("known", "words"),
    [
        ({"a": 2_140_000_000, "b": 0}, "is 2.1 GB,"),
        ({"a": 4000, "b": 1}, "is 1 MB,"),
        ({"a": 722_408_951}, "is at least 722 MB,"),
    ],
)
def test_a_part_is_not_given_as_the_whole(known, words):
    assert words in sizes.sentence(known, "ab")
    assert sizes.sentence({}, "ab") == ""
