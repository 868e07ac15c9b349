# Visits to a doctor in a year. The extra zeros are the share of people who never go.
# With several columns, each cluster has its own share; one column can measure only the total.
# The run warns that the other counts vary too much for a Poisson. To compare the two, add
# --family zero_inflated_negative_binomial.
data:
  dataset: randhie
  columns: [mdvis]
model:
  family: zero_inflated_poisson
  n_components: 1
