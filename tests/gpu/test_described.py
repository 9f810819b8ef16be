"""`doctor --gpu --driver`, and what `--static` says of other machines."""

import collections
import os
import platform

import pytest
from machine import CONV, codes, write

from ortboot._cli import main
from ortboot._gpu import described
from ortboot._gpu.tables import DRIVER_FLOORS

pytestmark = [pytest.mark.slow_under_wine, pytest.mark.slow]
BATCHES = int(os.environ.get("ORTBOOT_TEST_SEEDS", 10)) // 10


@pytest.mark.linux
@pytest.mark.parametrize("batch", range(BATCHES))
def test_a_described_machine_is_judged_as_its_driver_has_it_judged(machine, batch):
    seeds = range(60 * batch, 60 * batch + 60)
    outcomes = machine.driver().run(f"""\
import simulate, pathlib
folder, libraries = map(pathlib.Path, {[str(machine.folder), str(machine.libraries)]!r})
answer([simulate.trial_of_description(folder, libraries, seed) for seed in {seeds}])""")
    counts = collections.Counter(outcomes)
    print("OUTCOME", counts)
    assert counts["cured"] > 10 and counts["advice"] and counts["sound"]


def test_either_or_both_and_this_machines_driver_is_not_asked(machine):
    machine.onnxruntime(13).wheels(13).driver(init="crash")
    report = machine.doctor("--gpu", "7.0", "--driver", "535")
    assert codes(report) == ["driver-too-old", "gpu-unsupported"]
    assert "`ortboot doctor --gpu 7.0 --driver 535 --fix`" in report["findings"][0]["fix"]
    assert report["driver"] == "535, for CUDA 12.2 and older"
    assert report["devices"][0]["capability"] == [7, 0]

    assert codes(machine.doctor("--gpu", "7.0")) == ["gpu-unsupported"]
    assert codes(machine.doctor("--driver", "575.57.08")) == ["driver-too-old"]
    report = machine.doctor("--gpu", "8.6\r", "--driver", " 580")  # As cut from nvidia-smi's line.
    assert report["ok"] and "suits the described machine" in report["checks"][0]


@pytest.mark.linux
def test_with_no_driver_described_the_fix_suits_the_most_drivers(machine):
    for driver, wheel in (([], "nvidia-cudnn-cu12"), (["--driver", "580"], "nvidia-cudnn-cu13")):
        assert wheel in machine.doctor("--gpu", "8.6", *driver)["findings"][0]["fix"]
    # The builds have only PTX for this one, which some driver can compile.
    assert "onnxruntime-gpu" in machine.doctor("--gpu", "10.3")["findings"][0]["fix"]


@pytest.mark.linux
def test_a_build_for_this_machines_hardware_does_not_suit_the_described_one(machine):
    machine.package("onnxruntime-openvino", "1.24.1")
    machine.onnxruntime()
    for path in (*machine.capi.glob("*providers_cuda*"), *machine.capi.glob("*tensorrt*")):
        path.unlink()
    next(machine.site.glob("onnxruntime_gpu-*")).rename(machine.folder / "gone")
    assert machine.doctor("--static")["ok"]
    (finding,) = machine.doctor("--gpu", "8.6")["findings"]
    assert finding["code"] == "cpu-build" and "onnxruntime-gpu" in finding["fix"]


@pytest.mark.linux
def test_static_says_which_machines_it_suits(machine):
    """The build has sm_60, 70 and 80, and PTX for 9.0 from CUDA 12.8. cuDNN starts at 7.5."""
    machine.onnxruntime().kernels([60, 70, 80, -90], [60, 70, 80, -90], ptx=(7, 8)).wheels()
    assert machine.doctor("--static")["notes"][:2] == [
        "It suits driver 525 or later, with compute capability 7.5 to 8.9.",
        "It suits driver 570 or later, with compute capability 9.0 to 12.0, after a slow start; "
        "for 10.3, driver 575 or later; for 10.7, driver 615 or later.",
    ]
    assert codes(machine.doctor("--gpu", "7.5", "--driver", "525")) == []
    assert codes(machine.doctor("--gpu", "9.0", "--driver", "570")) == ["slow-start"]
    report = machine.doctor("--gpu", "9.0", "--driver", "565")
    assert codes(report) == ["driver-too-old"] and "has only PTX for it" in report["gpus"][0]
    report = machine.doctor("--gpu", "7.0")
    assert codes(report) == ["gpu-unsupported"] and "It suits" not in str(report["notes"])


