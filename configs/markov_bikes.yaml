# Cyclists on the Brooklyn Bridge each day, in spells of good and bad weather. Pass the city's zip
# as --data. The table of K has the BIC of a plain mixture beside that of each hidden Markov model.
data:
  source: >-
    Download "Bicycle Counts for East River Bridges" (2016) from NYC Open Data,
    https://data.cityofnewyork.us/d/gua4-p9wg, and pass the zip as --data
  columns: [Brooklyn Bridge]
  time: Date
  rounding: floor   # some days in June and July are estimates
model:
  family: negative_binomial
  n_components: 1-4
