# Earthquakes of magnitude 7 or more in each year, which come in calm and active spells.
data:
  dataset: earthquakes
  time: year
model:
  family: poisson
  n_components: 1-4
