"""No command replaces a file that it didn't write, and no stop leaves half a result."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from reading import ITEMS

from mixzoo import InputError, load
from mixzoo.cli import main
from mixzoo.data.scratch import Scratch, StagedFolder, remove_leftovers

ROOT = Path(__file__).resolve().parents[1]
QUICK = [
    "--set",
    "inference.n_init=2",
    "--set",
    "inference.methods=em",
    "--set",
    "output.report=false",
]
TRAIN = ["train", "--data", "data.csv", "--out", "out", *QUICK]


def everything(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def finished(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ITEMS.to_csv("data.csv", index=False)
    assert main(TRAIN) == 0


@pytest.fixture
def harmless(finished, refusal):
    """Run a command that must be refused even with --overwrite, and change nothing."""

    def run(*arguments):
        before = everything()
        message = refusal(*arguments, "--overwrite")
        assert everything() == before
        return message

    return run


def test_an_input_is_never_replaced(harmless):
    assert "is the input" in harmless(*TRAIN, "--data", "out/assignments.csv")
    assert "is the input" in harmless(
        "train", "--config", "out/config.yaml", "-k", "1", "--out", "out"
    )
    os.link("data.csv", "link.csv")
    assert "is the input" in harmless("predict", "out", "data.csv", "--out", "link.csv")
    assert "is the input" in harmless("inspect", "data.csv", "--out", "data.csv")
    assert main(["train", "--config", "out/config.yaml", "--out", "out", "--overwrite"]) == 0


@pytest.mark.parametrize(
    "name",
    [
        "mine/config.yaml",
        "mine/summary.json",
        "out/config.yaml",
        "out/residuals.csv",
        "out/svi.mixzoo",
    ],
)
def test_a_users_file_is_never_replaced(harmless, file, name):
    file("my own", name)
    assert f"{Path(name)} is in the way" in harmless(*TRAIN, "--out", Path(name).parent)


def test_an_unrelated_checkpoint_is_kept(harmless, file):
    file("my own", "out.checkpoint")
    assert "not a checkpoint of mixzoo" in harmless(*TRAIN)
    file("my own", "runs/data.checkpoint")
    assert main(["train", "--data", "data.csv", *QUICK, "--overwrite"]) == 0
    assert Path("runs/data.checkpoint").read_text() == "my own"


def test_predict_and_inspect_replace_only_their_own(harmless, file):
    for out in ("out/em.mixzoo", "out/assignments.csv", file("a,cluster\n1,2", "mine.csv")):
        assert "is not a table as predict writes it" in harmless(
            "predict", "out", "data.csv", "--out", out
        )
    assert "is not a plan" in harmless("inspect", "data.csv", "--out", "out/config.yaml")
    for _ in range(2):
        assert main(["predict", "out", "data.csv", "--overwrite"]) == 0
        assert main(["inspect", "data.csv", "--out", "plan.yaml", "--overwrite"]) == 0
    file(Path("plan.yaml").read_text().replace("- q1", "# - q1"), "plan.yaml")
    assert "is not a plan as inspect wrote it" in harmless(
        "inspect", "data.csv", "--out", "plan.yaml"
    )


def test_edited_scores_are_kept(harmless):
    assert main(["predict", "out", "data.csv"]) == 0
    scores = pd.read_csv("data_scored.csv")
    for edited in (scores.assign(note="x")[["note", *scores]], scores.assign(cluster=0)):
        edited.to_csv("data_scored.csv", index=False, lineterminator="\n")
        assert "is not a table as predict" in harmless("predict", "out", "data.csv")
    assert "writes CSV" in harmless("predict", "out", "data.csv", "--out", "scores.xlsx")


def test_scores_may_stand_in_the_folder_that_was_scored(finished, file):
    file(ITEMS.to_csv(index=False), "new/a.csv")
    for _ in range(2):
        assert main(["predict", "out", "new", "--out", "new/scores.csv", "--overwrite"]) == 0
    assert len(pd.read_csv("new/scores.csv")) == 80


def test_a_result_edited_after_a_run_without_checksums_is_kept(harmless):
    summary = json.loads(Path("out/summary.json").read_text())
    del summary["sha256"]
    Path("out/summary.json").write_text(json.dumps(summary))
    os.utime("out/assignments.csv", (0, Path("out/summary.json").stat().st_mtime + 60))
    assert "assignments.csv is in the way" in harmless(*TRAIN)


def test_saving_replaces_only_a_model(finished):
    model = load("out")
    with pytest.raises(InputError, match="not a saved model"):
        model.save("data.csv")
    model.save("out/em.mixzoo")
    assert load("out").log_likelihood_ == model.log_likelihood_


@pytest.mark.parametrize("name", ["assignments.csv", "selection.csv", "summary.json"])
def test_a_locked_file_leaves_the_folder_as_it_was(harmless, monkeypatch, name):
    replace, locked = os.replace, Path("out", name).resolve()

    def as_on_windows(source, target):
        if locked in (Path(source), Path(target)):
            raise PermissionError(13, "The file is being used by another process")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    assert f"{name} can't be replaced, so nothing was changed" in harmless(*TRAIN, "-k", "3")


def test_results_go_beside_a_file_that_appears_during_the_fit(finished, monkeypatch, capsys):
    from mixzoo.commands import training

    sweep = training.sweep

    def meanwhile(*arguments):
        Path("out/parameters.csv").write_text("my own")
        return sweep(*arguments)

    monkeypatch.setattr(training, "sweep", meanwhile)
    assert main([*TRAIN, "--overwrite", "-k", "3"]) == 0
    assert Path("out/parameters.csv").read_text() == "my own"
    assert (len(load("out").weights_), len(load("out-2").weights_)) == (2, 3)
    assert capsys.readouterr().out.endswith("out-2\n")


KILLED = """
import os, sys
from pathlib import Path
from mixzoo.data.scratch import StagedFolder
folder, replace, moves = Path(sys.argv[1]), os.replace, iter(range(int(sys.argv[2]), -1, -1))
os.replace = lambda *paths: replace(*paths) if next(moves) else os._exit(9)
staged = StagedFolder(folder)
for name in ("assignments.csv", "residuals.csv", "new.csv", "summary.json"):
    (staged.draft / name).write_text("new")
staged.commit({"assignments.csv", "summary.json"}, last="summary.json")
"""


@pytest.mark.parametrize("n_moves", [0, 2, 5])
def test_a_kill_amid_the_exchange_is_undone(finished, refusal, tmp_path, n_moves):
    Path("out/residuals.csv").unlink()
    before = everything()
    killed = subprocess.run(
        [sys.executable, "-c", KILLED, tmp_path / "out", str(n_moves)], cwd=ROOT
    )
    assert killed.returncode == 9 and everything() != before
    assert "add --overwrite" in refusal(*TRAIN)
    assert everything() == before


def test_only_the_scratch_of_a_dead_process_is_removed(tmp_path):
    program = (
        "import os, sys; from mixzoo.data.scratch import Scratch\n"
        "kept = Scratch(sys.argv[1]); os._exit(0)"
    )
    with StagedFolder(tmp_path / "out") as living:
        subprocess.run([sys.executable, "-c", program, tmp_path], cwd=ROOT, check=True)
        assert len(list(tmp_path.iterdir())) == 2
        Scratch(tmp_path).remove()
        remove_leftovers(tmp_path)
        assert list(tmp_path.iterdir()) == [living.draft.parent]
    assert not list(tmp_path.iterdir())
