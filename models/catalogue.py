"""The families by name, and the model for a data set."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from mixzoo.data.blocks import column_ranges, is_sparse
from mixzoo.data.errors import InputError, suggestion
from mixzoo.data.patterns import Patterns
from mixzoo.data.schema import Schema
from mixzoo.data.table import Column, Covariance, Table
from mixzoo.models.families.base import Family, Summary
from mixzoo.models.families.bernoulli import Bernoulli
from mixzoo.models.families.binomial import Binomial
from mixzoo.models.families.categorical import Categorical
from mixzoo.models.families.gaussian import Gaussian, TiedDiagonalGaussian
from mixzoo.models.families.joint.correlated import (
    CorrelatedGaussian,
    CorrelatedLognormal,
    TiedGaussian,
    TiedLognormal,
)
from mixzoo.models.families.joint.multinomial import Multinomial
from mixzoo.models.families.joint.partly_logged import PartlyLogged, TiedPartlyLogged
from mixzoo.models.families.lognormal import Lognormal, TiedDiagonalLognormal
from mixzoo.models.families.negative_binomial import NegativeBinomial
from mixzoo.models.families.poisson import Poisson
from mixzoo.models.families.zero_inflated_negative_binomial import ZeroInflatedNegativeBinomial
from mixzoo.models.families.zero_inflated_poisson import ZeroInflatedPoisson
from mixzoo.models.markov.chain import INITIAL, TRANSITIONS, Chain, Markov
from mixzoo.models.markov.logit import CovariatesOn, LogitMarkov, bases_of
from mixzoo.models.markov.model import MarkovModel
from mixzoo.models.membership.base import Membership
from mixzoo.models.membership.basis import Basis
from mixzoo.models.membership.logit import DEFAULT_SPREAD, Logit
from mixzoo.models.membership.stick_breaking import StickBreaking
from mixzoo.models.membership.weights import Weights
from mixzoo.models.mixture import MixtureModel
from mixzoo.models.priors import is_distribution

Catalogue = Mapping[str, type[Family]]
FAMILIES: Catalogue = {
    family.name: family
    for family in (
        Bernoulli,
        Categorical,
        Poisson,
        NegativeBinomial,
        ZeroInflatedPoisson,
        ZeroInflatedNegativeBinomial,
        Binomial,
        Multinomial,
        Gaussian,
        Lognormal,
    )
}
COVARIANCES: Mapping[Covariance, Sequence[type[Family]]] = {
    "diag": (Gaussian, Lognormal),
    "tied_diag": (TiedDiagonalGaussian, TiedDiagonalLognormal),
    "tied": (TiedGaussian, TiedLognormal),
    "full": (CorrelatedGaussian, CorrelatedLognormal),
}
MEMBERSHIPS: Mapping[str, type[Weights]] = {own.kind: own for own in (Weights, StickBreaking)}
MAX_PARAMETERS = 20_000_000
MAX_STATES, MAX_WAVES = 100, 100
_SUMMARY_ROWS = 4096


class MembershipChoice(NamedTuple):
    """What the user asked for. The covariates and the times are the data's."""

    kind: str = Weights.kind
    transitions: str = "same"
    covariates_on: CovariatesOn = "both"


def with_own(families: Iterable[Any]) -> Catalogue:
    """The built-in families and the user's."""
    catalogue = dict(FAMILIES)
    for family in families:
        if not (isinstance(family, type) and issubclass(family, Family)):
            raise InputError(f"a family is a name or a subclass of Family, and not {family!r}")
        if missing := sorted(getattr(family, "__abstractmethods__", ())):
            raise InputError(f"the family {family.__name__} must define {' and '.join(missing)}")
        if catalogue.setdefault(family.name, family) is not family:
            raise InputError(f"two families are named {family.name!r}; give yours another name")
    return catalogue


def with_covariance(catalogue: Catalogue, covariance: Covariance | None) -> Catalogue:
    """The catalogue in which the continuous families have this covariance."""
    return {**catalogue, **{family.name: family for family in COVARIANCES[covariance or "diag"]}}


