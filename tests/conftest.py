import gc
import json
import os
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
import torch

from mixzoo.cli import main

matplotlib.use("Agg")
# The tests run in two processes, and their small fits gain nothing from more threads.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage would go through all of PyTorch's objects
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    if "cuda" in item.keywords and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data is not in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def survey(shared):
    items = {"cheating": 4, "bfi": 25}
    return lambda name: pd.read_csv(shared / "surveys" / f"{name}.csv").iloc[:, : items.get(name)]


@pytest.fixture
def brisk_adam(monkeypatch):
    """These small problems need fewer steps at each learning rate than the default allows for."""
    monkeypatch.setattr("mixzoo.inference.algorithms.optimizers.Adam.window", 35)


@pytest.fixture
def file(tmp_path):
    """Write text, lines or bytes to a file, and return its path."""

    def write(content, name="survey.csv"):
        content = "\n".join(content) if isinstance(content, list) else content
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Run the command in an empty folder, and return its summary."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, out="out", report=False):
        flags = ["--out", out, "--set", f"output.report={report}"]
        assert main(["train", *map(str, arguments), *flags]) == 0
        return json.loads(Path(out, "summary.json").read_text(encoding="utf-8"))

    return run


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    """Run a command that must fail, and return its one line."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        assert main([*map(str, arguments)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run
