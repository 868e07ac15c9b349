# Latent transitions in a made-up panel of 800 people, of whom some miss waves.
data:
  dataset: panel
  id: person
  time: wave
  covariates: [treated]
model:
  n_components: 3
  covariates_on: transitions   # treatment was assigned at random, after the first wave
