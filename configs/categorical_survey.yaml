# Latent classes of voters in the 1996 American National Election Study.
data:
  dataset: anes96
  columns: [PID, selfLR, ClinLR, DoleLR, educ]
  label: vote
model:
  family: categorical
  n_components: [1, 2, 3, 4, 5]
