# One timed fit by R's poLCA. Arguments: file, rows, columns, K, starts, tolerance, seed, and
# how many of the last columns are covariates.
suppressMessages(library(poLCA))
arguments <- commandArgs(trailingOnly = TRUE)
n <- as.numeric(arguments[-1])
codes <- matrix(readBin(arguments[1], integer(), n[1] * n[2]), n[1], byrow = TRUE)
codes[codes == 0] <- NA
data <- as.data.frame(codes)
left <- paste(head(names(data), n[2] - n[7]), collapse = ",")
right <- paste(c("1", tail(names(data), n[7])), collapse = "+")
items <- as.formula(paste0("cbind(", left, ") ~ ", right))
set.seed(n[6])
seconds <- system.time(
  fit <- poLCA(items, data, nclass = n[3], nrep = n[4], tol = n[5], maxiter = 5000,
               na.rm = FALSE, calc.se = FALSE, verbose = FALSE)
)[["elapsed"]]
cat(seconds, format(fit$llik, digits = 15), "\n")
