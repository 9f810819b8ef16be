"""The documents' examples run, and what they list is what there is."""

import dataclasses
import re
import textwrap
import typing

import pytest
from machine import CONV, PROJECT, put, write

import ortboot
from ortboot import _cli
from ortboot._bench import results
from ortboot._diagnosis.problems import Problem
from ortboot._report import Code

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md")), PROJECT / "CONTRIBUTING.md"]
TEXTS = {page: page.read_text("utf-8") for page in PAGES}
MANUAL = "\n".join(TEXTS.values())
EXAMPLES = [
    pytest.param(textwrap.dedent(code), id=f"{page.stem}-{index}")
    for page, text in TEXTS.items()
    for index, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", text))
]


@pytest.mark.linux
@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_without_a_gpu(machine, code):
    put(CONV, machine.cwd / "model.onnx")
    write(machine.site / "rembg.py", "import onnxruntime")
    done = machine.start("-c", code)
    if re.search(r"(?m)^sess = ort(boot)?\.(session|tune)\((?!.*(auto|allow_cpu))", code):
        assert "GpuUnavailableError: There is no NVIDIA" in done.stderr and "Fix" in done.stderr
    else:
        assert done.returncode == 0, done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_on_a_gpu(host, code):
    put(CONV, host.cwd / "model.onnx")
    provider = host.run(f"{code}\nanswer(sess.get_providers()[0] if 'sess' in dir() else None)")
    assert provider == ("CUDAExecutionProvider" if "sess =" in code else None)


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"(?m)^python3 .*pytest.*$", TEXTS[PAGES[0]])
    assert command in (PROJECT / ".ci/run").read_text().splitlines()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", TEXTS[page]):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_every_finding_code_is_listed():
    made = {problem.code for problem in Problem.__subclasses__()}
    listed = re.findall(r"(?m)^\| `([a-z-]+)` \|", TEXTS[PROJECT / "docs/troubleshooting.md"])
    assert made == set(listed) == set(typing.get_args(Code))


@pytest.mark.parametrize("command", _cli._MODULES)
def test_every_flag_is_documented(command, capsys):
    with pytest.raises(SystemExit):
        _cli.main([command, "--help"])
    flags = set(re.findall(r"--[a-z-]+", capsys.readouterr().out))
    documented = set(re.findall(r"--[a-z-]+", TEXTS[PROJECT / "docs/commands.md"]))
    assert flags - documented == {"--help"}


def test_every_public_name_field_and_variable_is_documented():
    names = set(ortboot._OWN_NAMES)
    reports = [ortboot.Report, ortboot.Finding, ortboot.Library, ortboot.Device]
    for data in [*reports, results.Result, results.Row]:
        names.update(field.name for field in dataclasses.fields(data))
    for source in PROJECT.glob("ortboot/**/*.py"):
        names.update(re.findall(r'"(ORTBOOT_\w+)"', source.read_text("utf-8")))

    in_code = " ".join(re.findall(r"`+([^`]+)`+", MANUAL))
    assert names - set(re.findall(r"\w+", in_code)) == set()


def test_no_page_installs_ortboot_by_name():
    """It is not on PyPI, so only a path or a git URL works."""
    command = r"(?m)(?:pip install|uv add) (?:-\S+ )*\"?ortboot\b.*$"
    assert re.findall(command, MANUAL) == []