@pytest.mark.linux
def test_no_driver_before_570_is_said_to_suit_a_blackwell(machine):
    machine.onnxruntime().kernels([60, 70, 80, -90], [60, 70, 80, -90], ptx=(0, 8)).wheels()
    assert machine.doctor("--static")["notes"][1:3] == [
        "It suits driver 525 or later, with compute capability 9.0, after a slow start.",
        "It suits driver 570 or later, with compute capability 10.0 to 12.0, after a slow start; "
        "for 10.3, driver 575 or later; for 10.7, driver 615 or later.",
    ]
    (finding,) = machine.doctor("--gpu", "12.0", "--driver", "535")["findings"]
    assert finding["code"] == "driver-too-old" and "570 or later" in finding["message"]
    assert "570 or later" in finding["fix"] and "install" not in finding["fix"]
    assert machine.doctor("--gpu", "12.0", "--driver", "570")["ok"]


@pytest.mark.parametrize(
    ("gpu", "too_old", "oldest"),
    [
        ("7.5", "396.26", "410.48"),
        ("8.0", "440.33", "450.51"),
        ("8.6", "450.80", "455.23"),
        ("8.9", "515.65", "520.56"),
        ("9.0", "515.65", "520.61"),
        ("10.0", "565.57", "570.26"),
        ("10.3", "570.26", "575.51"),
        ("10.7", "610.43", "615.71"),
        ("12.0", "566.36", "572.16"),
    ],
)
def test_each_generation_has_its_oldest_driver(gpu, too_old, oldest):
    assert described.predates_its_gpu(described.driver(gpu, too_old))
    assert not described.predates_its_gpu(described.driver(gpu, oldest))


NAMES = {
    37: ["Tesla K80"],
    52: ["Tesla M60", "NVIDIA GeForce GTX 980 Ti"],
    60: ["Tesla P100-PCIE-16GB"],
    61: ["Tesla P4", "Quadro P4000", "GTX 1080 Ti"],
    70: ["V100", "Tesla V100S-PCIE-32GB", "NVIDIA TITAN V"],
    75: ["T4", "nvidia-tesla-t4", "GTX 1650", "RTX 2080 Ti", "Quadro RTX 5000", "T600"],
    80: ["A100", "NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe MIG 1g.10gb", "NVIDIA A30"],
    86: ["A10G", "NVIDIA A40", "NVIDIA RTX A4000", "RTX 3060Ti", "RTX 2050"],
    89: ["RTX 4090", "rtx4090", "4090", "L40S", "NVIDIA RTX 5000 Ada Generation", "sm_89", "89"],
    90: ["NVIDIA H100 80GB HBM3", "H200", "sm_90a", "compute_90"],
    100: ["NVIDIA B200", "sm_100"],
    120: ["NVIDIA GeForce RTX 5070 Laptop GPU", "NVIDIA RTX PRO 6000 Blackwell Server Edition"],
}


@pytest.mark.quick
@pytest.mark.parametrize("capability", NAMES)
def test_a_gpu_is_taken_by_its_name(capability):
    for name in NAMES[capability]:
        assert described.driver(name, None).gpu.capability == capability, name


