"""The manual's snippets run, and its links lead somewhere."""

import re
import shlex
import subprocess
import tomllib

import pytest
from harness.forks import printed_by_program
from modules import ROOT, WITH_RECORDS, output_of, printed, start

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page, program):
    """The arguments of each line of the page's shell snippets that runs `program`."""
    lines = (shlex.split(line, comments=True) for block in snippets(page, "sh") for line in block.splitlines())
    return [words[1:] for words in lines if words[:1] == [program]]


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
@pytest.mark.program
def test_the_snippets_of_a_page_run_in_order(page, tmp_path):
    """One that starts with `# name.py` is also that file, for the page's commands, which run first."""
    for snippet in snippets(page):
        if file := re.match(r"# (\w+\.py)\n", snippet):
            (tmp_path / file[1]).write_text(snippet, encoding="utf-8")
    for arguments in commands(page, "symgrad"):
        # The tests of the proofs check the whole library. Here one identity stands for it.
        one_identity = ["price"] * (arguments[0] == "prove" and "price" not in arguments)
        assert output_of(start("-m", "symgrad", *arguments, *one_identity, cwd=tmp_path, **WITH_RECORDS))
    program = "\n".join([*snippets(page), "print('done')"])
    # The README shows a start with nothing imported, and Dask's workers would import a file.
    if page == PAGES[0] or "Client(" in program:
        assert printed(program, cwd=tmp_path, **WITH_RECORDS).endswith("done\n")
    else:
        (path := tmp_path / "the page.py").write_text(program, encoding="utf-8")
        assert printed_by_program(path, cwd=tmp_path).endswith("done\n")


def test_the_readmes_make_targets_exist():
    targets = commands(PAGES[0], "make")
    assert targets == [["run"], ["test"]]
    for target in targets:
        subprocess.run(["make", "--dry-run", *target], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_file_and_extra_that_a_page_names_exists(page):
    text = page.read_text(encoding="utf-8")
    paths = re.findall(r"(?<![\w/])(?:examples|tests|benchmarks|tools|templates|symgrad)/[\w/.]*\w", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    assert set(re.findall(r'pip install "\w*\.?\[(\w+)\]', text)) <= set(extras)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
