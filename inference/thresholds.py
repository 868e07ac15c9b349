"""Every number by which a fit decides something. docs/fitting.md explains them.

A pattern is a distinct row, a cell is one column of a pattern, and a cycle is three steps.
"""

# Small and large data
MANY_PATTERNS = 10_000  # past this there are many optima that differ only in a few rows
SEARCH_ROWS = 200_000  # starts are compared on a sample this large, if the data is twice that
MOST_TABULATED = 1_000_000  # distinct values, for a family that has no closed forms
MANY_TABULATED, TABULATED_SEARCH_ROWS = 10_000, 2000  # past so many of those, a smaller sample
SMALL_FOR_GPU = 100_000  # cells; launching kernels would take longer than the CPU does

# Stopping: the gain of a cycle, in nats
LEAST_TOLERANCE, MOST_TOLERANCE = 1e-4, 0.5
TOLERANCE_PER_PATTERN, TOLERANCE_PER_PATTERN_IF_MANY, TOLERANCE_PER_ROW = 2e-6, 2e-5, 1e-8
EARLIER_GAIN = 0.1  # how much the gain of the cycle before counts
STILL = 1e-3  # of the tolerance; a single step that gains less ends a start too
ROUNDING = 1e-14  # of the objective, which no gain can be told from
POLISHED_CELLS = 300_000  # up to here EM's winner is taken to the last digit, which costs little
POLISHED_TOLERANCE, POLISHING_STEPS = 1e-9, 1000
# On small data, starts cross long plateaus and steps are cheap, so only the hopeless are dropped.
PATIENCE, PATIENCE_IF_MANY = 1000, 100  # cycles in which a start must be able to catch the leader

# The number of starts: for up to so much work (cells x components), the first wave and the cap
AUTO_STARTS = ((100_000, 48, 192), (5_000_000, 20, 100), (float("inf"), 10, 30))
CELLS_PER_PATTERN = 20  # what a pattern costs beside its cells
CELLS_PER_TABULATED = 5000  # what a distinct value costs in a family that has no closed forms
AUTO_REPEATS = 3  # "auto" adds starts until the best optimum was found this often
SPLITS, MOST_COMPONENTS_TO_REPAIR = 8, 32  # starts that put a spare component to use
WAVE_NUMBERS, MOST_IN_WAVE = 250_000, 1024  # alike on all devices, so a run can resume on another

# Objectives this close count as the same optimum
SAME_OPTIMUM, SAME_PER_PATTERN, SAME_PER_ROW, SAME_SHARE_IF_MANY = 0.01, 2e-5, 1e-6, 1e-5

# Single precision pays from so many scores a row (starts x components), past so much work
FLOAT32_FROM = ((8, 2e6), (4, 1e7))

# SQUAREM
FIRST_JUMP, JUMP_GROWTH, SHORTEST_JUMP = 4.0, 4.0, 2.0  # the longest allowed, in plain steps
MOST_OF_THE_WAY = 0.9  # to a bound, for a parameter that landed on it could never leave

# SVI
RETRACED_STEPS, RETRACED_WORK = 120, 3e9  # the most for which SVI repeats the winner's ascent
AUTO_BATCH, AUTO_BATCH_PAST = 16_384, 1_000_000  # rows, and the patterns from which that is faster
ADAM_RATE, ADAM_WINDOW = 0.05, 100
ADAM_HALVINGS, NATURAL_HALVINGS = 7, 3  # of the step size, before a noisy fit has converged
QUIET_BATCH = 2048  # a smaller minibatch takes one more halving for each halving of its size
JUDGED_ROWS, JUDGED_DRAWS = 50_000, 8  # on which a noisy fit's progress is judged
NOISY_TOLERANCE = 1e-5  # of a window's gain, as a share of the ELBO

MOST_RECORDED = 100_000  # a step of a larger model records only its first parameters
