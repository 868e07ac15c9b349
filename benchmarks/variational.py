"""The same mixtures and priors, written by hand in NumPyro."""

import time

import numpy as np

CHUNK, MAX_SECONDS = 25, 25


def numpyro_svi(x, job, enumerated):
    """Adam until the ELBO reaches ``job.goal``. Compiling is timed, for every fit does it."""
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import SVI, Trace_ELBO, TraceEnum_ELBO

    k, (n_rows, n_columns), rng = job.k, x.shape, np.random.default_rng(job.seed)
    n_levels = int(np.nanmax(x)) + 1
    # The guide starts as narrow as it will end, near the data's means: Adam is slow to get there.
    size, positive = n_rows / k, dist.constraints.positive

    def near(means):
        return 1 + size * means * rng.gamma(20, 1 / 20, (k, *means.shape))

    def fit():
        values, seen = jnp.asarray(np.nan_to_num(x), jnp.float32), jnp.asarray(~np.isnan(x))
        if job.family == "bernoulli":
            prior, posterior = dist.Beta(1.0, 1.0), dist.Beta
            starts = near(x.mean(0)), near(1 - x.mean(0))
            cells, features = dist.Bernoulli, values
        elif job.family == "poisson":
            prior, posterior = dist.Gamma(1.0, 1 / x.max(0)), dist.Gamma
            starts = near(x.mean(0)), np.full((k, n_columns), size)
            cells, features = dist.Poisson, values
        else:
            ones = x[..., None] == np.arange(n_levels)
            prior, posterior = dist.Dirichlet(jnp.ones(n_levels)), dist.Dirichlet
            starts = (near(ones.mean(0)),)
            cells, features = dist.Categorical, jnp.asarray(ones.reshape(n_rows, -1), jnp.float32)
            values = values.astype(int)
        constant = 0.0
        if job.family == "poisson" and not enumerated:
            constant = -float(jax.scipy.special.gammaln(values + 1).sum())

        def model(values, seen, features):
            weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(k)))
            theta = numpyro.sample("theta", prior.expand([k, n_columns]).to_event(2))
            if enumerated:
                with numpyro.plate("rows", n_rows):
                    z = numpyro.sample(
                        "z", dist.Categorical(weights), infer={"enumerate": "parallel"}
                    )
                    numpyro.sample("x", cells(theta[z]).mask(seen).to_event(1), obs=values)
                return
            slopes, offsets = jnp.log(theta).reshape(k, -1), jnp.log(weights)
            if job.family == "bernoulli":
                slopes, offsets = slopes - jnp.log1p(-theta), offsets + jnp.log1p(-theta).sum(1)
            elif job.family == "poisson":
                offsets = offsets - theta.sum(1)
            numpyro.factor("x", jax.nn.logsumexp(features @ slopes.T + offsets, axis=1).sum())

        def guide(*_):
            weights = numpyro.param("q", jnp.full(k, size), constraint=positive)
            numpyro.sample("weights", dist.Dirichlet(weights))
            own = [
                numpyro.param(f"q{i}", jnp.array(s), constraint=positive)
                for i, s in enumerate(starts)
            ]
            numpyro.sample("theta", posterior(*own).to_event(2))

        loss = TraceEnum_ELBO(max_plate_nesting=1) if enumerated else Trace_ELBO()
        rate = numpyro.optim.Adam(lambda step: job.setting / (1 + step / 100))
        svi, data = SVI(model, guide, rate, loss), (values, seen, features)
        state = svi.init(jax.random.PRNGKey(job.seed), *data)
        run = jax.jit(lambda s, *d: jax.lax.scan(lambda s, _: svi.update(s, *d), s, length=CHUNK))
        began, elbo = time.perf_counter(), -np.inf
        while elbo < job.goal and time.perf_counter() - began < MAX_SECONDS:
            state, losses = run(state, *data)
            elbo = constant - float(losses[-10:].mean())
        return elbo

    return fit, lambda elbo: {"value": elbo}, None
