# Tests of findings turn them on again.
withr::local_options(pkpred.findings = FALSE, .local_envir = testthat::teardown_env())
