# Visits to a doctor in a year, from the RAND Health Insurance Experiment.
data:
  dataset: randhie
  columns: [mdvis]
model:
  family: poisson
  n_components: 4