def family_of_block(group: Sequence[Column], catalogue: Catalogue) -> type[Family]:
    if len({column.family for column in group}) == 1:
        return catalogue[group[0].family]
    return TiedPartlyLogged if catalogue[group[0].family].shared else PartlyLogged


@torch.inference_mode(False)  # the caller's, if any, would bar these tensors from gradients
def models_for(
    schema: Schema,
    patterns: Patterns,
    sizes: Sequence[int],
    membership: MembershipChoice,
    prior: Mapping[str, Any],
    catalogue: Catalogue,
    device: torch.device,
) -> dict[int, MixtureModel]:
    """A model for each number of components, on the scale of the data unless ``prior`` says."""
    keys = [*([INITIAL, TRANSITIONS] if schema.clock else [Weights.name]), Logit.name, *catalogue]
    for key in prior.keys() - set(keys):
        raise InputError(f"model.prior has no {key!r}; {suggestion(key, keys)}")
    families, sample = [], next(iter(patterns))
    if not any(map(is_sparse, sample.blocks)):  # or most columns would be all but empty in it
        sample = patterns.sample(_SUMMARY_ROWS)
    for index, group in enumerate(schema.groups):
        family, names = family_of_block(group, catalogue), [column.name for column in group]
        if family is Multinomial and len(group) == 1:
            raise InputError(
                f"the multinomial family shares a total among columns, and {names[0]!r} is its "
                "only one; for a column of answers, use the categorical family"
            )
        if issubclass(family, PartlyLogged) and prior.keys() & {own.family for own in group}:
            raise InputError(
                "gaussian and lognormal columns that share a covariance take no prior of yours; "
                "take the logs yourself, or use the covariance diag"
            )
        settings = prior.get(family.name, {})
        if not isinstance(settings, Mapping) or is_distribution(settings):
            raise InputError(f"model.prior.{family.name} takes its settings by name, as a mapping")
        given = {key: _of_block(key, own, group, schema, sizes) for key, own in settings.items()}
        summary = _summary(patterns, sample, index, group, has_own_prior=bool(given))
        calibrated = family.left_open(family.calibrate(summary))
        calibrated |= {"exposure": summary.exposure} if group[0].exposure else {}
        families.append(family(len(group), len(group[0].levels), device, names, given, calibrated))
    build = _chain if schema.clock else _membership
    of_z = build(schema, patterns, max(sizes), membership, prior, device)
    models = {k: model_of(families, of_z.like(k, device)) for k in sizes}
    largest = models[max(sizes)]
    if largest.n_parameters > MAX_PARAMETERS:
        raise InputError(
            f"the model would have {largest.n_parameters:,} parameters, past the limit of "
            f"{MAX_PARAMETERS:,}; use fewer components or columns"
        )
    if largest.n_components > patterns.n_rows:
        raise InputError(
            f"{largest.n_components} components need at least as many rows, "
            f"and the data has {patterns.n_rows}"
        )
    return models


def model_of(families: Sequence[Family], membership: Membership) -> MixtureModel:
    kind = MarkovModel if isinstance(membership, Chain) else MixtureModel
    return kind(families, membership.n_components, membership, fast=True)


def _chain(
    schema: Schema,
    patterns: Patterns,
    size: int,
    choice: MembershipChoice,
    prior: Mapping[str, Any],
    device: torch.device,
) -> Membership:
    assert patterns.sequences is not None
    n_moves = int(patterns.sequences.lengths.max()) - 1
    if not n_moves:
        raise InputError("no sequence has two steps with an item; check data.id and data.time")
    if choice.kind != Weights.kind:
        raise InputError(f"{choice.kind} is for a plain mixture; for sequences, try several K")
    if size > MAX_STATES:
        raise InputError(f"sequences are limited to {MAX_STATES} states")
    by_wave, of_chances = choice.transitions == "by_wave", prior.keys() & {INITIAL, TRANSITIONS}
    if by_wave and (schema.covariates or len(patterns.sequences) == 1 or n_moves >= MAX_WAVES):
        raise InputError(
            f"transitions by_wave are for a panel of at most {MAX_WAVES} waves without covariates; "
            "with those, add a copy of the waves to them, as categories"
        )
    if by_wave and schema.clock and len(empty := patterns.sequences.empty_waves):
        raise InputError(
            f"nothing was observed at wave {schema.clock.waves(n_moves + 1)[empty[0]]}, so its "
            "transitions can't be told from the next one's; list the other waves in data.levels"
        )
    if schema.covariates is None:
        if Logit.name in prior:
            raise InputError("the prior of the coefficients needs covariates")
        given = {name: prior[name] for name in of_chances}
        return Markov(size, given, device, n_moves if by_wave else None)
    if of_chances:
        raise InputError(f"with covariates, the prior is on coefficients, not {min(of_chances)}")
    bases = bases_of(schema.covariates, patterns.sequences, choice.covariates_on)
    return LogitMarkov(size, prior.get(Logit.name, DEFAULT_SPREAD), device, bases)


