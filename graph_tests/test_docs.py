"""The manual's examples run, print what it says they print, and its links lead somewhere."""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest

import tfops
from tfops.cli import main
from tfops.ops.composite.registry import USER_OPS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", page.read_text(encoding="utf-8"))


def without_figures(report):
    """Errors, the range of random inputs, file sizes and versions differ from one run to the next."""
    report = re.sub(r"[\d.]+(?= dB|% equal| bytes)", "", report)
    return re.sub(
        r"(largest error|allowed|from|to|wrote: \S+) [\d.e+-]+|(?m:^versions: .*)|(?<=in output) with .*", r"\1", report
    )


def name_of(page):
    return page.name


def with_examples():
    for page in PAGES:
        if "python" in dict(blocks(page)):
            ships = "tfops.convert(" in "".join(text for _, text in blocks(page))
            is_slow = ships or page.name == "converting.md"
            yield pytest.param(page, marks=[pytest.mark.slow] if is_slow else [], id=page.name)


@pytest.mark.parametrize("page", list(with_examples()))
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    known_ops, names, printed = set(USER_OPS), vars(module), ""
    for number, (language, text) in enumerate(blocks(page)):
        if language == "python":
            source = tmp_path / f"example_{number}.py"  # AutoGraph reads a function's source from its file.
            source.write_text(text, encoding="utf-8")
            exec(compile(text, source, "exec"), names)
            printed = capsys.readouterr().out
        elif language == "text" and printed:
            shown = without_figures(text).split("...\n")  # A page may leave out some lines.
            assert re.fullmatch("(?:.*\n)*".join(map(re.escape, shown)), without_figures(printed)), printed
        elif language == "sh":
            for command in re.findall(r"(?m)^tfops (.*)", text):
                assert main(shlex.split(command)) == 0, command
    for name, test in names.items():
        if name.startswith("test_"):
            test(runtime="function", seed=0)
    for name in USER_OPS.keys() - known_ops:
        del USER_OPS[name]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_op_is_listed():
    def text(*pages):
        return "".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in pages)

    assert set(tfops.ops.__all__) <= set(re.findall(r"`(\w+)`", text("ops.md", "spatial.md")))


def test_the_porting_page_sends_the_function_unfold_to_im2col():
    assert "| `F.unfold(x, 3, 1, 1)` | `tfops.im2col(x, 3, 1, 1)` |" in (ROOT / "docs/porting.md").read_text("utf-8")
