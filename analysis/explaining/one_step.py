"""What a fit with covariates or a group says of them."""

from dataclasses import replace

from mixzoo.analysis.explaining.coefficients import Coefficients
from mixzoo.analysis.uncertainty.normal_intervals import membership_covariance
from mixzoo.data.errors import InputError
from mixzoo.inference.result import Fit


def coefficients_of(fit: Fit) -> Coefficients:
    if fit.model.logit is None:
        raise InputError("the model has no covariates or group")
    return Coefficients(
        fit.model.logit.basis,
        fit.parameters["coefficients"].numpy(),
        None if fit.covariance is None else fit.covariance.numpy(),
        fit.design_df,
        None if fit.draws is None else fit.draws["coefficients"].flatten(end_dim=1).numpy(),
    )


def with_covariance(fit: Fit) -> Fit:
    """The fit with the covariance of its coefficients, and the tables that need it and the rows."""
    if fit.model.logit is None or fit.covariance is not None:
        return fit
    shape, patterns = fit.parameters["coefficients"].shape, fit.training_data()
    fit = replace(fit, covariance=membership_covariance(fit).reshape(*shape, *shape))
    coefficients = coefficients_of(fit)
    tables = {"membership": coefficients.membership(patterns)}
    if coefficients.basis.covariates.group is not None:
        tables["group_weights"] = coefficients.group_weights(patterns)
    return replace(fit, tables={**fit.tables, **tables})
