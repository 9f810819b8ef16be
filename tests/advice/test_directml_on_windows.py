"""A Windows machine with another maker's GPU is led to DirectML. CI runs this under Wine."""

import contextlib

import pytest
from machine import CONV, codes
from on_gpu import UNDER_WINE

pytestmark = pytest.mark.windows
AMD, INTEL, NVIDIA, VIRTUAL = "1002", "8086", "10DE", "1234"
DISPLAY = "{4d36e968-e325-11ce-bfc1-08002be10318}"
NETWORK = "{4d36e972-e325-11ce-bfc1-08002be10318}"


def test_the_gpu_wheel_is_to_make_way(machine):
    machine.onnxruntime().cards(INTEL, AMD)
    (finding,) = machine.doctor()["findings"]
    assert finding["code"] == "other-gpu" and "AMD's" in finding["message"]
    assert "uninstall -y onnxruntime-gpu" in finding["fix"] and "nvidia" not in finding["fix"]
    assert "install onnxruntime-directml" in finding["fix"]
    assert machine.refusal() == [finding]


def test_so_is_one_that_does_not_import(machine):
    machine.onnxruntime(11).cards(AMD).built_for_numpy_1(imports=False)
    report = machine.doctor()
    assert codes(report) == ["import-failed", "other-gpu"]
    fixes = " ".join(finding["fix"] for finding in report["findings"])
    assert "install onnxruntime-directml" in fixes and "nvidia" not in fixes


def test_so_is_the_cpu_wheel_though_auto_takes_it_in_silence(machine):
    machine.cards(INTEL)
    (finding,) = machine.refusal()
    assert finding["code"] == "other-gpu" and "Intel's" in finding["message"]
    assert machine.warnings(f"ortboot.session({CONV!r}, providers='auto')") == []


@pytest.mark.parametrize("cards", [(), (VIRTUAL,), (INTEL, NVIDIA)])
def test_not_without_such_a_card_or_beside_nvidias(machine, cards):
    assert codes(machine.onnxruntime().wheels().cards(*cards).refusal()) == ["driver-missing"]


def test_an_nvidia_card_with_no_driver_is_told_of_as_on_linux(machine):
    machine.onnxruntime().wheels().cards(NVIDIA)
    ((warned, _),) = machine.warnings(f"ortboot.session({CONV!r}, providers='auto')")
    assert warned == ["driver-missing"]


@pytest.mark.parametrize("flags", [["--static"], ["--gpu", "8.6"]])
def test_not_for_another_machine(machine, flags):
    assert machine.onnxruntime().wheels().cards(AMD).doctor(*flags)["ok"]


def test_not_in_place_of_another_makers_build(machine):
    machine.onnxruntime().cards(INTEL)
    for path in [*machine.capi.glob("*providers_*"), *machine.site.glob("*gpu*.dist-info/*")]:
        path.unlink()
    next(machine.site.glob("*gpu*.dist-info")).rmdir()
    machine.package("onnxruntime_openvino", "1.26.0", machine.capi.glob("*.*"))
    (finding,) = machine.refusal()
    assert "other hardware" in finding["message"] and "directml" not in finding["fix"]


def test_a_package_that_requires_the_gpu_wheel_is_named(machine):
    machine.onnxruntime().cards(AMD).package("swapper", "1.0", requires=["onnxruntime-gpu"])
    (finding,) = machine.refusal()
    assert "swapper 1.0 requires onnxruntime-gpu" in finding["fix"]


@contextlib.contextmanager
def plugged_in(device, setup_class):
    """Wine lists as present whatever its registry has."""
    import winreg

    parent = rf"System\CurrentControlSet\Enum\PCI\{device}"
    with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, rf"{parent}\0") as key:
        winreg.SetValueEx(key, "ClassGUID", 0, winreg.REG_SZ, setup_class)
    try:
        yield
    finally:
        winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, rf"{parent}\0")
        winreg.DeleteKey(winreg.HKEY_LOCAL_MACHINE, parent)


@pytest.mark.skipif(not UNDER_WINE, reason="it writes to the list of devices")
def test_the_devices_come_from_setupapi():
    from ortboot._system.cards import Device, pci_devices

    with plugged_in("VEN_12AB&DEV_0001", DISPLAY), plugged_in("VEN_12AC&DEV_0002", NETWORK):
        assert {Device("12AB", True), Device("12AC", False)} <= set(pci_devices())
    assert Device("12AB", True) not in set(pci_devices())
