"""The manual's examples run, and its links lead somewhere."""

import importlib.util
import re
import shlex
import shutil
from pathlib import Path

import pytest

from aidge_onnx.cli import invoke

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_examples_run(page, tmp_path, monkeypatch, scratch_registry):
    """The Python of a page runs as one program. Commands run if they name one of the example models."""
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code in blocks(page, "python"):
        if "import aidge_core" in code and not importlib.util.find_spec("aidge_core"):
            continue  # CI has a job with the extra [aidge]
        exec(compile(code, page.name, "exec"), namespace)
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if re.match(r"aidge-onnx \w+ models/\w+\.onnx", line) and not re.search(
            "--plugin|--inputs|aidge-onnx bench", line
        ):
            assert invoke(shlex.split(line, comments=True)[1:]) == 0, line


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "benchmarks" / "corpus" / "README.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_architecture_names_files_that_exist():
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    names = re.findall(r"`([\w/]+(?:\.py|/))`", text)
    paths = [path for folder in ("aidge_onnx", "tests") for path in (ROOT / folder).rglob("*")]
    assert len(names) > 20
    assert [name for name in names if not any(path.match(name) for path in paths)] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text(encoding="utf-8")] == []