@pytest.mark.parametrize("gpu", ["5.3", "6.2", "7.2", "8.7", "11.0", "12.1", "Jetson AGX Orin"])
def test_a_gpu_that_comes_with_an_arm_processor_needs_one(capsys, monkeypatch, gpu):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    assert main(["doctor", "--gpu", gpu]) == 2
    assert "part of an aarch64 machine" in capsys.readouterr().err
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert described.driver(gpu, None).gpu.capability in described.capabilities()


@pytest.mark.parametrize(
    ("version", "cuda"),
    [("565.57.01", 12070), ("610.57.04", 13030), ("615.71.10", 13040), ("620.70.06", 13050)],
)
def test_the_cuda_of_a_driver(version, cuda):
    assert described.driver(None, version).cuda == cuda


@pytest.mark.linux
def test_a_driver_that_is_newer_than_the_table_is_not_called_too_old(machine):
    """The build has PTX from CUDA 13.9."""
    machine.onnxruntime(13).kernels([75, 80, 120], [75, -80, 120], ptx=(9, 9)).wheels(13)
    assert codes(machine.doctor("--gpu", "9.0", "--driver", "621.10")) == ["driver-too-old"]
    report = machine.doctor("--gpu", "9.0", "--driver", "660")
    assert report["ok"] and "knows the drivers up to 620" in str(report["notes"])


@pytest.mark.linux
def test_a_static_diagnosis_prints_a_static_fix(machine):
    """A plain `--fix` would end in `driver-missing`, and so fail a Docker build."""
    machine.onnxruntime().wheels(without=["cublas"])
    assert "`ortboot doctor --static --fix`" in machine.doctor("--static")["findings"][0]["fix"]
    code = "import ortboot; answer(ortboot.diagnose(static=True).findings[0].fix)"
    assert "`ortboot doctor --static --fix`" in machine.run(code)
    assert "`ortboot doctor --fix`" in machine.driver().doctor()["findings"][0]["fix"]


@pytest.mark.linux
def test_a_fix_is_for_the_described_machine_and_so_is_its_check(new_sandbox):
    from sandbox import GPU, libraries_of  # Not at the top: it needs Linux.

    box = new_sandbox().install(f"{GPU}==1.22.0", *libraries_of(12))
    write(box.site / ".ortboot-fix/left", "")
    interrupted = box.doctor("--driver", "535")["findings"][0]
    assert interrupted["fix"].endswith("ortboot doctor --driver 535 --fix")

    box.sh("pip uninstall nvidia-cublas-cu12")
    output = box.fix("doctor", "--gpu", "8.6", "--driver", "535", "--fix", "--yes")
    assert "it suits the described machine" in output and "nvidia-cublas-cu12" in box.installed()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        *((["--gpu", gpu], "--gpu 7.0") for gpu in ("RTX 6000", "sm_79", "7.9", "535.1", "")),
        *((["--gpu", gpu], "Leave --gpu out") for gpu in ("cpu", "Intel Arc Pro A40", "RX6600")),
        (["--gpu", "0"], "ortboot doctor --device-id 0"),
        *((["--gpu", cuda], 'not the "CUDA Version"') for cuda in ("11.8", "12.2", "12.9")),
        *(
            (["--driver", it], "--driver 535")
            for it in ("12.2", "100", "5350", "535.x", "", "535\n535")
        ),
        (["--gpu", "7.0", CONV], "cannot place a model"),
        (["--gpu", "7.0", "8.9"], "'8.9' was taken for"),
        (["--gpu", "7.0", "--gpu", "8.9"], "--gpu is given more than once"),
        (["--driver", "470", "--driver", "580"], "--driver is given more than once"),
    ],
)
def test_a_value_that_makes_no_sense_is_a_wrong_call(capsys, arguments, words):
    assert main(["doctor", *arguments]) == 2
    output = capsys.readouterr()
    assert words in output.err and not output.out


def test_each_cuda_major_starts_at_its_oldest_driver():
    for cuda, floor in DRIVER_FLOORS.items():
        assert described.driver(None, str(floor)).cuda == cuda * 1000
        assert described.driver(None, str(floor - 1)).too_old_for(cuda)
