"""Each known failure gives its code, from session() and from the doctor, and a fix that fits."""

import re
import sys

import pytest
from machine import CONV, codes, write
from packaging.requirements import Requirement
from standins import CUDNN, KERNELS, WINDOWS, name

pytestmark = pytest.mark.slow_under_wine


def only(machine, code, arguments=""):
    """The one finding, which session() and the doctor must agree on."""
    (finding,) = machine.refusal(arguments)
    assert finding["code"] == code, finding
    assert arguments or codes(machine.doctor()) == [code]
    return finding["message"], finding["fix"]


def test_cuda_11_build_in_a_cuda_12_image(machine):
    machine.onnxruntime(11).env["CUDA_HOME"] = str(machine.toolkit("image"))
    # With no driver to go by, the build's CUDA major stays.
    (finding,) = machine.doctor("--static")["findings"]
    assert "nvidia-cublas-cu11" in finding["fix"] and "onnxruntime-gpu" not in finding["fix"]
    message, fix = only(machine.driver(12040), "library-wrong-version")
    assert "built for CUDA 11, but this environment has CUDA 12" in message
    assert '"onnxruntime-gpu>=1.19,<1.27"' in fix and "nvidia" not in fix


def test_cuda_13_build_beside_a_cuda_12_torch(machine):
    message, fix = only(machine.onnxruntime(13).torch(12).driver(), "library-wrong-version")
    assert "has CUDA 12 (installed with torch 2.5.1)" in message
    assert f"needs  {name('cublas', 13)}" in message and f"found  {name('cublas', 12)}" in message
    assert fix.startswith("Fix, leaving torch as it is:")
    assert fix.endswith('"onnxruntime-gpu>=1.19,<1.27"') and "uninstall" not in fix


def test_a_wheel_that_torch_pins_is_restored_at_that_pin(machine):
    machine.onnxruntime().torch(bundled=False).driver()
    (machine.wheel_folder("cufft") / name("cufft", 11)).unlink()
    assert only(machine, "library-missing")[1].endswith("nvidia-cufft-cu12==11.12.0")


def test_torchs_own_cudnn_wheel_is_never_replaced(machine):
    machine.onnxruntime().wheels(without=["cudnn"]).driver()
    files = machine.add("11/cudnn", machine.wheel_folder("cudnn"))
    machine.package("nvidia-cudnn-cu12", "8.9.2", files)
    write(machine.site / "torch/lib/libtorch_cuda.so", "")
    write(machine.site / "torch/version.py", "cuda = '12.1'")
    machine.package("torch", "2.3.1", requires=["nvidia-cudnn-cu12==8.9.2"])
    message, fix = only(machine, "library-wrong-version")
    assert "built for cuDNN 9, but this environment has cuDNN 8" in message
    assert "--target" in fix and "ORTBOOT_PATH" in fix
    assert "No change of packages" in machine.cli("doctor", "--fix", "--yes").stdout


def test_tensorrt_11_for_a_build_that_links_10(machine):
    machine.onnxruntime().wheels().driver().add("tensorrt11", machine.site / "tensorrt_libs")
    message, fix = only(machine, "library-wrong-version", "providers=['TensorrtExecutionProvider']")
    assert "built for TensorRT 10, but this environment has TensorRT 11" in message
    assert '"tensorrt-cu12-libs>=10,<11"' in fix
    report = machine.doctor("--static")
    assert report["ok"] and codes(report) == ["library-wrong-version"]


@pytest.mark.parametrize("cuda", [11, 12, 13])
def test_no_library_at_all_gets_one_fix(machine, cuda):
    machine.onnxruntime(cuda).driver().toolkit(machine.root / "usr/lib", 14, ["cuda_runtime"])
    _, fix = only(machine, "library-missing")
    (command,) = fix.splitlines()[-1:]
    asked = {r.name: r.specifier for r in map(Requirement, re.findall(r'nvidia-[^ "]+', command))}
    majors = {"cublas": cuda, "cuda-runtime": cuda, "cuda-nvrtc": cuda, "cufft": cuda - 1}
    for wheel, major in {**majors, "curand": 10, "cudnn": CUDNN[cuda]}.items():
        if cuda < 13 or wheel == "cudnn":
            assert f"{major}.9" in asked.pop(f"nvidia-{wheel}-cu{cuda}")
        else:  # Only the version tells the CUDA major of these.
            versions = [f"{major + step}.9" for step in (-1, 0, 1)]
            assert [*asked.pop(f"nvidia-{wheel}").filter(versions)] == [f"{major}.9"]
    assert not asked
    assert "onnxruntime-gpu" not in command


