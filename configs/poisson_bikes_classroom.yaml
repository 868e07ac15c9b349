# The classroom recipe for the bridge counts: divide by 60, then take 50 plain EM steps from given
# values. Initial rates are on the divided scale, so 2,000 cyclists are a rate of 33.3.
data:
  source: >-
    Download "Bicycle Counts for East River Bridges" (2016) from NYC Open Data,
    https://data.cityofnewyork.us/d/gua4-p9wg, and pass the zip as --data
  columns: [Brooklyn Bridge]
  label: Date
  scale: 1/60
  rounding: floor
model:
  family: poisson
  n_components: [2, 3, 4]
inference:
  methods: [em]
  accelerate: false
  n_steps: 50
  init:
    - {weights: [0.5, 0.5], rate: [33.333333333333, 50]}
    - {weights: [0.3, 0.3, 0.4], rate: [25, 41.666666666667, 50]}
    - {weights: [0.2, 0.2, 0.4, 0.2], rate: [16.666666666667, 33.333333333333, 50, 66.666666666667]}