def _membership(
    schema: Schema,
    patterns: Patterns,
    size: int,
    choice: MembershipChoice,
    prior: Mapping[str, Any],
    device: torch.device,
) -> Membership:
    kind = choice.kind
    if choice != MembershipChoice(kind):
        raise InputError("transitions and covariates_on are for sequences; set data.time")
    if schema.covariates is None:
        if Logit.name in prior:
            raise InputError("the prior of the coefficients needs covariates or a group")
        return MEMBERSHIPS[kind](size, prior.get(Weights.name, 1.0), device)
    if kind != Weights.kind:
        raise InputError(f"{kind} takes no covariates or group; relate them after the fit")
    if Weights.name in prior:
        raise InputError("with covariates or a group, the prior is on coefficients, not weights")
    basis = Basis.of(schema.covariates, patterns)
    return Logit(size, prior.get(Logit.name, DEFAULT_SPREAD), device, basis)


def _of_block(
    key: str, value: Any, group: list[Column], schema: Schema, sizes: Sequence[int]
) -> Any:
    """From numbers for all of a family's columns, those of one block, shaped to fit [K, D]."""
    if is_distribution(value):
        return value
    columns = [column for column in schema.columns if column.family == group[0].family]
    try:
        numbers = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        return np.nan  # which the family refuses by its key
    lengths = {"component": sizes, "column": [len(columns)], "level": [len(group[0].levels)]}
    if numbers.ndim == 1 and len(set(numbers)) > 1:
        readings = [each for each, own in lengths.items() if len(numbers) in own]
        readings = [each for each in readings if each != "level" or group[0].kind == "choice"]
        if len(readings) > 1 or readings == ["level"]:
            raise InputError(
                f"the list for {key!r} of the {group[0].family} prior could have a number for each "
                f"{' or each '.join(readings)}; write [[1], [2]] for components, [[1, 2]] for "
                "columns, or give a Dirichlet distribution for levels"
            )
    if numbers.ndim and numbers.shape[-1] == len(columns):
        own = set(group)
        return numbers[..., [column in own for column in columns]]
    if numbers.ndim == 1:  # one for each component
        return numbers[:, None]
    return numbers if numbers.ndim == 0 or numbers.shape[-1] == 1 else np.nan


def _summary(
    patterns: Patterns, sample: Table, index: int, group: Sequence[Column], has_own_prior: bool
) -> Summary:
    if n_levels := len(group[0].levels):
        low, high = np.zeros(len(group)), np.full(len(group), n_levels - 1.0)
    else:
        lows, highs = zip(*(column_ranges(part.blocks[index]) for part in patterns), strict=True)
        low, high = np.fmin.reduce(lows), np.fmax.reduce(highs)
    if np.isnan(low).any():
        raise InputError(
            f"column {group[int(np.isnan(low).argmax())].name!r} is empty; leave it out"
        )
    width = sum(block.shape[1] for block in sample.blocks)
    exposure = np.array([own.exposure.typical if own.exposure else 1.0 for own in group], float)
    values, frequency = sample.blocks[index], sample.frequency
    is_positive, n_rows = np.array([own.kind == "positive" for own in group]), patterns.n_rows
    return Summary(
        values, frequency, low, high, n_rows, width, has_own_prior, exposure, is_positive
    )
