vancomycin <- "vancomycin/goti2018"
patient <- pk_example_patient()
posterior <- pk_fit(vancomycin, patient, seed = 1)
plan <- pk_regimen(750, start = 48, every = 12, count = 4, duration = 1)

# CL 1 L/h and V 10 L: a bolus of 100 mg gives 10 exp(-t / 10) mg/L.
simple <- list(structure = list(compartments = 1), parameters = list(CL = 1, V = 10), error = list(additive = 1))
bolus <- data.frame(TIME = 0, AMT = 100)

expect_within <- function(found, wanted, margin) {
  testthat::expect_length(found, length(wanted))
  testthat::expect_lte(max(abs(found - wanted)), margin)
}

# The value of `result` after some Python code, with pkpred as pk, that never touches the bridge.
in_python <- function(...) {
  code <- paste(c("import pkpred as pk, numpy as np", ...), collapse = "\n")
  reticulate::py_run_string(code)$result
}

forget <- function() reticulate::import("pkpred.bridge")$cache$clear()

# Starts some R code in a new process.
start_r <- function(code, env = character()) {
  script <- tempfile(fileext = ".R")
  writeLines(c("library(pkpred)", deparse(code)), script)
  libraries <- paste(.libPaths(), collapse = .Platform$path.sep)
  processx::process$new(
    file.path(R.home("bin"), "Rscript"), script,
    stdout = "|", stderr = "2>&1", env = c("current", R_LIBS = libraries, R_TESTS = "", env)
  )
}

run_r <- function(code, env = character()) start_r(code, env)$read_all_output_lines()

small_study <- function(...) {
  list(
    patients = 12, seed = 3, model = vancomycin, target = "AUC24 in 400-600", reviews = 48,
    samples = c(15, 47.5), duration = 1, amounts = c(500, 1000, 1500), start = list(amount = 1000, every = 12),
    population = list(covariates = list(
      AGE = 60, WT = list(distribution = "lognormal", median = 79, log_sd = 0.1), SCR = 1.1, FEMALE = 0, DIAL = 0
    )),
    arms = list(...)
  )
}