@pytest.mark.parametrize("part", ["heuristic", "part_that_no_list_knows"])
def test_a_missing_cudnn_part(machine, part):
    machine.onnxruntime().wheels().driver()
    (machine.wheel_folder("cudnn") / name(f"cudnn_{part}", 9)).unlink()
    message, fix = only(machine, "library-missing")
    assert name(f"cudnn_{part}", 9) in message and fix.endswith("nvidia-cudnn-cu12==9.12.0")


def test_a_lazy_library_that_few_models_use_is_a_warning(machine):
    report = machine.onnxruntime(13).wheels(13, without=["cufft"]).doctor("--static")
    assert report["ok"] and [f["severity"] for f in report["findings"]] == ["warning"]


def test_a_library_that_is_cut_off(machine):
    machine.onnxruntime().wheels().driver()
    path = machine.wheel_folder("cublas") / name("cublasLt", 12)
    write(path, path.read_bytes()[:5000])
    assert machine.start("-c", f"import ctypes; ctypes.CDLL({str(path)!r})").returncode != 0
    message, fix = only(machine, "library-unloadable")
    assert f"{path.name} is cut off at 5,000" in message and "nvidia-cublas-cu12==12.12.0" in fix


def test_the_cpu_wheel_over_the_gpu_wheel(machine):
    machine.onnxruntime().wheels().driver().package("some-ocr", "3.1", requires=["onnxruntime>=1"])
    machine.package("optional-user", "1.0", requires=["onnxruntime; extra == 'cpu'", "broken ["])
    machine.package("onnxruntime", "1.26.0")
    report = machine.doctor("--static")  # The GPU wheel came last, and works for now.
    assert report["ok"] and codes(report) == ["package-conflict"]

    (extension,) = machine.capi.glob("*pybind11_state*")
    write(extension, extension.read_bytes() + b"\0")
    message, fix = only(machine, "package-conflict")
    assert message.count("asked for by some-ocr 3.1.") == 1 and "optional-user" not in message
    assert "either `ortboot doctor --fix`" in fix and "or by hand" in fix
    assert "onnxruntime onnxruntime-gpu\n" in fix and fix.endswith("onnxruntime-gpu==1.26.0")


def test_files_gone_with_the_other_wheel(machine):
    machine.onnxruntime().wheels().driver()
    for path in (machine.capi.parent / "__init__.py", *machine.capi.glob("*pybind11_state*")):
        path.unlink()
    # Nothing else may offer a package of that name, as a namespace package yields to any.
    hide = "import packaging; sys.path[:] = [p for p in sys.path if 'site-packages' not in p]"
    (finding,) = machine.refusal(before=hide)
    assert finding["code"] == "package-conflict" and "files are gone" in finding["message"]


def test_condas_two_records_of_one_build_are_no_conflict(machine):
    machine.onnxruntime().wheels()
    for package in ("onnxruntime", "onnxruntime_gpu"):
        machine.package(package, "1.26.0", installer="conda")
    assert machine.doctor("--static")["findings"] == []


@pytest.mark.parametrize(
    ("driver", "gpu", "wanted"),
    [(12040, "86", ">=1.19,<1.27"), (13000, "61", ">=1.19,<1.27"), (13000, "86", ">=1.28,<1.33")],
)
def test_the_cpu_wheel_on_a_machine_with_a_gpu(machine, driver, gpu, wanted):
    if sys.version_info < (3, 11):
        wanted = ">=1.19,<1.27"  # There is no CUDA 13 wheel for Python 3.10.
    _, fix = only(machine.driver(driver, gpu), "cpu-build")
    assert f'"onnxruntime-gpu{wanted}"' in fix
    assert ("<9.11" in fix) == (gpu == "61")


