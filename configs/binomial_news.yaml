# On how many of a week's seven days voters watch the news on television.
data:
  dataset: anes96
  columns: [TVnews]
  trials: 7
model:
  family: binomial
  n_components: 3
