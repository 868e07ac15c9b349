# The well-known Pyro recipe, for comparison with the natural-gradient default. It ends with weight
# concentrations under 10, where the posterior has about 6,000: it has not converged.
data:
  dataset: mnist
  digits: [2, 3, 4]
model:
  family: bernoulli
  n_components: 3
  prior:
    bernoulli: {alpha: 1, beta: 1}
inference:
  methods: [svi]
  optimizer: adam
  learning_rate: 0.001
  betas: [0.9, 0.9]
  guide_start: prior
  n_steps: 10000
