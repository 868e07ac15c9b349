"""Chunks, streams, minibatches, workers and checkpoints all give the in-memory answer."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import mixed, planted, two_clusters

from mixzoo import Mixture
from mixzoo.cli import main
from mixzoo.inference.execution.checkpoint import Checkpoint
from mixzoo.inference.sampling.chains import Chains

ROOT = Path(__file__).resolve().parents[1]
DATA, FAMILIES = mixed(6000)


def assert_same(one, other, rtol=1e-6):
    assert one.log_likelihood_ == pytest.approx(other.log_likelihood_, rel=1e-9)
    pd.testing.assert_frame_equal(one.parameters_at(), other.parameters_at(), rtol=rtol)


@pytest.mark.parametrize("method", ["em", "svi"])
def test_chunks_equal_one_block(method, monkeypatch):
    model = Mixture(FAMILIES, method=method, n_init=1, random_state=0, n_steps=9)
    whole = Mixture(**model.get_params()).fit(DATA)
    for module in ("execution.dataset", "assignment"):
        monkeypatch.setattr(f"mixzoo.inference.{module}.chunk_rows", lambda *_: 700)
    assert_same(model.set_params(memory_mb=3).fit(DATA), whole)
    np.testing.assert_array_equal(model.predict(DATA), whole.predict(DATA))
    np.testing.assert_allclose(model.parameters_.sd, whole.parameters_.sd, rtol=1e-4)


def test_streamed_files_equal_memory_with_a_level_in_the_last(tmp_path, monkeypatch):
    data = DATA.copy()
    data.loc[5990:, "c0"] = 7
    for n in range(3):
        data[2000 * n : 2000 * (n + 1)].to_parquet(tmp_path / f"part{n}.parquet")
    monkeypatch.setattr("mixzoo.data.readers.arrays.SHEET_CELLS", 7000)
    settings = {"method": "em", "n_init": 1, "random_state": 0, "n_steps": 6}
    streamed = Mixture(FAMILIES, memory_mb=1, **settings).fit(tmp_path)
    assert len(list(streamed.result_.patterns)) > 1
    held = Mixture(FAMILIES, **settings).fit(data)
    assert_same(streamed, held)
    np.testing.assert_allclose(
        streamed.predict_proba(tmp_path), held.predict_proba(data), atol=1e-6
    )
    np.save(tmp_path / "counts.npy", counts := planted("poisson", 5000).to_numpy())
    one, other = (Mixture("poisson", **settings).fit(x) for x in (counts, tmp_path / "counts.npy"))
    assert_same(one, other)


@pytest.mark.parametrize("method", ["em", "svi"])
def test_starts_searched_on_a_sample_end_at_the_optimum_of_all_rows(method, monkeypatch):
    model = Mixture(FAMILIES, method=method, n_init=3, random_state=0)
    expected = model.fit(DATA).log_likelihood_
    monkeypatch.setattr("mixzoo.inference.thresholds.SEARCH_ROWS", 500)
    assert model.fit(DATA).log_likelihood_ == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("family", ["categorical", "poisson", "negative_binomial", "gaussian"])
def test_minibatches_reach_the_full_batch_elbo_on_sorted_rows(family):
    data = planted(family, 20_000)
    full = Mixture(family, n_init=1, random_state=0).fit(data)
    ordered = data.iloc[full.predict(data).argsort()]
    mini = Mixture(family, n_init=1, random_state=0, batch_size=2000).fit(ordered)
    assert mini.converged_
    assert mini.elbo_ == pytest.approx(full.elbo_, rel=1e-4)
    expected = full.parameters_
    assert (abs(mini.parameters_at().estimate - expected.estimate) < 0.2 * expected.sd).all()
    assert mini.posterior_["weights.concentration"].sum() == pytest.approx(20_002)


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA[:1500].to_csv("data.csv", index=False)
    settings = {"data": {"path": "data.csv"}, "model": {"family": FAMILIES}}
    settings |= {
        "inference": {"n_init": 2, "device": "cpu"},
        "output": {"report": False, "intervals": False},
    }
    Path("run.yaml").write_text(json.dumps(settings))
    return ["--config", "run.yaml"]


def torchrun(script, *arguments):
    """A script's workers are forked, so that PyTorch is imported once and not three times."""
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    forked = ["--start-method=fork", "--run-path"] * (script != "-m")
    command = [sys.executable, *launcher, *loopback, *forked, script, *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run(command, capture_output=True, text=True, timeout=200, env=environment)


def estimates(folder):
    return pd.read_csv(f"{folder}/parameters.csv")


def test_two_workers_equal_one(arguments):
    extra = [f"--set=inference.{own}" for own in ("batch_size=701", "n_steps=30", "methods=svi")]
    done = torchrun("-m", "mixzoo", "train", *arguments, *extra)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Results are in") == 1
    assert [path.name for path in Path("runs").iterdir()] == ["run"]
    shares = json.loads(Path("runs/run/summary.json").read_text())["rows_per_worker"]
    assert shares == pytest.approx([750, 750], abs=10) and sum(shares) == 1500
    assert main(["train", *arguments, *extra, "--out", "alone"]) == 0
    pd.testing.assert_frame_equal(estimates("runs/run"), estimates("alone"), rtol=1e-6)


def test_each_worker_reads_and_assigns_only_its_share(arguments):
    data = DATA[:1500].assign(side=["left", "right", "right"] * 500)
    data.loc[1490:, "c0"] = 7  # a level that only the last file has
    Path("parts").mkdir()
    data[:1000].to_parquet("parts/a.parquet", row_group_size=250)
    data[1000:1300].to_csv("parts/b.csv", index=False)
    data[1300:].to_csv("parts/c.csv", index=False)
    Path("watched.py").write_text(
        f"import os, sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "from mixzoo.cli import main\n"
        "from mixzoo.data.sheet import Sheet\n"
        "seen, made = set(), Sheet.__post_init__\n"
        "def watched(s): made(s); seen.update(f'{s.source}:{n}' for n in s.frame.index[:1])\n"
        "Sheet.__post_init__ = watched\n"
        "assert not main(['train', *sys.argv[1:]])\n"
        "open(os.environ['RANK'], 'w').write(' '.join(sorted(seen)))\n"
    )
    extra = ["--data=parts", "--set=data.label=side"]
    done = torchrun("watched.py", *arguments, *extra)
    assert done.returncode == 0, done.stderr
    assert Path("0").read_text() == "a.parquet:1 b.csv:2"
    assert Path("1").read_text() == "a.parquet:501 c.csv:2"
    assert main(["train", *arguments, *extra, "--out", "alone"]) == 0
    for name in ("parameters", "assignments"):
        shared, alone = (pd.read_csv(f"{folder}/{name}.csv") for folder in ("runs/run", "alone"))
        pd.testing.assert_frame_equal(shared, alone, rtol=1e-6, atol=1e-8)
    shared, alone = (json.loads(Path(f, "summary.json").read_text()) for f in ("runs/run", "alone"))
    assert all(shared[key] == alone[key] for key in ("plan", "comparison", "data_sha256"))
    assert shared["fits"][0]["accuracy"] == alone["fits"][0]["accuracy"]


def test_two_workers_find_k_and_sample_the_same_posterior(arguments):
    two_clusters()[0].to_csv("data.csv", index=False)
    extra = [
        "-k",
        "auto",
        "--set=inference.methods=mcmc",
        "--set=inference.n_steps=50",
        "--set=inference.n_init=1",
    ]
    done = torchrun(ROOT / "train.py", *arguments, *extra)
    assert done.returncode == 0, done.stderr
    assert main(["train", *arguments, *extra, "--out", "alone"]) == 0
    shared, alone = estimates("runs/run"), estimates("alone")
    assert (abs(shared.estimate - alone.estimate) < 0.5 * alone.sd).all()
    np.testing.assert_allclose(shared.sd, alone.sd, rtol=0.3)


def test_workers_whose_sums_round_differently_keep_in_step(arguments):
    """As on GPUs. The first worker's numbers steer both, so they end on the very same ones."""
    Path("rounding.py").write_text(
        f"import os, sys; sys.path[:0] = {[str(ROOT), str(ROOT / 'tests')]}\n"
        "import torch\n"
        "from planted import planted\n"
        "from mixzoo import Mixture\n"
        "from mixzoo.inference.execution.workers import join_workers\n"
        "exact, noise = torch.Tensor.index_add, 1 + 1e-9 * int(os.environ['RANK'])\n"
        "torch.Tensor.index_add = lambda *given: exact(*given) * noise\n"
        "model = Mixture('negative_binomial', n_init=2, random_state=0, device='cpu')\n"
        "source = model.training_source(planted('negative_binomial'))\n"
        "with join_workers('cpu') as workers:\n"
        "    fitter = model.fitter(source, [3], model.fit_settings())\n"
        "    fitter.data.workers = workers\n"
        "    for method in ('em', 'svi'):\n"
        "        mine, other = workers.gather(fitter.fit(method, 3).parameters)\n"
        "        torch.testing.assert_close(mine, other, rtol=1e-13, atol=0)\n"
        "    from chains import KEYS, panel\n"
        "    from mixzoo import HiddenMarkov\n"
        "    model = HiddenMarkov(n_init=2, random_state=0, device='cpu', **KEYS).fit(panel())\n"
        "    fitter = model.fitter(model.training_source(panel()), [2], model.fit_settings())\n"
        "    fitter.data.workers = workers\n"
        "    torch.testing.assert_close(fitter.fit('svi', 2).posterior, model.posterior_)\n"
    )
    done = torchrun("rounding.py")
    assert done.returncode == 0, done.stderr


def test_when_a_worker_fails_all_stop(arguments):
    Path("failing.py").write_text(
        f"import os, sys; sys.path.insert(0, {str(ROOT)!r})\n"
        "from mixzoo.cli import main\n"
        "from mixzoo.inference.algorithms.cavi import CAVI\n"
        "def fail(*_): raise OSError('the disk is gone')\n"
        "if os.environ['RANK'] == '1': CAVI.step = fail\n"
        "sys.exit(main(['train', *sys.argv[1:]]))\n"
    )
    done = torchrun("failing.py", *arguments)
    assert done.returncode != 0
    assert "error (worker 1): the disk is gone" in done.stderr
    assert not Path("runs/run").exists()


def break_at(monkeypatch, count, signal=KeyboardInterrupt):
    """Stop a run as it is about to keep a state for the ``count``-th time."""
    keep, calls = Checkpoint.keep, iter(range(count, -1, -1))

    def counted(*arguments):
        if arguments[0].path and next(calls, None) == 0:
            raise signal
        keep(*arguments)

    monkeypatch.setattr(Checkpoint, "keep", counted)


@pytest.mark.parametrize(
    ("setting", "breaks"),
    [
        ("n_init=2", [4, 12, 12]),
        ("batch_size=500 --set inference.n_steps=60 --set inference.n_init=1", [3, 2]),
        ("optimizer=adam --set inference.n_steps=110 --set inference.n_init=1", [1]),
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one(arguments, monkeypatch, setting, breaks):
    command = ["train", *arguments, "--set", *f"inference.{setting}".split()]
    assert main([*command, "--out", "unbroken"]) == 0
    command += ["--set", "inference.checkpoint_seconds=0", "--resume"]
    for count in breaks:
        with monkeypatch.context() as patch:
            break_at(patch, count)
            assert main(command) == 130
    assert main(command) == 0
    assert [path.name for path in Path("runs").iterdir()] == ["run"]
    pd.testing.assert_frame_equal(estimates("runs/run"), estimates("unbroken"), rtol=1e-12)


def test_resumed_chains_end_as_unbroken_ones(arguments, monkeypatch):
    command = ["train", *arguments, "--set=inference.methods=mcmc", "--set=inference.n_steps=70"]
    assert main([*command, "--out", "unbroken"]) == 0
    command += ["--set=inference.checkpoint_seconds=0", "--resume"]
    keep, kept_steps = Checkpoint.keep, []

    def stop_once(checkpoint, index, state):
        kept_steps.extend([state.n_steps] if isinstance(state, Chains) else [])
        if len(kept_steps) == 2:
            raise KeyboardInterrupt
        keep(checkpoint, index, state)

    monkeypatch.setattr(Checkpoint, "keep", stop_once)
    assert main(command) == 130
    kept_steps.append("resumed")
    assert main(command) == 0
    assert kept_steps == [50, 63, "resumed", 63, 70]
    pd.testing.assert_frame_equal(estimates("runs/run"), estimates("unbroken"), rtol=1e-12)


def test_resuming_after_a_kill_and_refusing_changes(arguments, monkeypatch, refusal):
    command = ["train", *arguments, "--out", "out", "--set", "inference.checkpoint_seconds=0"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        break_at(patch, 14, SystemExit)
        main(command)
    assert "add --resume" in refusal(*command)
    assert "inference.seed changed" in refusal(*command, "--resume", "--set", "inference.seed=5")
    DATA[:1499].to_csv("fewer.csv", index=False)
    assert "the data changed" in refusal(*command, "--resume", "--data", "fewer.csv")
    assert main([*command, "--resume"]) == main(["train", *arguments, "--out", "unbroken"]) == 0
    pd.testing.assert_frame_equal(estimates("out"), estimates("unbroken"), rtol=1e-12)
    assert "nothing to resume" in refusal(*command, "--resume")
    Path("runs/run").mkdir(parents=True)
    Checkpoint(Path("runs/run-2.checkpoint"), {}, states=[{}]).write()
    assert main(["train", *arguments, "--overwrite"]) == 0
    assert not list(Path("runs/run").iterdir()) and Path("runs/run-2/summary.json").exists()
    Path("other.checkpoint").write_text("junk")
    assert "damaged" in refusal("train", *arguments, "--out", "other", "--resume")
