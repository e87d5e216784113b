import re
import runpy
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pandas as pd
import pytest

import sessionrank
from sessionrank.registry import REGISTRIES
from sessionrank.runtime import plugins

ROOT = Path(__file__).parents[1]


def read_page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.fixture
def run_page(cli, tmp_path, monkeypatch):
    """Return a function that runs a page's code blocks in `tmp_path`, and returns their globals."""
    monkeypatch.chdir(tmp_path)

    def run_command(program, *arguments):
        if program == "sessionrank":
            status, _, stderr = cli(*arguments)
            assert status == 0, stderr
        else:
            subprocess.run([program, *arguments], check=True)

    def run_blocks(name):
        namespace = {"__name__": __name__}
        for language, code in re.findall(r"```(\w+)\n(.*?)```", read_page(name), re.DOTALL):
            if language == "python":
                exec(code, namespace)
            elif language == "toml":  # the first line is a comment with the file name
                Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
            elif language == "sh":
                for line in code.replace("\\\n", " ").splitlines():
                    run_command(*shlex.split(line))
        return namespace

    return run_blocks


def test_event_log_walkthrough_runs_as_written(run_page):
    run_page("own-log.md")
    assert pd.read_csv("lists.csv")["rank"].max() == 10
    assert "new-1" in sessionrank.load("models/shop").items.ids.to_pylist()
    yesterday, today = (sessionrank.load(f"models/{day}") for day in ("yesterday", "today"))
    assert today.training_data.end_time > yesterday.training_data.end_time


def test_extending_page_runs_as_written(run_page, tmp_path, monkeypatch):
    for registry in REGISTRIES:  # the page's registrations must not reach other tests
        builtin_entries = {name: entry for name, entry in registry.entries.items() if entry.is_builtin}
        monkeypatch.setattr(registry, "entries", builtin_entries)
    monkeypatch.setattr(plugins, "_plugin_files", {})
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    namespace = run_page("extending.md")
    assert len(sessionrank.load("models/custom").recommend([], top=5)) == 5
    assert namespace["metrics"]["rbp@20"] > 0
    assert Path(namespace["TestMeanAndLast"].recipe_path).is_file()


def test_settings_page_is_current():
    expected = runpy.run_path(str(ROOT / "docs/generate_settings.py"))["render_page"]()
    assert read_page("settings.md") == expected, "Run `python docs/generate_settings.py`."


def test_architecture_page_lists_the_enforced_layers():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
    expected = [layer.split(" | ") for layer in contract["layers"] if layer != "__main__"]
    first_cells = re.findall(r"^\| (`.*?) \|", read_page("architecture.md"), re.MULTILINE)
    assert [re.findall(r"\w+", cell) for cell in first_cells] == expected


def test_links_resolve_to_a_file_and_a_heading():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name}: {path}#{anchor}"
