# Visits to a doctor in a year. The extra zeros are the share of people who never go.
# With several columns, each cluster has its own share; one column can measure only the total.
data:
  dataset: randhie
  columns: [mdvis]
model:
  family: zero_inflated_poisson
  n_components: 1
