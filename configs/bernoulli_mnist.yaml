# Three handwritten digits, clustered from their pixels alone. The digit only scores the result.
data:
  dataset: mnist
  digits: [2, 3, 4]
model:
  family: bernoulli
  n_components: 3
  prior:
    bernoulli: {alpha: 1, beta: 1}
inference:
  methods: [svi, em]
