#' Forecast concentrations
#'
#' The posterior predictive distribution at some times. `$latent` is the model's concentration, and
#' `$measured` what a laboratory would report.
#'
#' @inheritParams pk_fit
#' @param posterior A posterior or a model average.
#' @param times Numbers, `difftime` or clock times. A time equal to that of a dose is before the dose.
#' @param doses A [pk_regimen()], a list of them, or an event table, whose dose rows are used. They replace
#'   every recorded dose from their first start on, and may not start before the last level.
#' @param threads By default one for each processor, when the job is large enough to gain.
#' @param output Which output, for a model that has several.
#' @param adherence How future doses may go wrong; see [pk_adherence()].
#' @param covariates Supposed future values, such as `c(SCR = 2)`, or a data frame with a TIME column.
#'   In a list, a value may be an expression, as in `list(X = "daily_dose / WT")`; or sessions, during which it
#'   is 1 and between which it is 0, as in `list(HD = list(start = 49, every = 48, duration = 4))`.
#' @param time_sd The SD of a normal error in each sampling time.
#' @return A `pkpred_forecast`, with the fields `times`, `clock_times`, `latent`, `measured`, `conditions`
#'   and `findings`.
#' @seealso [pk_prob()] and [pk_draws()] for `$latent` and `$measured`; [pk_plot_forecast()].
#' @examplesIf pk_available()
#' forecast <- pk_fit("vancomycin/goti2018", pk_example_patient(), seed = 1) |>
#'   pk_forecast(c(59.5, 71.5), pk_regimen(750, start = 48, every = 12, duration = 1), seed = 1)
#' forecast
#' pk_prob(forecast$measured, above = 20)
#' @export
pk_forecast <- function(posterior, times, doses = NULL, seed = NULL, threads = NULL, output = NULL,
                        adherence = NULL, covariates = NULL, time_sd = 0) {
  forward("forecast")
}

#' A forecast from latent draws made anywhere
#'
#' @inheritParams pk_forecast
#' @inheritParams pk_posterior_from_draws
#' @param values A vector of draws, a matrix with a row for each draw and a column for each time, or a draws
#'   object of the posterior package with a variable for each time, or an `rvar` with an element for each.
#' @param error A list like a model's error table. A term is one number, or one for each draw.
#' @param times The time of each column; by default 1, 2 and so on.
#' @param unit That of the values.
#' @return A `pkpred_forecast`.
#' @examplesIf pk_available()
#' forecast <- pk_forecast_from_latent(c(4.8675, 4.5735), list(additive = 0.5))
#' pk_prob(forecast$measured, above = 4.5)
#' @export
pk_forecast_from_latent <- function(values, error, weights = NULL, seed = NULL, times = NULL, chains = NULL,
                                    unit = "mg/L", threads = NULL) {
  values <- latent_as_draws(values)
  if (inherits(values, "draws")) {
    draws <- plain_frame(values)
    logs <- draws[[".log_weight"]]
    if (!is.null(logs)) weights <- weights %||% exp(logs - max(logs))
    chains <- chains %||% draws$.chain
    values <- draws[!startsWith(names(draws), ".")]
  }
  values <- unname(if (is.data.frame(values)) as.matrix(values) else values)
  forward("Forecast.from_latent")
}

#' Check a forecast
#'
#' The plug-in against the predictive mean, the split of the variance, negative values, shape, precision
#' and inputs. Each finding is signalled as a warning too.
#'
#' @param x A forecast.
#' @param precision The Monte Carlo error wanted of the latent mean, as a share of that mean. By default it
#'   must be within 5% of the latent SD.
#' @return A `pkpred_diagnostics`, with the data frames `table` (a row for each time) and `findings`.
#' @examplesIf pk_available()
#' pk_fit("vancomycin/goti2018", pk_example_patient(), seed = 1) |>
#'   pk_forecast(48, seed = 1) |>
#'   pk_diagnostics()
#' @export
pk_diagnostics <- function(x, precision = NULL) {
  check_class(x, "pkpred_forecast", "a forecast")
  checked(forward(".diagnostics"))
}
