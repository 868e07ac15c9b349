# All 60,000 images. Ten clusters have many optima, so expect a warning that the best was found once.
data:
  dataset: mnist
model:
  family: bernoulli
  n_components: 10
inference:
  methods: [svi, em]
  n_init: 10
