# All 60,000 images. Ten clusters have many optima, so more starts may find a better one.
data:
  dataset: mnist
model:
  family: bernoulli
  n_components: 10
  prior:
    bernoulli: {alpha: 1, beta: 1}
inference:
  methods: [svi, em]
  n_init: 10
