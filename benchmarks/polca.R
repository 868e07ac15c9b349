# One timed fit by poLCA or poLCAParallel. Arguments: the package, a file, rows, columns, K, starts,
# tolerance, seed, and how many of the last columns are covariates.
arguments <- commandArgs(trailingOnly = TRUE)
package <- arguments[1]
suppressMessages(library(package, character.only = TRUE))
n <- as.numeric(arguments[-(1:2)])
codes <- matrix(readBin(arguments[2], integer(), n[1] * n[2]), n[1], byrow = TRUE)
codes[codes == 0] <- NA
data <- as.data.frame(codes)
left <- paste(head(names(data), n[2] - n[7]), collapse = ",")
right <- paste(c("1", tail(names(data), n[7])), collapse = "+")
items <- as.formula(paste0("cbind(", left, ") ~ ", right))
settings <- list(items, data, nclass = n[3], nrep = n[4], tol = n[5], maxiter = 5000,
                 na.rm = FALSE, calc.se = FALSE, verbose = FALSE)
if (package == "poLCAParallel") settings$calc.chisq <- FALSE
# Loading the functions is no part of a fit.
small <- as.data.frame(matrix(sample(2, 300, TRUE), 100))
invisible(poLCA(cbind(V1, V2, V3) ~ 1, small, maxiter = 2, calc.se = FALSE, verbose = FALSE))
set.seed(n[6])
seconds <- system.time(fit <- do.call(poLCA, settings))[["elapsed"]]
cat(seconds, format(fit$llik, digits = 15), "\n")
