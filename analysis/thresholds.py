"""Every number by which an analysis decides something. docs/statistics.md explains them."""

# Intervals
MOST_PARAMETERS = 12_000  # the information matrix is square
ROUTINE_PARAMETERS, ROUTINE_INTERVAL_WORK = 1_500, 2e10  # up to here they take a few seconds
WORK_PER_STEP = 200  # of a sequence, for each state and parameter
# Half a count for each level, as in Jeffreys' interval; less of a prior that the data contradicts.
EM_PRIOR_POWERS = (0.5, 5e-3, 5e-5, 5e-7)
CERTAIN = 1e-9  # a row this sure of its cluster hides nothing
MODE_TOLERANCE, MODE_TOLERANCE_PER_PATTERN, MODE_STEPS = 1e-5, 1e-7, 1000
# The normal approximation is trusted while overlap adds no more than this SD to a weight's logit
MOST_BLUR, FEWEST_NORMAL_ROWS = 0.25, 20  # and each cluster has so many rows
INTERVAL_R_HAT, INTERVAL_ESS = 1.05, 200  # the sampler's goal where it only gives the intervals
MOST_OUTSIDE = 0.25  # of a fit's estimates; if more lie outside the draws, those are elsewhere
INTERVAL_WORK = 4e9  # cells x components x chains x steps, which is about ten seconds
FEWEST_INTERVAL_STEPS, MOST_INTERVAL_STEPS, FEWEST_EFFECTIVE_DRAWS = 100, 2000, 50
MOST_LOG_LIKELIHOODS, MOST_ARVIZ_ROWS = 100_000_000, 100_000  # the first is draws x rows
NEAR_BOUND = 1.5  # SDs; so near a bound, the rows' scores say nothing of an estimate's spread

# Covariates, outcomes and groups
COEFFICIENT_PRIOR_POWERS = EM_PRIOR_POWERS[1:]  # so EM's errors are those of the likelihood alone
GRID_POINTS, GRID_ROWS, AVERAGED_ROWS = 25, 50_000, 1000  # of a curve, for its ends, and under it
BOUNDARY_SDS, BOUNDARY_ROWS = 4.0, 3.0  # the farthest that an interval of a chance may reach
FEWEST_SEPARATED, ABSENT_ROWS = 2.0, 0.05  # rows in a component; and in a cell that lacks it
MOST_OF_COVARIATE = 0.8  # of its variance, from one value
THIRD_STEPS, THIRD_TOLERANCE = 3000, 1e-11  # the second for each row
SHARE_STEPS = 40  # for the clusters' shares of the rows that have an outcome
MOST_EFFECT_OF_WEIGHTS = 10  # past which a few rows decide the fit
LEAST_DISTINCTION = 0.01  # the least singular value of the table of errors
LEAST_RIGHTLY_ASSIGNED = 0.5  # of a component's members
SAME_ROWS = 3.0  # nats by which the training rows' log-likelihood may differ, without spare parts
GROUP_STARTS, GROUP_M_STEPS = (
    8,
    10,
)  # for each group's own fit; and for a family without closed forms

# Sequences
MOST_TABLED_WAVES, MOST_TESTED_WAVES = 1000, 20  # for shares by wave; and for the test, unasked
DRAWN_SEQUENCES, DRAWN_STEPS = 300, 1_000_000  # in a figure
PLAIN_STARTS = 8  # of the mixtures that are compared with them

# Checks of fit
MOST_PATTERNS_PER_ROW = 2  # that are possible, for G² and X²
LEAST_ROWS_PER_PATTERN = 5  # for their p-values
MOST_LEVELS, ROUTINE_LEVELS, ROUTINE_RESIDUAL_WORK = 12_000, 1000, 2e9  # for bivariate residuals
REPLICATES, REPLICATED_ROWS, REPLICATED_COLUMNS = 200, 2000, 12  # in the predictive check

# Warnings
TWINS = 0.05  # the SD of two components' log-likelihood ratio, below which they are one
CHECKED_CELLS, CHECKED_ROWS = 200_000, (200, 5000)  # the sample that warnings are judged on

# Choosing K
DEFAULT_FOLDS = 5
NEIGHBOUR_STARTS = 2  # random ones, at the K on each side of the one that "auto" found
MOST_RESAMPLED_ROWS = 1_000_000
REFIT_TOLERANCE = 1e-3  # nats; far below what could move a p-value
SHARED_ROWS_SLACK = 200  # rows past twice a replicate's own, up to which replicates share a batch
REFIT_NUMBERS = 2_000_000  # scores in one batch of refits

# Choosing the shape
SHAPE_CELLS, SHAPE_ROWS, SHAPE_ROWS_PER_COMPONENT = 100_000, (2000, 10_000), 100  # of its sample
MOST_CORRELATED_UNASKED = 40  # columns
SHAPE_FIRST_STEPS, SHAPE_TOLERANCE = 4, 0.05  # before a shape is first judged; and nats a cycle
SHAPE_MARGIN, SHAPE_MARGIN_PER_ROW = 10.0, 0.01  # of BIC, past which a shape is clearly behind
SHAPE_HOPE = 2.0  # times the gain of its last round of growth, that a shape may yet gain
SHAPE_SECOND_CHANCE = 3.0  # margins, within which a shape is tried again from the leader's clusters
LEAST_VARIANCE_OF_COUNTS = 0.5  # at which a density adds up to 1.0001 over the whole numbers
SHAPES_IN_TIME, STARTS_IN_TIME = 4, 3  # for sequences, the best shapes are fitted with their times
SHAPE_TIE = 0.5  # of BIC, by which a later shape must be better

# Describing a cluster against the rest
LEAST_SEPARATION = 0.005  # a difference of probabilities, below which a column isn't mentioned
WORTH_AN_ANSWER = 0.03  # what a further answer of a scale must add to that difference
SEPARATION_BINS = 20
# A cluster is "in between" if this share of the rest lies so many of its SDs away on each side
ON_EITHER_SIDE, APART = 0.15, 0.5
SHIFTED = 0.25  # SDs between two means, below which it is their spread that differs
LABEL_P = 0.01  # under which the clusters are said to differ in a label
MOST_KNOWN_GROUPS = 12  # a label of numbers with more values than this, and than K, is an amount

# Comparing and drawing
MOST_GROUPS = 1000  # in a label
MATCHING_ROWS = 5000  # on which two fits' components are matched
DRAWN_CELLS, DRAWN_ROWS = 4_000_000, (500, 20_000)  # the sample that figures draw on
