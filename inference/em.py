"""Maximum likelihood by expectation-maximisation."""

from dataclasses import replace

import torch
from torch import Tensor

from mixzoo.inference.ascent import ascend
from mixzoo.inference.job import Job
from mixzoo.inference.objectives import Likelihood
from mixzoo.inference.result import Outcome
from mixzoo.inference.search import search

_POLISHING_STEPS = 1000


@torch.inference_mode()  # a fifth faster on small data
def fit_em(job: Job, n_components: int) -> Outcome:
    """Search among the starts, then take the winner to the top on all rows in double precision."""
    label = f"EM K={n_components}"
    fixed = job.settings.n_steps is not None
    data = job.data if fixed else job.search_data
    coarse = job.rule(final=False)
    winner = search(job, n_components, lambda dtype: Likelihood(data, dtype), coarse, label)

    rule = job.rule(final=True)
    # Steps on a sample are no part of the history of the whole data.
    earlier = winner.trail if data is job.data else {}
    finished = bool(earlier) and winner.converged
    if earlier:
        steps = rule.max_steps - len(earlier["value"]) + 1
        if finished:  # one step mends single precision; more seek the last digits
            steps = min(steps, 1 if rule.tolerance == coarse.tolerance else _POLISHING_STEPS)
        rule = replace(rule, max_steps=steps)
    with job.bar(label) as bar:
        final = ascend(
            Likelihood(job.data),
            winner.point,
            rule,
            slot=job.checkpoint.slot(),
            tick=lambda _: bar.update(),
        )
    trail = _joined(earlier, final.trail)
    return Outcome(
        theta=final.points[0],
        log_likelihood=float(final.values[0]),
        converged=finished or bool(final.converged[0]),
        n_starts=winner.n_starts,
        n_best=winner.n_best,
        path=trail["point"],
        records={"log_likelihood": trail["value"], "q": trail["q"]},
    )


def _joined(earlier: dict[str, Tensor], later: dict[str, Tensor]) -> dict[str, Tensor]:
    """The later trail begins where the earlier one ends."""
    return {key: torch.cat([earlier[key][:-1], later[key]]) for key in later} if earlier else later
