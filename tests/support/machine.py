"""A machine in a folder: the real CPU onnxruntime, with stand-in providers and libraries.

Everything runs in a fresh process, and the real loader says whether a provider links.
"""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import standins
from standins import WINDOWS

SUPPORT = Path(__file__).resolve().parent
PROJECT = SUPPORT.parent.parent
STORED = SUPPORT.parent / "stored"  # What earlier releases have written.
COMPONENTS = ("cublas", "cuda_runtime", "curand", "cudnn", "cufft", "cuda_nvrtc")
CONV = str(PROJECT / "ortboot/_models/conv.onnx")
MATMUL = str(PROJECT / "ortboot/_models/matmul.onnx")
VERSIONS = {11: "1.18.1", 12: "1.26.0", 13: "1.32.0", 14: "1.99.0"}
LIB = "bin" if WINDOWS else "lib"
SEARCH_PATH = "PATH" if WINDOWS else "LD_LIBRARY_PATH"


def put(source, target):
    """Copy a stand-in, or link a large file. Tests replace files, and never write into them."""
    target = Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        if os.path.getsize(source) > 2**20 and not WINDOWS:  # There, a link in use is stuck.
            return os.link(source, target)
    except OSError:
        pass
    return shutil.copy(source, target)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


class Machine:
    def __init__(self, folder, libraries):
        self.folder, self.libraries = folder, libraries
        self.site, self.root, self.cwd = folder / "site", folder / "root", folder / "cwd"
        for path in (self.site, self.root, self.cwd):
            path.mkdir()
        self.capi = self.site / "onnxruntime/capi"
        self.python = sys.executable
        foreign = re.compile(
            "CUDA|CUDNN|CONDA|MAMBA|ORTBOOT|TENSORRT|LD_LIBRARY|KUBERNETES|PYTHON|UV_RUN"
        )
        self.env = {key: value for key, value in os.environ.items() if not foreign.search(key)}
        self.env["_ORTBOOT_ROOT"] = str(self.root)
        self.env["OPENBLAS_NUM_THREADS"] = "1"  # NumPy would start a thread for each core.
        self.env["PATH"] = os.environ["SYSTEMROOT"] + r"\system32" if WINDOWS else "/usr/bin:/bin"
        self.path = [self.site, PROJECT, SUPPORT]
        self.ignored = []  # The codes of warnings that warnings() leaves out.

    def onnxruntime(self, cuda=12, version=None):
        version = version or VERSIONS[cuda]
        real = Path(importlib.util.find_spec("onnxruntime").origin).parent
        for file in (real / "capi").glob("*.*"):
            if not file.name.startswith(("libonnxruntime.", "onnxruntime.dll")):
                put(file, self.capi / file.name)
        for file in ("__init__.py", "capi/build_and_package_info.py"):
            source = re.sub("(?m)^(__version__ = ).*", rf'\1"{version}"', (real / file).read_text())
            write(self.capi.parent / file, source)
        self.add(f"providers{cuda}", self.capi)
        self.package("onnxruntime_gpu", version, self.capi.glob("*.*"))
        return self

    def kernels(self, old, new, ptx=(0, 7)):
        """Give the provider another list of kernels, of the same length."""
        path = self.capi / standins.provider("cuda")
        data = path.read_bytes()
        assert standins.fatbin(old) in data
        write(path, data.replace(standins.fatbin(old), standins.fatbin(new, ptx)))
        return self

    def built_for_numpy_1(self, imports):
        """Make onnxruntime such a build, beside NumPy 2. Returns its extension module."""
        (extension,) = self.capi.glob("*pybind11_state*")
        name = b"numpy._core._multiarray_umath"
        write(extension, extension.read_bytes().replace(name, b"numpy.core._multiarray_umath\0"))
        if not imports:
            write(self.capi / "_pybind_state.py", "raise ImportError")
        self.package("numpy", "2.1.0")
        return extension

    def cpu_wheel_on_top(self, version):
        (extension,) = self.capi.glob("*pybind11_state*")
        write(extension, extension.read_bytes() + b"\0")
        script = self.capi.parent / "__init__.py"
        write(script, re.sub("(?m)^(__version__ = ).*", rf'\1"{version}"', script.read_text()))
        self.package("onnxruntime", version, [extension])
        return self

    def warnings(self, code):
        """The codes and the text of each of our warnings that the code gives."""
        given = self.run(f"""\
import ortboot, warnings
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
{textwrap.indent(textwrap.dedent(code), "    ")}
ours = [w.message for w in caught if w.category is ortboot.OrtbootWarning]
answer([[[finding.code for finding in w.findings], str(w)] for w in ours])""")
        return [[found, text] for found, text in given if not found or {*found} - {*self.ignored}]

    def pretend_cuda(self, wrong=False, takes_nodes=True, on_cpu=()):
        """Let sessions say that they are on CUDA, to test what ortboot decides after that."""
        script = self.capi.parent / "__init__.py"
        call = f"pretend.cuda({wrong}, {takes_nodes}, {on_cpu})"
        write(script, f"{script.read_text()}\nimport pretend; {call}\n")
        return self

    def package(self, name, version, files=(), requires=(), site=None, installer="pip"):
        site = site or self.site
        info = site / f"{name.replace('-', '_')}-{version}.dist-info"
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
        write(info / "METADATA", "\n".join(["Metadata-Version: 2.1", *lines, ""]))
        write(info / "INSTALLER", installer)
        rows = [f"{f.relative_to(site).as_posix()},,{f.stat().st_size}\n" for f in files]
        rows += [f"{info.name}/{file},,\n" for file in ("METADATA", "INSTALLER", "RECORD")]
        write(info / "RECORD", "".join(rows))

    def add(self, standin, folder):
        files = list((self.libraries / standin).iterdir())
        for file in files:
            put(file, folder / file.name)
        return [folder / file.name for file in files]

    def toolkit(self, folder, cuda=12, only=COMPONENTS):
        folder = self.folder / folder
        for component in only:
            self.add(f"{cuda}/{component}", folder)
        return folder

    def wheel_folder(self, component, cuda=12, site=None):
        nvidia = (site or self.site) / "nvidia"
        if cuda < 13 or component == "cudnn":
            return nvidia / component / LIB
        return nvidia / f"cu{cuda}" / ("bin/x86_64" if WINDOWS else "lib")

    def wheels(self, cuda=12, only=COMPONENTS, without=(), site=None):
        for component in (component for component in only if component not in without):
            files = self.add(f"{cuda}/{component}", self.wheel_folder(component, cuda, site))
            suffix = f"-cu{cuda}" if cuda < 13 or component == "cudnn" else ""
            major = {"cudnn": standins.CUDNN[cuda], "cufft": cuda - 1, "curand": 10}.get(component)
            self.package(f"nvidia-{component}{suffix}", f"{major or cuda}.12.0", files, site=site)
        return self

    def torch(self, cuda=12, bundled=WINDOWS, version="2.5.1"):
        """torch's folders. Importing it is an error, since ortboot never may."""
        write(self.site / "torch/__init__.py", "raise SystemExit('torch was imported')")
        write(self.site / "torch/version.py", f"cuda: Optional[str] = '{cuda}.4'\n")
        write(self.site / "torch/lib/libtorch_cuda.so", "")
        if bundled:
            self.toolkit(self.site / "torch/lib", cuda)
        else:
            self.wheels(cuda)
        infos = [path.stem.replace("_", "-").rsplit("-", 1) for path in self.site.glob("nvidia_*")]
        self.package("torch", version, requires=[f"{name}=={pin}" for name, pin in infos])
        return self

    def driver(self, cuda=13000, gpus="86", **settings):
        folder = self.folder / "driver" if WINDOWS else self.root / "usr/lib64"
        self.add("driver", folder)
        if WINDOWS:
            self.env["PATH"] += f";{folder}"
        settings.update(cuda=cuda, gpus=gpus)
        self.env.update({f"STANDIN_{key.upper()}": str(value) for key, value in settings.items()})
        return self

    def cards(self, *vendors):
        """Windows's graphics cards, by their makers' PCI IDs."""
        for vendor in vendors:
            write(self.root / "cards" / vendor, "")
        return self

    def environment(self):
        return {**self.env, "PYTHONPATH": os.pathsep.join(map(str, self.path))}

    def start(self, *arguments, **options):
        options = {"stdin": subprocess.DEVNULL, "cwd": self.cwd, "errors": "replace", **options}
        command = [self.python, *map(str, arguments)]
        return subprocess.run(
            command, env=self.environment(), capture_output=True, timeout=300, **options
        )

    def run(self, code):
        """Run code with the helpers of `inside.py`, and return what it passed to answer()."""
        return self.answer("-c", f"from inside import *\n{textwrap.dedent(code)}")

    def answer(self, *arguments):
        done = self.start(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        answers = re.findall("ANSWER (.*)", done.stdout)
        return json.loads(answers[-1]) if answers else None

    def cli(self, *arguments, **options):
        return self.start("-m", "ortboot", *arguments, **options)

    def preload(self, before="", force=True):
        """The report of a preload, whether the provider then links, and what is loaded."""
        return self.run(
            f"{before}\nimport ortboot\nanswer(outcome(ortboot.preload(force={force})))"
        )

    def refusal(self, arguments="", before=""):
        """The findings with which session() refuses a convolutional model."""
        return self.run(f"{before}\nanswer(refusal({CONV!r}, {arguments}))")

    def doctor(self, *arguments):
        done = self.cli("doctor", "--json", *arguments)
        report = json.loads(done.stdout)
        assert done.returncode == (0 if report["ok"] else 1), done.stderr
        return report


def codes(findings):
    findings = findings["findings"] if isinstance(findings, dict) else findings
    return [finding["code"] for finding in findings]


def folders(outcome, fragment=""):
    """The folders from which the loader really has libraries with this in their names."""
    return {Path(path).parent for path in outcome["loaded"] if fragment in Path(path).name}


def client_commands(name):
    """Python's arguments to run a client: as it is, under `ortboot run`, and with the import."""
    script = str(SUPPORT / "clients.py")
    on_top = f"import ortboot, runpy; runpy.run_path({script!r}, run_name='__main__')"
    return [script, name], ["-m", "ortboot", "run", script, name], ["-c", on_top, name]
