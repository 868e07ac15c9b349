"""Effective draws per second on gss82: mixzoo's sampler against stock Pyro NUTS.

python benchmarks/sampling.py [--draws 500]

Both have flat priors, and both times include the warm-up. ArviZ measures both, by the least bulk
ESS of any parameter.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import arviz
import numpy as np
import pyro
import pyro.distributions as dist
import torch
import workloads
from pyro.infer import MCMC, NUTS

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from mixzoo import Mixture


def least_ess(draws):
    """Of arrays [chains, draws, ...]."""
    flat = np.concatenate([own.reshape(*own.shape[:2], -1) for own in draws], axis=-1)
    return min(float(arviz.ess(flat[..., place])) for place in range(flat.shape[-1]))


def gibbs(x, k, seed):
    flat = {"categorical": {"concentration": 1}}
    model = Mixture("categorical", k, method="mcmc", prior=flat, random_state=seed, progress=False)
    began = time.perf_counter()
    model.fit(x)
    seconds = time.perf_counter() - began
    posterior = model.to_arviz(log_likelihood=False).posterior
    return seconds, least_ess([posterior[name].to_numpy() for name in posterior.data_vars])


def nuts(x, k, n_draws):
    """One chain of the model as a Pyro user would write it, with the assignments enumerated."""
    answers = torch.from_numpy(x)

    def model():
        weights = pyro.sample("weights", dist.Dirichlet(torch.ones(k)))
        with pyro.plate("components", k):
            chances = [
                pyro.sample(f"p{d}", dist.Dirichlet(torch.ones(int(item.max()) + 1)))
                for d, item in enumerate(answers.T)
            ]
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", dist.Categorical(weights), infer={"enumerate": "parallel"})
            for d, own in enumerate(chances):
                pyro.sample(f"x{d}", dist.Categorical(own[z]), obs=answers[:, d])

    pyro.set_rng_seed(0)
    chain = MCMC(NUTS(model, max_plate_nesting=1), n_draws, n_draws // 2, disable_progbar=True)
    began = time.perf_counter()
    chain.run()
    seconds, draws = time.perf_counter() - began, chain.get_samples()
    # Its labels are put in order too, or a switch would count against it.
    anchor = draws["p0"][..., 0] + draws["p1"][..., 0] * 2 + draws["p2"][..., 0]
    order, each = anchor.argsort(1), torch.arange(n_draws)[:, None]
    as_drawn = least_ess([own[None].numpy() for own in draws.values()])
    ordered = least_ess([own[each, order][None].numpy() for own in draws.values()])
    return seconds, max(as_drawn, ordered)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    n_draws, x = parser.parse_args().draws, workloads.survey("gss82")
    warnings.simplefilter("ignore")
    print("| K | mixzoo: seconds | ESS | per second | NUTS: seconds | ESS | per second | Ratio |")
    print("| --- " * 8 + "|")
    for k in (2, 3):
        ours = sorted((gibbs(x, k, seed) for seed in range(3)), key=lambda run: run[1] / run[0])[1]
        runs = ours, nuts(x, k, n_draws)
        rates = [ess / seconds for seconds, ess in runs]
        cells = [f"{s:.1f} | {ess:,.0f} | {ess / s:,.1f}" for s, ess in runs]
        print(f"| {k} | {' | '.join(cells)} | {rates[0] / rates[1]:,.0f}x |", flush=True)


if __name__ == "__main__":
    main()
