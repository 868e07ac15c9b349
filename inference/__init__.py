"""SVI, EM, starts, assignment, uncertainty and choosing K. Nothing here names a family."""
