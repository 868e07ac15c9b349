# The ages of voters, which have a long tail to the right.
data:
  dataset: anes96
  columns: [age]
model:
  family: lognormal
  n_components: 2
