"""Each folder imports only from those before it, and inference names no family."""

import re
from pathlib import Path

import pytest

import mixzoo
from mixzoo.data.detect.families import KINDS
from mixzoo.models import FAMILIES

ROOT = Path(__file__).resolve().parents[1]
LAYERS = ["data", "models", "guides", "inference", "analysis", "report"]


def source(folder):
    return "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / folder).rglob("*.py"))


@pytest.mark.parametrize("folder", LAYERS)
def test_imports_go_one_way(folder):
    imported = set(re.findall(r"from mixzoo\.?(\w*)", source(folder)))
    assert imported <= set(LAYERS[: LAYERS.index(folder) + 1])


@pytest.mark.parametrize("folder", ["inference", "analysis"])
def test_no_family_is_named(folder):
    names = "|".join(name.replace("_", ".?") for name in FAMILIES)
    assert re.findall(rf"(?<!pd\.)(?<!torch\.)\b(?:{names})\b", source(folder), re.IGNORECASE) == []


def test_no_private_name_of_pyro_is_used():
    # A messenger's _pyro_sample and _pyro_post_sample are how Pyro's manual says to write one.
    private = r"\b_pyro_(?!sample|post_sample)\w+|_PYRO_STACK|pyro[\w.]*\._\w+"
    assert re.findall(private, "".join(map(source, [*LAYERS, "mixzoo"]))) == []


def test_completion_offers_what_is_imported_late():
    assert {"plot_profiles", "animate"} <= set(dir(mixzoo.report))
    assert {"Mixture", "models"} <= set(dir(mixzoo))


def test_plans_know_every_family():
    assert {name: family.kind for name, family in FAMILIES.items()} == KINDS
