#' pkpred: posterior predictive forecasts of drug concentration
#'
#' Start with `vignette("pkpred")`. [pk_install()] sets up the Python package that does the work.
#'
#' @section Errors:
#' Every error has the class `pkpred_error`, and most have one of `pkpred_model_error`,
#' `pkpred_records_error`, `pkpred_limit_error`, `pkpred_solver_error`, `pkpred_fit_error` and
#' `pkpred_setup_error` as well. A failed fit's best attempt is the error's `best`.
#'
#' @section Findings:
#' What is doubtful about a result is a warning of the classes `pkpred_finding` and
#' `pkpred_finding_<code>`, and a row of the result's `$findings`. Posteriors, comparisons and
#' recommendations signal theirs when they are made. A forecast's checks cost more than the forecast, so they
#' are signalled by `summary()`, `as.data.frame()` and [pk_diagnostics()], and shown by `print()`.
#' `options(pkpred.findings = FALSE)` turns the warnings off, and saves the time of the checks.
#'
#' @section Random numbers:
#' Without a `seed`, one is drawn from R's generator, so [set.seed()] governs results. A given `seed` gives
#' the same numbers as in Python, on any number of threads.
#'
#' @section Times:
#' Numbers are in the model's units. A `difftime` may stand for any length of time, and a `POSIXct` for any
#' time once the records have dates.
#'
#' @keywords internal
"_PACKAGE"