@pytest.mark.parametrize(
    ("version", "error", "cause", "cure"),
    [
        ("1.26.0", "libstdc++.so.6: version `GLIBCXX_3.4.29' not found", "libstdc++", "libstdcxx"),
        ("1.26.0", "DLL load failed while importing _umath", "refuses _umath", "NumPy"),
        ("1.16.3", "cannot enable executable stack", "glibc 2.41", "onnxruntime-gpu"),
        ("1.26.0", "something else", "is broken", "onnxruntime-gpu==1.26.0"),
    ],
)
def test_a_failed_import_is_told_by_its_cause(machine, version, error, cause, cure):
    cuda = 11 if version == "1.16.3" else 12
    machine.onnxruntime(cuda, version).wheels(cuda).driver()
    write(machine.capi / "_pybind_state.py", f"raise ImportError({error!r})")
    message, fix = only(machine, "import-failed")
    assert cause in message and error in message and cure in fix


@pytest.mark.parametrize("imports", [True, False])
def test_a_build_for_numpy_1(machine, imports):
    machine.onnxruntime(version="1.18.1").wheels().driver().built_for_numpy_1(imports)
    message, fix = only(machine, "import-failed")
    assert "NumPy 2" in message and '"numpy<2"' in fix and not message.endswith("ImportError:")


def test_no_driver(machine):
    assert "nvidia.com/drivers" in only(machine.onnxruntime().wheels(), "driver-missing")[1]


@pytest.mark.linux
@pytest.mark.parametrize(
    ("files", "cure"),
    [
        ([".dockerenv"], "docker run --gpus all ..."),
        ([".dockerenv", "dev/nvidiactl"], "NVIDIA_DRIVER_CAPABILITIES"),
        (["usr/lib/wsl/drivers"], "never inside WSL"),
    ],
)
def test_no_driver_in_a_container_or_in_wsl(machine, files, cure):
    for file in files:
        write(machine.root / file, "")
    assert cure in only(machine.onnxruntime().wheels(), "driver-missing")[1]


@pytest.mark.linux
def test_the_fix_for_a_container_keeps_the_capabilities_that_it_has(machine):
    for file in (".dockerenv", "dev/nvidiactl"):
        write(machine.root / file, "")
    machine.env["NVIDIA_DRIVER_CAPABILITIES"] = "video,utility"
    message, fix = only(machine.onnxruntime().wheels(), "driver-missing")
    assert "nvidia-smi works" in message and fix.endswith("=compute,utility,video ...")


@pytest.mark.parametrize(
    ("cuda", "driver", "floor", "offer"), [(12, 11040, 525, "<1.19"), (13, 12020, 580, "<1.27")]
)
def test_a_driver_that_is_too_old(machine, cuda, driver, floor, offer):
    message, fix = only(machine.onnxruntime(cuda).wheels(cuda).driver(driver), "driver-too-old")
    assert f"driver {floor} or later" in message
    if cuda == 12 and sys.version_info >= (3, 13):
        assert "upgrade the NVIDIA driver to 525" in fix
    else:
        assert offer in fix and f"nvidia-cublas-cu{cuda - 1}" in fix


@pytest.mark.parametrize(
    ("setting", "text"),
    [({"stub": 1}, "stub"), ({"init": 803}, "kernel module"), ({"init": 804}, "forward-compat")],
)
def test_a_broken_driver(machine, setting, text):
    assert text in only(machine.onnxruntime().wheels().driver(**setting), "driver-broken")[0]


@pytest.mark.parametrize("value", ["-1"] if WINDOWS else ["", "-1"])
def test_no_visible_device(machine, value):
    machine.onnxruntime().wheels().driver().env["CUDA_VISIBLE_DEVICES"] = value
    assert f"CUDA_VISIBLE_DEVICES is {value!r}" in only(machine, "no-device")[0]


@pytest.mark.parametrize(
    "arguments",
    ["device_id=2", "device_id=-1", "providers=[('CUDAExecutionProvider', {'device_id': '2'})]"],
)
def test_a_bad_device(machine, arguments):
    message, _ = only(machine.onnxruntime().wheels().driver(gpus="86,89"), "bad-device", arguments)
    assert "1: Stand-in 89" in message


def test_no_memory_to_start(machine):
    assert "nvidia-smi" in only(machine.onnxruntime().wheels().driver(init=2), "out-of-memory")[1]


def test_pascal_with_a_cuda_13_build(machine):
    message, fix = only(machine.onnxruntime(13).wheels(13).driver(gpus="61"), "gpu-unsupported")
    assert "compute capability 6.1" in message and "sm_75, sm_80, sm_120" in message
    assert '"onnxruntime-gpu>=1.19,<1.27"' in fix and '"nvidia-cudnn-cu12>=9,<9.11"' in fix
    assert re.search("uninstall .*nvidia-cudnn-cu13", fix)  # Its files are in the way.


