# A whole latent class study of voters in the 1996 American National Election Study:
# how they see themselves and the candidates, who holds each view, and how they voted.
data:
  dataset: anes96
  columns: [selfLR, ClinLR, DoleLR, PID]
  covariates: [age, income]
  outcomes: [vote, TVnews]
model:
  family: categorical
  n_components: [1, 2, 3, 4]
