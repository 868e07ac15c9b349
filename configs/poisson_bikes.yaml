# Cyclists on the Brooklyn Bridge each day. Pass the city's zip, or its unpacked folder, as --data.
# The counts are far too spread for Poisson components: compare --family negative_binomial.
data:
  source: >-
    Download "Bicycle Counts for East River Bridges" (2016) from NYC Open Data,
    https://data.cityofnewyork.us/d/gua4-p9wg, and pass the zip as --data
  columns: [Brooklyn Bridge]
  label: Date
  rounding: floor   # some days in June and July are estimates
model:
  family: poisson
  n_components: [2, 3, 4]
inference:
  methods: [svi, em]
