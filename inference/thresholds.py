"""Every number by which a fit decides something. docs/fitting.md explains them.

A pattern is a distinct row, a cell is one column of a pattern, and a cycle is three steps.
"""

# Small and large data
MANY_PATTERNS = 10_000  # past this there are many optima that differ only in a few rows
SEARCH_ROWS = 200_000  # starts are compared on a sample this large, if the data is twice that
SEARCH_ROWS_PER_FEATURE, FEWEST_SEARCH_ROWS = 10, 10_000  # of a component, if columns correlate
MOST_TABULATED = 1_000_000  # distinct values, for a family that has no closed forms
MANY_TABULATED, TABULATED_SEARCH_ROWS = 10_000, 2000  # past so many of those, a smaller sample
WORK_PER_CLIMBING_THREAD = 50_000  # cells x components; with less, threads only wait
SMALL_FOR_GPU = 100_000  # cells; launching kernels would take longer than the CPU does

# A random start first climbs on a sample, if the data has so many times as many rows
HEAD_START_ROWS, HEAD_START_ROWS_PER_COMPONENT, HEAD_START_TIMES = 8000, 1000, 5
HEAD_START_TOLERANCE, MOST_HEAD_START_STEPS = 0.03, 100  # the first in nats for each parameter

# Stopping: the gain of a cycle, in nats
LEAST_TOLERANCE, MOST_TOLERANCE = 1e-4, 0.5
TOLERANCE_PER_PATTERN, TOLERANCE_PER_PATTERN_IF_MANY, TOLERANCE_PER_ROW = 2e-6, 2e-5, 1e-8
EARLIER_GAIN = 0.1  # how much the gain of the cycle before counts
STILL = 1e-3  # of the tolerance; a single step that gains less ends a start too
ROUNDING = 1e-14  # of the objective, which no gain can be told from
POLISHED_CELLS = 300_000  # up to here EM's winner is taken to the last digit, which costs little
POLISHED_TOLERANCE, POLISHING_STEPS = 1e-9, 1000
# In that last climb, a probability that grows so fast in a step jumps to so many rows' worth.
LIFTED_GROWTH, LIFTED_ROWS = 1.01, 0.01
# On small data, starts cross long plateaus and steps are cheap, so only the hopeless are dropped.
SMALL_CELLS = 20_000
PATIENCE, PATIENCE_IF_SMALL = 100, 1000  # cycles in which a start must be able to catch the leader

# "auto", for up to so much work (cells x components): the starts in a wave, the most waves, and
# how often the best optimum must be found to stop sooner
AUTO_STARTS = (
    (100_000, (48, 4, 3)),
    (2_000_000, (8, 5, 2)),
    (10_000_000, (4, 3, 2)),
    (float("inf"), (2, 3, 2)),
)
CELLS_PER_PATTERN = 20  # what a pattern costs beside its cells
CELLS_PER_TABULATED = 5000  # what a distinct value costs in a family that has no closed forms
BATCH_NUMBERS, MOST_IN_BATCH = 250_000, 1024  # alike on all devices, so runs can resume on any

# Objectives this close count as the same optimum
SAME_OPTIMUM, SAME_PER_PATTERN, SAME_PER_ROW, SAME_SHARE_IF_MANY = 0.01, 2e-5, 1e-6, 1e-5
MANY_PARAMETERS, SAME_PER_PARAMETER = 5000, 0.01  # past so many, optima differ in what they overfit
SAME_CLUSTER = 0.97  # and so do optima whose clusters' responsibilities all have this cosine
NEAR_OPTIMUM, STARTS_IF_NEAR = 5.0, 32  # with another optimum so near, "auto" takes so many starts

# Single precision pays from so many scores a row (starts x components), past so much work
FLOAT32_FROM = ((8, 2e6), (4, 1e7))
MOST_FLOAT32_STEPS = 200_000  # of sequences, whose counts are added up one by one

# SQUAREM
FIRST_JUMP, JUMP_GROWTH, SHORTEST_JUMP = 4.0, 4.0, 2.0  # the longest allowed, in plain steps
MOST_OF_THE_WAY = 0.9  # to a bound, for a parameter that landed on it could never leave

# Leaps by BFGS, which take the place of some of those jumps
FIRST_LEAP, LEAP_EVERY = 2, 4  # cycles
MOST_LEAPING_PARAMETERS, MOST_LEAPING_PATTERNS = 64, 2000
MOST_BFGS_STEPS, BFGS_TOLERANCE = 100, 0.1  # the latter as a share of the ascent's
LONGEST_BFGS_STEP, LEAST_CURVATURE = 1.0, 0.1  # on the unconstrained scale

# Where steps have a closed form, looking ahead takes their place while it is cheap
FIRST_LOOKAHEAD, MOST_LOOKAHEAD_WORK = 3, 200_000  # the cycle; and scores, for all starts together
LOOKAHEAD_DOUBLINGS = 12  # so it looks up to 4,096 steps ahead

