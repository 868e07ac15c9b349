# Fisher's irises, whose measurements are correlated within each species.
data:
  dataset: iris
  label: species
model:
  family: gaussian
  covariance: full   # or tied, diag or tied_diag; without this line, BIC chooses
  n_components: 3
