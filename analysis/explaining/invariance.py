"""Do the clusters mean the same in every group? Shared item parameters against separate ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mixzoo.analysis import thresholds
from mixzoo.analysis.likelihood_ratio import ratio_test
from mixzoo.analysis.uncertainty.design_effect import design_criteria, design_effect
from mixzoo.data.blocks import is_missing
from mixzoo.data.covariates import Covariates
from mixzoo.data.errors import InputError, listing
from mixzoo.data.patterns import Patterns
from mixzoo.data.table import COVARIATES, Table
from mixzoo.inference import fitting
from mixzoo.inference.assignment import Scorer
from mixzoo.inference.execution.dataset import Dataset
from mixzoo.inference.execution.monitor import Monitor
from mixzoo.inference.result import Fit
from mixzoo.inference.settings import Settings
from mixzoo.models.families.base import Family
from mixzoo.models.membership.basis import Basis
from mixzoo.models.membership.logit import DEFAULT_SPREAD, Logit
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.spaces import Parameters, stacked

_UNDER_A_DESIGN = "The test is withheld: it doesn't allow for a sampling design."


@dataclass(frozen=True)
class Invariance:
    table: pd.DataFrame  # a row for shared item parameters, and one for separate ones
    items: pd.DataFrame  # those that differ most come first
    withheld: str | None

    @classmethod
    def of(cls, fit: Fit) -> "Invariance":
        withheld = None if fit.design_df is None else _UNDER_A_DESIGN
        return cls(fit.tables["invariance"], fit.tables["item_differences"], withheld)

    def __repr__(self) -> str:
        return f"{self.table}\n{self.withheld or ''}\n{self.items.head(10)}"


def with_invariance(fit: Fit, settings: Settings) -> Fit:
    """Both models are fitted by EM, and without any other covariates."""
    covariates = fit.schema.covariates
    if "invariance" in fit.tables or covariates is None or covariates.group is None:
        return fit
    changed = {"init": None, "n_steps": None, "n_init": thresholds.GROUP_STARTS}
    settings = settings.model_copy(update=changed)
    shared = _shared_fit(fit, covariates, settings)
    plain = Scorer(shared.overall)
    separate, gains, asked = 0.0, [], []
    for patterns, weights in _groups(shared, settings.memory):
        data = Dataset(plain.model.feature_map(patterns), patterns, max_components=len(weights))
        start = plain.model.with_shares(plain.parameters, weights.to(plain.device))
        own = fitting.fit("em", plain.model, fit.schema, data, settings, Monitor(), [start])
        separate += own.log_likelihood
        gains.append(_gains(data, start))
        asked.append(_are_asked(fit.model.families, patterns))

    names, widths = list[str](), list[int]()
    for family in fit.model.families:
        own_names = [f"the {family.name} columns"] if family.is_joint else family.columns
        names += own_names
        widths += [family.n_parameters(fit.n_components) // len(own_names)] * len(own_names)
    df = np.array(widths) * np.maximum(np.sum(asked, axis=0) - 1, 0)
    statistic = 2 * torch.stack(gains).nan_to_num().sum(0).clamp(min=0).cpu().numpy()
    items = pd.DataFrame({"item": names, "statistic": statistic, "df": df})
    items = items.iloc[np.argsort(-statistic / df.clip(min=1), kind="stable")]
    table = ratio_test("item_parameters", ("shared", "separate"), shared, separate, int(df.sum()))
    if fit.design_df is not None:
        effect, pairs = design_effect(fit), table[["log_likelihood", "n_parameters"]].to_numpy()
        by_design = [design_criteria(own, int(p), fit.n_rows, effect)["dbic"] for own, p in pairs]
        table = table.assign(p_value=math.nan, dbic=by_design)
    tables = {"invariance": table, "item_differences": items.reset_index(drop=True)}
    return replace(fit, tables={**fit.tables, **tables})


def _shared_fit(fit: Fit, covariates: Covariates, settings: Settings) -> Fit:
    """The maximum likelihood with the group as the only covariate."""
    group = str(covariates.group)
    if fit.method == "em" and fit.converged and covariates.terms == ((group,),):
        return fit
    place, scorer = covariates.place(group), Scorer(fit.overall)
    tables = (
        t.with_inputs({COVARIATES: t.inputs[COVARIATES][:, [place]]}) for t in fit.training_data()
    )
    patterns = Patterns(tables, settings.memory)
    only = Covariates((covariates.columns[place],), ((group,),), group)
    logit = Logit(fit.n_components, DEFAULT_SPREAD, scorer.device, Basis.of(only, patterns))
    model = MixtureModel(scorer.model.families, fit.n_components, logit, fast=True)
    data = Dataset(model.feature_map(patterns), patterns, max_components=fit.n_components)
    schema = replace(fit.schema, covariates=only)
    return fitting.fit("em", model, schema, data, settings, Monitor(), [scorer.parameters])


def _groups(shared: Fit, memory: int | None) -> Iterator[tuple[Patterns, Tensor]]:
    """Each group's items, and its weights [K] under the shared model."""
    assert shared.model.logit is not None
    basis, patterns = shared.model.logit.basis, shared.training_data()
    levels = basis.covariates.columns[0].levels
    sizes = sum(
        (
            np.bincount(t.inputs[COVARIATES][:, 0].astype(int), t.frequency, len(levels))
            for t in patterns
        ),
        np.zeros(len(levels)),
    )
    if np.count_nonzero(sizes) < 2:
        raise InputError("the test of invariance needs two groups")
    if small := [
        n for n, size in zip(levels, sizes, strict=True) if 0 < size < shared.n_components
    ]:
        raise InputError(
            f"the test of invariance needs a row for each cluster in each group, and "
            f"{listing(small)} has fewer; merge it with another"
        )

    def rows_of(level: int) -> Iterator[Table]:
        for table in patterns:
            yield table[np.flatnonzero(table.inputs[COVARIATES][:, 0] == level)].with_inputs({})

    for level in np.flatnonzero(sizes).tolist():
        standard = torch.from_numpy(basis.standardised(np.array([[float(level)]])))[:, 0]
        weights = (shared.parameters["coefficients"] @ standard).softmax(0)
        yield Patterns(rows_of(level), memory), weights


def _are_asked(families: Sequence[Family], patterns: Patterns) -> np.ndarray:
    """Which items have any answer. A joint block is one item."""
    asked = []
    for index, family in enumerate(families):
        seen = np.any([is_missing(own.blocks[index]).sum(0) < len(own) for own in patterns], axis=0)
        asked.append(seen.any() if family.is_joint else seen)
    return np.hstack(asked)


def _gains(data: Dataset, shared: Parameters) -> Tensor:
    """What each item [D] gains from parameters of the group's own, while no row changes cluster."""
    feature_map = data.feature_map
    statistics, own = data.e_step(feature_map.coefficients(stacked(shared))).statistics[0], shared
    for _ in range(thresholds.GROUP_M_STEPS if feature_map.n_tabulated else 1):
        own = feature_map.maximize(statistics, own)
    by_family = zip(
        feature_map.forms,
        feature_map.by_part(statistics),
        feature_map.naturals(own),
        feature_map.naturals(shared),
        strict=True,
    )
    gains = [
        form.expected_log_likelihood(after, sums) - form.expected_log_likelihood(before, sums)
        for form, sums, after, before in list(by_family)[1:]
    ]
    return torch.cat([own.reshape(len(own), -1) for own in gains], 1).sum(0)