def test_pascal_with_a_cudnn_that_dropped_it(machine):
    machine.onnxruntime().wheels().driver(gpus="61")
    (finding,) = machine.doctor()["findings"]
    assert finding["code"] == "gpu-unsupported" and "cuDNN 9.12.0" in finding["message"]
    assert finding["fix"].endswith('"nvidia-cudnn-cu12>=9,<9.11"')
    assert codes(machine.refusal()) == ["gpu-unsupported"]
    machine.add("cudnn-for-pascal", machine.wheel_folder("cudnn"))
    assert codes(machine.refusal()) == ["provider-inactive"]  # As far as a stand-in gets.


@pytest.mark.linux
@pytest.mark.parametrize(
    ("parent", "code"),
    [(f"refusal({CONV!r})", "forked"), ("ortboot.preload()", "provider-inactive")],
)
def test_a_fork_after_a_session_but_not_after_a_preload(machine, parent, code):
    findings = (
        machine.onnxruntime()
        .wheels()
        .driver()
        .run(f"""
        import ortboot
        {parent}
        if not os.fork():
            answer(refusal({CONV!r}))
            os._exit(0)
        os.wait()
    """)
    )
    assert codes(findings) == [code]


@pytest.mark.parametrize("cpu_wheel", [False, True])
def test_a_fix_outlasts_a_temporary_environment_of_uvs(machine, cpu_wheel):
    machine.onnxruntime().wheels(without=["cudnn"]).driver()
    if cpu_wheel:
        machine.cpu_wheel_on_top("1.26.0")
    prefix = write(machine.folder / "cache/CACHEDIR.TAG", "").parent / "builds-v0/.tmpAbc"
    fix = machine.preload(f"sys.prefix = {str(prefix)!r}")["findings"][0]["fix"]
    assert "pip install" not in fix and ".tmpAbc" not in fix
    if cpu_wheel:
        assert fix.endswith("There:\n  uv run ortboot doctor --fix")
    else:
        assert 'uv add "nvidia-cudnn-cu12>=9,<10"' in fix
        assert 'uv run --with "nvidia-cudnn-cu12>=9,<10" ...' in fix


@pytest.mark.linux
def test_each_wheel_has_its_own_version(machine):
    report = (
        machine.onnxruntime(version="1.22.0").wheels().cpu_wheel_on_top("1.26.0").doctor("--static")
    )
    assert report["onnxruntime"] == "onnxruntime 1.26.0 and onnxruntime-gpu 1.22.0"
    assert report["findings"][0]["message"].startswith(report["onnxruntime"])


@pytest.mark.parametrize(
    ("ptx", "driver", "code"),
    [
        ((2, 8), 12000, "driver-too-old"),
        ((2, 8), 12020, "slow-start"),
        ((7, 8), 12070, "driver-too-old"),
    ],
)
@pytest.mark.linux
def test_ptx_needs_a_driver_as_new_as_its_toolkit(machine, ptx, driver, code):
    machine.onnxruntime().kernels(KERNELS[12], KERNELS[12], ptx).wheels().pretend_cuda()
    report = machine.driver(driver, "90").doctor()
    assert codes(report) == [code] and report["ok"] == (code == "slow-start")
    assert codes(machine.refusal()) == [code] * (not report["ok"])
    assert machine.driver(driver, "86").doctor()["findings"] == []


def test_a_library_that_lacks_a_symbol(machine):
    machine.onnxruntime().wheels().driver().add("curand-that-lacks", machine.wheel_folder("curand"))
    for findings in (machine.doctor("--static"), machine.doctor(), machine.refusal()):
        (finding,) = findings["findings"] if isinstance(findings, dict) else findings
        assert finding["code"] == "library-unloadable"
        assert finding["fix"].endswith('"nvidia-curand-cu12>10.12.0"')
        symbol = name("curand", 10).replace(".", "_")
        assert f"{name('curand', 10)} lacks the symbol {symbol}" in finding["message"]


