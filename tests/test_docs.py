"""Every command in the README and the recipes runs, and prints the documented output."""

import re
import shlex

import pytest
from helpers import ROOT, SAMPLES, run_command

PAGE_NAMES = (
    "README.md",
    "docs/recipes.md",
    "docs/campaign-finance.md",
    "docs/medicare.md",
    "docs/brfss.md",
    "docs/output.md",
    "docs/memory.md",
)
PAGES = {name: (ROOT / name).read_text("utf-8") for name in PAGE_NAMES}


def list_code_blocks(language):
    """Return each `language` code block with the text block that directly follows it, if any."""
    pattern = rf"^```{language}\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return [
        pytest.param(*groups, id=f"{name}-{number}")
        for name, page in PAGES.items()
        for number, groups in enumerate(re.findall(pattern, page, re.M | re.S), 1)
    ]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that contains data_samples/, as a clone does."""
    (tmp_path / SAMPLES.name).symlink_to(SAMPLES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")


@pytest.mark.parametrize(("code", "documented_output"), list_code_blocks("sh"))
def test_shell_examples_print_documented_output(code, documented_output):
    for line in filter(str.strip, code.replace("\\\n", " ").splitlines()):
        program, *arguments = shlex.split(line, comments=True)
        assert program == "foldstat"
        format_options = (
            ["--format", "table"] if documented_output and "-o" not in arguments else []
        )
        outcome = run_command("", *arguments, *format_options)
        assert outcome.status == 0, outcome.err
        assert outcome.out or {"-o", "--output-dir"} & set(arguments)
    if documented_output:
        actual_output = "".join(f"{line.rstrip()}\n" for line in outcome.out.splitlines())
        pattern = r"(?:.*\n)+".join(map(re.escape, re.split(r"(?m)^\.\.\.\n", documented_output)))
        assert re.fullmatch(pattern, actual_output), actual_output


@pytest.mark.parametrize(("code", "documented_output"), list_code_blocks("python"))
def test_python_examples_return_rows(code, documented_output):
    namespace = {}
    exec(code, namespace)
    assert len(namespace["result"].table)


def test_every_recipe_shows_its_output():
    page = PAGES["docs/recipes.md"]
    assert page.count("\n### ") == page.count("```sh\n") == page.count("```\n\n```text\n") > 0
