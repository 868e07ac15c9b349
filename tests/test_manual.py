"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
import pyro
import pytest
import yaml

from mixzoo.cli import build_parser
from mixzoo.config import Config, validated

ROOT = Path(__file__).resolve().parents[1]
PAGES = {path.name: path for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}


def blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)
    return [code for named, code in fenced if named == language]


def pages_with(language):
    return pytest.mark.parametrize("page", sorted(own for own in PAGES if blocks(own, language)))


@pages_with("python")
@pytest.mark.filterwarnings("ignore::mixzoo.FitWarning", "ignore::mixzoo.DataWarning")
def test_the_python_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    with pyro.get_param_store().scope():
        for code in blocks(page, "python"):
            exec(compile(code, page, "exec"), vars(module))
    plt.close("all")
    fitted = [own for own in vars(module).values() if hasattr(own, "converged_")]
    assert all(own.converged_ for own in fitted)


@pages_with("yaml")
def test_the_configs_are_valid(page):
    for code in blocks(page, "yaml"):
        tree = yaml.safe_load(code)
        tree["data"] = {"path": "survey.csv"} | tree.get("data", {})
        assert validated(Config, tree).model_fields_set == set(tree)


@pages_with("")
def test_the_commands_parse(page):
    for line in "".join(blocks(page, "")).splitlines():
        found = re.search(r"(?:^mixzoo (\w+)|train\.py) (--.*|[\w/]+\b.*)", line)
        if found:
            command, arguments = found[1] or "train", shlex.split(found[2], comments=True)
            assert build_parser().parse_args([command, *arguments]).command == command


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text("utf-8")
    ):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings
            ]