def test_a_cpu_build_on_pythonpath_hides_the_gpu_build(machine):
    machine.onnxruntime().wheels().driver()
    front = machine.folder / "front"
    for file in ("__init__.py", *(f"capi/{path.name}" for path in machine.capi.glob("*pybind11*"))):
        write(front / "onnxruntime" / file, (machine.capi.parent / file).read_bytes())
    machine.path.insert(0, front)
    (finding,) = machine.preload()["findings"]
    assert str(front) in finding["message"] and str(machine.site) in finding["message"]
    assert "PYTHONPATH" in finding["fix"] and "install" not in finding["fix"]


def test_a_package_with_its_own_onnxruntime(machine):
    own = write(machine.site / "sherpa_onnx/lib/libonnxruntime.so", "")
    machine.package("sherpa-onnx-core", "1.12.0", [own])
    hide = "import packaging; sys.path[:] = [p for p in sys.path if 'site-packages' not in p]"
    finding, _ = machine.refusal(before=hide)  # The other is that there is no driver.
    assert (
        "sherpa-onnx-core 1.12.0 brings its own copy, which ortboot cannot fix"
        in finding["message"]
    )
    assert "pip install" not in finding["fix"]


@pytest.mark.parametrize("package", ["torch", "cv2"])
def test_who_loaded_the_wrong_library_is_named_with_the_order_that_works(machine, package):
    machine.onnxruntime().wheels()
    folder = machine.toolkit(machine.site / package / "lib", 13, ["cudnn", "cuda_runtime"])
    load = f"open_library({str(folder / name('cudnn', 9))!r})"
    (finding,) = machine.preload(load)["findings"]
    assert f"{package} has loaded" in finding["message"]
    assert f"before {package} is imported" in finding["fix"]
    assert machine.run("import ortboot; ortboot.preload(force=True); answer(links())")


@pytest.mark.windows
def test_qt_with_its_old_runtime(machine):
    (old,) = (
        machine.onnxruntime().wheels().driver().add("old-runtime", machine.site / "PyQt5/Qt5/bin")
    )
    (finding,) = machine.refusal(before=f"ctypes.CDLL({str(old)!r})")
    assert str(old) in finding["message"] and "import ortboot; ortboot.preload()" in finding["fix"]

    machine.package("PyQt5_Qt5", "5.15.2", [old])
    (finding,) = machine.refusal(before=f"ctypes.CDLL({str(old)!r})")
    assert "from pyqt5-qt5 5.15.2" in finding["message"] and "upgrade pyqt5-qt5" in finding["fix"]


@pytest.mark.linux
def test_a_torch_for_the_cpu(machine):
    write(machine.onnxruntime().driver().site / "torch/version.py", "cuda: Optional[str] = None")
    write(machine.site / "torch/lib/libtorch_cpu.so", "")
    machine.package("torch", "2.9.0+cpu")
    assert "torch 2.9.0+cpu is built for the CPU" in machine.refusal()[0]["message"]


@pytest.mark.linux
@pytest.mark.parametrize(
    ("files", "init", "cause", "cure"),
    [
        (["usr/lib/wsl/lib/libcuda.so.1", "dev/dxg"], 100, "hides WSL's own", "cuda-toolkit"),
        (["usr/lib/wsl/drivers", "dev/dxg", ".dockerenv"], 500, "libnvdxgdmal", "1.14.4"),
        (["usr/lib/wsl/drivers"], 100, "no /dev/dxg", "wsl --update"),
    ],
)
def test_wsl(machine, files, init, cause, cure):
    for file in files:
        write(machine.root / file, "")
    (finding,) = machine.onnxruntime().wheels().driver(init=init).refusal()
    assert cause in finding["message"] and cure in finding["fix"]
    assert "reinstall" not in finding["fix"]


@pytest.mark.linux
@pytest.mark.parametrize(
    ("kernel", "is_wsl"),
    [
        ("5.4.72-microsoft-standard-WSL2", True),
        ("4.19.128-microsoft-standard", True),
        ("6.8.0-1021-azure", False),
    ],
)
def test_error_500_in_a_container_is_wsls_only_on_its_kernel(machine, kernel, is_wsl):
    write(machine.root / ".dockerenv", "")
    write(machine.root / "proc/sys/kernel/osrelease", kernel + "\n")
    (finding,) = machine.onnxruntime().wheels().driver(init=500).refusal()
    assert finding["code"] == "driver-broken" and "CUDA error 500" in finding["message"]
    assert ("WSL" in finding["message"]) == ("Docker Desktop" in finding["fix"]) == is_wsl
