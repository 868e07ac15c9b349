"""Who is in the clusters, and what follows from being in one: covariates, outcomes and groups."""
