library(testthat)
library(pkpred)

test_check("pkpred")
