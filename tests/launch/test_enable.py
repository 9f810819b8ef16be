"""`ortboot enable`: one file gives every Python of an environment the preload."""

import shutil
import sys
import venv
from pathlib import Path

import numpy
import pytest
from machine import PROJECT, SUPPORT, write

pytestmark = pytest.mark.linux  # The tests with real wheels have one under Wine.
LINKS = ("-I", "-c", "import onnxruntime, inside; inside.answer(inside.links())")
# As release 0.2.0 writes it. It must work with every later one.
FORMAT_1 = (
    'import sys; "ortboot._hook" in sys.modules or '
    'exec("try: from ortboot import _hook; _hook.stand_by()\\nexcept Exception: pass")\n'
)


@pytest.fixture
def installed(machine):
    venv.create(machine.folder / "env", symlinks=True)
    machine.python = str(machine.folder / "env/bin/python")
    (machine.site,) = machine.folder.glob("env/lib/*/site-packages")
    machine.capi, machine.path = machine.site / "onnxruntime/capi", []
    shutil.copytree(PROJECT / "ortboot", machine.site / "ortboot")
    write(machine.site / "others.pth", f"{SUPPORT}\n{Path(numpy.__file__).parents[1]}")
    return machine.onnxruntime().wheels().driver()


def test_on_and_off(installed):
    assert installed.answer(*LINKS) is False
    assert [installed.cli("enable").returncode for _ in range(2)] == [0, 0]
    assert installed.answer(*LINKS) is True
    assert "enable` is on" in installed.cli("doctor", "--static").stdout
    installed.env["ORTBOOT_DISABLE"] = "1"
    assert installed.answer(*LINKS) is False
    del installed.env["ORTBOOT_DISABLE"]
    assert [installed.cli("disable").returncode for _ in range(2)] == [0, 0]
    assert installed.answer(*LINKS) is False
    assert "enable` is on" not in installed.cli("doctor", "--static").stdout


def test_a_file_of_format_1(installed):
    write(installed.site / "zz-ortboot.pth", FORMAT_1)
    assert installed.answer(*LINKS) is True
    ours = "import sys; print(*sorted(name for name in sys.modules if 'ortboot' in name))"
    assert installed.start("-c", ours).stdout.split() == ["ortboot._hook", "ortboot._process"]
    shutil.rmtree(installed.site / "ortboot")
    done = installed.start("-c", "import onnxruntime")
    assert (done.returncode, done.stderr) == (0, "")


def test_it_says_so_if_it_would_have_no_effect(machine):
    venv.create(machine.folder / "env", symlinks=True)
    machine.python = str(machine.folder / "env/bin/python")
    machine.path.append(Path(numpy.__file__).parents[1])
    done = machine.cli("enable")
    assert done.returncode == 1 and "not installed in this environment" in done.stderr
    assert not list(machine.folder.rglob("*ortboot.pth"))


def test_it_refuses_an_externally_managed_python(installed):
    write(installed.folder / "stdlib/EXTERNALLY-MANAGED", "")
    program = f"""if True:
        import sys, sysconfig, ortboot._cli
        sys.base_prefix = sys.prefix
        sysconfig.get_path = lambda name: {str(installed.folder / "stdlib")!r}
        sys.exit(ortboot._cli.main(["enable"]))
    """
    done = installed.start("-c", program)
    assert done.returncode == 1 and "externally managed" in done.stderr
    assert not list(installed.site.glob("*ortboot.pth"))


def test_run_says_that_an_embedded_python_would_ignore_it(machine):
    write(machine.folder / "embedded/python311._pth", ".")
    (python := machine.folder / "embedded/python").symlink_to(sys.executable)
    done = machine.cli("run", python, "-c", "")
    assert done.returncode == 2 and "ortboot enable" in done.stderr


@pytest.mark.parametrize("before", ["", "import onnxruntime; "])
def test_another_ortboot_that_comes_first_on_the_path_wins(installed, before):
    write(installed.site / "zz-ortboot.pth", FORMAT_1)
    other = shutil.copytree(PROJECT / "ortboot", installed.cwd / "ortboot")
    code = (
        f"{before}import ortboot, inside, sys; ortboot.preload(); inside.answer([inside.links(), "
    )
    code += "[module.__file__ for name, module in sys.modules.items() if 'ortboot' in name]])"
    links, files = installed.answer("-c", code)
    assert links and all(Path(file).is_relative_to(other) for file in files)


def test_ortboot_is_uninstalled_in_a_live_process(installed):
    write(installed.site / "zz-ortboot.pth", FORMAT_1)
    code = (
        f"import shutil; shutil.rmtree({str(installed.site / 'ortboot')!r}); import onnxruntime\n"
    )
    done = installed.start("-c", code + "import ortboot")
    assert done.stderr.endswith("ModuleNotFoundError: No module named 'ortboot'\n")


def test_disable_finds_the_file_in_the_users_site_packages(machine):
    """`enable` puts it there while onnxruntime is there, which it need not be by now."""
    machine.python = sys._base_executable
    machine.env["PYTHONUSERBASE"] = str(machine.folder / "user")
    site = machine.start("-m", "site", "--user-site").stdout.strip()
    path = write(Path(site, "zz-ortboot.pth"), FORMAT_1)
    assert "is removed" in machine.cli("disable").stdout and not path.exists()
