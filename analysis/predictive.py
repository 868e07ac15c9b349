"""A posterior predictive check: does data drawn from the fit look like the real data?"""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from mixzoo.analysis.describing.marginals import most_telling, sample_rows
from mixzoo.analysis.thresholds import REPLICATED_COLUMNS, REPLICATED_ROWS, REPLICATES
from mixzoo.data.blocks import dense
from mixzoo.data.table import AMOUNTS, Table
from mixzoo.guides.mean_field import MeanField
from mixzoo.inference.execution.runtime import isolated
from mixzoo.inference.result import Fit
from mixzoo.models.mixture import in_components
from mixzoo.models.spaces import Parameters

_REPLICATES_AT_ONCE = 10


def posterior_of(fit: Fit) -> Parameters:
    """The guide's parameters or, after EM or MCMC, those that its responsibilities imply."""
    if fit.posterior is not None:
        return fit.posterior
    sequences = fit.schema.clock and fit.training_data().sequences
    batch = fit.model.encode(sequences) if sequences else sample_rows(fit)
    statistics = batch.statistics(fit.parameters, scale=fit.n_rows / float(batch.counts.sum()))
    with isolated():
        return MeanField(fit.model, batch.feature_map).settled(statistics, fit.parameters)


def predictive_check(fit: Fit) -> pd.DataFrame:
    """Each statistic with its central 95% over the replicates, the most surprising first.

    Each replicate has its own draw of the parameters, and the data's missing cells and exposures.
    """
    fit = fit.overall
    patterns, rng = fit.training_data(), np.random.default_rng(0)
    if patterns.n_rows <= REPLICATED_ROWS:
        table = patterns.head(REPLICATED_ROWS)
        table = table[np.arange(len(table)).repeat(table.frequency.astype(int))]
    else:
        table = patterns.draw(REPLICATED_ROWS, rng)
    names = [column.name for column in most_telling(fit)[:REPLICATED_COLUMNS]]
    places = [fit.place(name) for name in names]
    blocks = [dense(table.blocks[block], [d])[:, 0] for block, d in places]
    observed = np.stack([np.where(b < 0, np.nan, b) if b.dtype.kind == "i" else b for b in blocks])
    with isolated():
        replicated = np.where(np.isnan(observed), np.nan, _replicate(fit, places, table))

    on_log_scale = np.array([fit.column(name).kind == "positive" for name in names])
    for values in (observed[None], replicated):  # or a few large ones would decide every statistic
        values[:, on_log_scale] = np.log(values[:, on_log_scale])
    own, others = _statistics(fit, names, observed[None]), _statistics(fit, names, replicated)
    records = []
    for label, (value,) in own.items():
        draws = others[label][np.isfinite(others[label])]
        if np.isfinite(value) and len(draws) > REPLICATES / 2 and np.ptp(np.append(draws, value)):
            tail = min((draws >= value).sum(), (draws <= value).sum())
            lower, centre, upper = np.quantile(draws, [0.025, 0.5, 0.975])
            p_value = min(1.0, 2 * (tail + 1) / (len(draws) + 1))
            z = (value - draws.mean()) / max(draws.std(), 1e-3 * abs(value - draws.mean()), 1e-300)
            records.append((label, value, centre, lower, upper, p_value, z))
    columns = ["statistic", "observed", "expected", "lower", "upper", "p_value", "z"]
    result = pd.DataFrame(records, columns=columns)
    return result.sort_values("z", key=lambda z: -z.abs(), ignore_index=True)


def _replicate(fit: Fit, places: list[tuple[int, int]], like: Table) -> NDArray[np.float64]:
    """[replicates, columns, rows]"""
    by_block: dict[int, list[int]] = {}
    for block, d in places:
        by_block.setdefault(block, []).append(d)
    shares, of_blocks = _parameter_draws(fit, by_block)
    z, drawn = (
        torch.multinomial(shares, len(like), replacement=True),
        dict[tuple[int, int], Tensor](),
    )
    for block, columns in by_block.items():
        family, runs = fit.model.families[block], []
        given = family.exposures(like.blocks[block], like.exposures.get(block), columns)
        for some in torch.arange(REPLICATES, device="cpu").split(_REPLICATES_AT_ONCE):
            own = {name: value[some, None] for name, value in of_blocks[block].items()}
            exposure = None if given is None else family.tensor(given)
            runs.append(
                family.draws_of_columns(in_components(family, own, z[some]), exposure, columns)
            )
        values = torch.cat(runs).double()
        drawn |= {(block, d): values[..., index] for index, d in enumerate(columns)}
    return torch.stack([drawn[place] for place in places], dim=1).numpy()


def _parameter_draws(
    fit: Fit, by_block: dict[int, list[int]]
) -> tuple[Tensor, dict[int, Parameters]]:
    """The shares and these columns' parameters [R, K, ...], from the sampler or else the guide."""
    model, families = fit.model, fit.model.families
    if fit.draws is not None:
        pooled = {name: own.flatten(end_dim=1) for name, own in fit.draws.items()}
        some = torch.randint(len(model.shares(pooled)), (REPLICATES,), device="cpu")
        draws = {name: own[some] for name, own in pooled.items()}
        return model.shares(draws), {
            b: families[b].of_columns(families[b].own(draws), own) for b, own in by_block.items()
        }
    (of_z, own), *of_cells = MeanField(model).by_part(posterior_of(fit))
    return model.membership.shares(**of_z.draws(own, REPLICATES)), {
        b: of_cells[b][0].draws_of_columns(of_cells[b][1], columns, REPLICATES)
        for b, columns in by_block.items()
    }


def _statistics(
    fit: Fit, names: list[str], values: NDArray[np.float64]
) -> dict[str, NDArray[np.float64]]:
    """Statistics [R] of values [R, D, N]: the shape of each amount, and how pairs go together."""
    present = ~np.isnan(values[0])
    counts = np.maximum(present.sum(axis=-1, keepdims=True), 1)
    centred = np.where(present, values, 0)
    centred = np.where(present, centred - centred.sum(axis=-1, keepdims=True) / counts, 0)
    products = centred @ centred.transpose(0, 2, 1)
    found = {}
    shown = [
        "log " * (fit.column(name).kind == "positive") + fit.schema.title_of(name) for name in names
    ]
    with np.errstate(all="ignore"):
        for d, name in enumerate(shown):
            kind, n = fit.column(names[d]).kind, counts[d, 0]
            if kind in AMOUNTS:
                sd = found[f"SD of {name}"] = np.sqrt(products[:, d, d] / n)
                found[f"skewness of {name}"] = (centred[:, d] ** 3).sum(axis=-1) / n / sd**3
                found[f"largest {name}"] = np.fmax.reduce(values[:, d], axis=-1)
            if kind == "count":
                found[f"share of zeros in {name}"] = (values[:, d] == 0).sum(axis=-1) / n
            for e in range(d):
                scale = np.sqrt(products[:, d, d] * products[:, e, e])
                found[f"correlation of {shown[e]} and {name}"] = products[:, d, e] / scale
    return found