# SVI
SCREENING_SLACK = 3.0  # times the tolerance, at which CAVI leaves the rest to Pyro
PYRO_ALONE_CELLS = 500_000  # up to here, Pyro takes every step of a single start
AUTO_BATCH, AUTO_BATCH_PAST = 16_384, 1_000_000  # rows, and the patterns from which that is faster
ADAM_RATE, ADAM_WINDOW = 0.05, 100
ADAM_HALVINGS, NATURAL_HALVINGS = 7, 3  # of the step size, before a noisy fit has converged
QUIET_BATCH = 2048  # a smaller minibatch takes one more halving for each halving of its size
JUDGED_ROWS, JUDGED_DRAWS = 50_000, 8  # on which a noisy fit's progress is judged
NOISY_TOLERANCE = 1e-5  # of a window's gain, as a share of the ELBO

SHARE_ROWS = 1024  # over whose covariates the weights in SVI's history are averaged
MOST_RECORDED = 100_000  # a step of a larger model records only its first parameters

# Growing and merging
GROWTH_STEPS, STEPS_AFTER_MERGING, FAR_M_STEPS = 10, 2, 3
# A new component: how like its seed it is, and how large beside the component that held that
SEEDS, SEEDS_IF_TIED = ((0.2, 0.8), 0.02), ((0.8, 0.95), 3.0)
SEED_COLUMNS = 30  # past so many, every other new component is less like its seed
WORST_SHARE = 0.003  # seeds come from the rows that fit worst, between this share and all
MERGED_AT_ONCE = 0.4  # of the components that must go
BORROWED_ROWS, BORROWED_SHARE = (0.2, 5.0), 0.005  # by a component; at most this share of all
NEIGHBOURLY_GAP = 2.0  # nats for each column; a component that is farther off lends ever fewer
FEWEST_NEW = 12  # components in a round, which adds K of them otherwise
GROWTH_SCORES, GROWTH_CELLS = 1 << 23, 1 << 24  # the most in the sample that components grow on
MOST_RETURNS, MOST_FAILURES, MOST_ROUNDS = 2, 4, 20  # to the same optimum; to gain; in all
# Growth may be spared if this share of the starts agree, and at least so many
PLAIN_SHARE, PLAIN_REPEATS, PLAIN_REPEATS_IF_AUTO = 0.2, 3, 10
SPARE_GROWN_ROWS = 3  # in a component that has a density, beyond those that it can fit exactly
FEWEST_IN_STICK = 2.0  # rows, up to which the last components of a broken stick are no clusters
LUCKY_GAIN = 15  # nats that a search may find in noise, beyond one for each parameter
CLEAR_GAIN = 0.25  # nats for each row, before a fuller fit overrules a membership that empties
FEWEST_TO_SHAKE, SHAKEN_SHARE = 4, 0.25  # of the components, dropped before every other round
THINNING_PRICES = 1.5  # SVI tries to do without a component that gains under so many BIC penalties
MOST_SIZING_FAILURES = 2  # rounds in a row that find no further cluster, when K is "auto"
EXPECTED_AUTO_COMPONENTS = 64  # for which chunks are sized, when K is "auto"

# Rare events: at least so many counts and yes/no columns, in which under this share is not 0
RARE_COLUMNS, RARE_SHARE, RARE_ROWS = 100, 0.05, 256  # as so many rows show
ROWS_PER_CENTRE, K_MEANS_STEPS = 1000, 20
BORROWED_EVENTS, SMOOTHED_STEPS = 0.5, 8  # in an average column of each component

# MCMC
GOOD_R_HAT, GOOD_ESS = 1.01, 400  # of every parameter, as Vehtari and others (2021) advise
# For up to so much work in one chain's sweep (cells x components), the number of chains
AUTO_CHAINS = ((10_000, 32), (25_000, 16), (120_000, 8), (float("inf"), 4))
WORK_PER_THREAD = 1_500_000  # in a sweep of all the chains
CELLS_PER_DRAWN_FEATURE, CELLS_PER_METROPOLIS = 100, 200  # what those cost in a sweep
WARM_UP = 0.15  # the share of the steps that is dropped
SWEEPS_IN_STEP, FEWEST_MCMC_STEPS = 5, 10
FIRST_CHECK, CHECK_GROWTH = 50, 1.25  # the step of the first check, and the factor to each next one
FIRST_CHECKED = 8  # parameters, on which a check begins
MOST_DRAWS = 5000  # of all chains together; past that, every other one is dropped
MOST_SAMPLED_PARAMETERS = 12_000  # whose draws take half a gigabyte
METROPOLIS_STEPS, STEP_SPREAD = 2, 0.5  # in a sweep; and the SD of the log of their lengths
TIMIDEST_MOVE = 0.05  # of a logit's coefficients, in posterior SDs; half of the moves are whole
# Hamiltonian moves begin if, after so many steps, a chain is worth fewer effective draws than this
GIBBS_ALONE, SLOW_ESS = 50, 4
# They pay only while the posterior is nearly normal, and there are draws enough for its shape
ROWS_PER_HAMILTONIAN_PARAMETER, MOST_HAMILTONIAN_PARAMETERS = 80, 300
LEAPFROGS, ACCEPTANCE, TUNING_STEPS = 4, 0.65, 30
METRIC_RIDGE = 0.003  # of each variance, added so that few draws still give a covariance
