check_distribution <- function(x) {
  check_class(x, "pkpred_distribution", "one distribution: a forecast's $latent or $measured, or an exposure's $auc")
}

time_columns <- function(x, each = 1) {
  columns <- list(time = .subset2(x, "times"), clock = .subset2(x, "clock_times"))
  lapply(columns[lengths(columns) > 0], rep, each = each)
}

# The label is a column, so that each row still says what it is of once it is bound to others.
new_estimate <- function(columns, label) new_frame(c(list(label = rep(label, length(columns[[1]]))), columns))

# An estimate with the times that its rows are of.
at_times <- function(estimate, x, each = 1, ...) new_frame(c(time_columns(x, each), list(...), estimate))

#' Summaries of a distribution
#'
#' Each figure comes with its Monte Carlo standard error. Summaries of measured values use each draw's
#' residual distribution itself, so they carry no noise from simulated residuals.
#'
#' @param x A forecast's `$latent` or `$measured`; an exposure's `$auc`, `$average`, `$peak` or `$trough`; or
#'   the result of [pk_time_above()].
#' @param above,below One number, or one for each time. With both, the range from one to the other.
#' @param joint "all" or "any" makes it one event over all times.
#' @param simulated Count simulated measured values, where the default is exact given each draw.
#' @param q One quantile or several, between 0 and 1.
#' @param level The probability inside the central interval.
#' @return A data frame with a row for each time: `label`, `value`, its `mcse`, and `sparse`, which says
#'   that a probability rests on fewer than 10 draws. `pk_interval()` has `lower` and `upper`, each with
#'   its error, and `pk_variance_split()` has `var_parameter` and `var_residual`.
#' @examplesIf pk_available()
#' forecast <- pk_forecast_from_latent(rnorm(4000, 5, 0.6), list(additive = 0.4))
#' pk_prob(forecast$measured, above = 5.5)
#' pk_interval(forecast$latent)
#' pk_variance_split(forecast$measured)
#' @export
pk_prob <- function(x, above = NULL, below = NULL, joint = NULL, simulated = FALSE) {
  check_distribution(x)
  estimate <- forward(".prob")
  if (is.null(joint)) at_times(estimate, x) else estimate
}

#' @rdname pk_prob
#' @export
pk_mean <- function(x) {
  check_distribution(x)
  at_times(forward(".mean"), x)
}

#' @rdname pk_prob
#' @export
pk_sd <- function(x) {
  check_distribution(x)
  at_times(forward(".sd"), x)
}

#' @rdname pk_prob
#' @export
pk_quantile <- function(x, q) {
  check_distribution(x)
  estimate <- forward(".quantile")
  at_times(estimate, x, length(q), q = rep_len(q, nrow(estimate)))
}

#' @rdname pk_prob
#' @export
pk_interval <- function(x, level = 0.9) {
  check_distribution(x)
  ends <- forward(".interval")
  columns <- list(
    lower = ends[[1]]$value, upper = ends[[2]]$value, lower_mcse = ends[[1]]$mcse, upper_mcse = ends[[2]]$mcse
  )
  at_times(new_estimate(columns, sprintf("%s %g%% interval", x$kind, 100 * level)), x)
}

#' @rdname pk_prob
#' @export
pk_variance_split <- function(x) {
  check_distribution(x)
  parts <- forward(".variance_split")
  at_times(new_estimate(list(var_parameter = parts[[1]], var_residual = parts[[2]]), paste(x$kind, "variance")), x)
}

#' The density of measured values
#'
#' It is exact given the draws, with no noise from simulated residuals.
#'
#' @inheritParams pk_prob
#' @param at The values at which the density is wanted: a vector, or a matrix with a column for each time.
#' @return A matrix with a column for each time, and a row for each value.
#' @examplesIf pk_available()
#' forecast <- pk_forecast_from_latent(c(4.8675, 4.5735), list(additive = 0.5))
#' pk_density(forecast$measured, at = 4:6)
#' @export
pk_density <- function(x, at) {
  check_distribution(x)
  if (is.matrix(at)) at <- t(at)
  t(forward(".density"))
}
