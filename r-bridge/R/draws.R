#' Draws
#'
#' `pk_draws()` gives equally weighted draws, resampled if they have weights. `pk_weighted_draws()` gives the
#' draws as they are, with their weights. Row i of a forecast's latent and measured draws comes from the same
#' parameters.
#'
#' `posterior::as_draws_df()` and its relatives take a posterior, with its parameters, or a forecast, as
#' `latent[1]`, `measured[1]` and so on. Those draws are resampled, since that package's summaries ignore
#' weights.
#'
#' @param x A posterior, or a distribution such as a forecast's `$latent` or `$measured`.
#' @param count How many draws; by default as many as there are.
#' @param parameters For a posterior: add the parameters at the last level.
#' @return For a posterior, a data frame; for a distribution, a matrix with a column for each time. Either has
#'   a row for each draw. `pk_weighted_draws()` returns a list of those `values` and their `weights`.
#' @examplesIf pk_available()
#' posterior <- pk_fit("vancomycin/goti2018", pk_example_patient(), seed = 1)
#' pk_draws(posterior, 5, parameters = TRUE)
#' pk_forecast(posterior, c(48, 54), seed = 1)$measured |> pk_draws(5)
#' @export
pk_draws <- function(x, count = NULL, parameters = FALSE) {
  parameters <- drawn_parameters(x, parameters)
  forward(".draws")
}

#' @rdname pk_draws
#' @export
pk_weighted_draws <- function(x, parameters = FALSE) {
  parameters <- drawn_parameters(x, parameters)
  structure(forward(".weighted_draws"), names = c("values", "weights"))
}

drawn_parameters <- function(x, parameters) {
  if (inherits(x, "pkpred_posterior")) {
    return(parameters)
  }
  check_class(x, "pkpred_distribution", "the posterior of one model, or a forecast's $latent or $measured")
  if (!isFALSE(parameters)) abort("parameters is only for the draws of a posterior")
  NULL
}

in_chains <- function(draws, chains) {
  draws$.chain <- rep(seq_len(chains), each = nrow(draws) / chains)
  posterior::as_draws_df(draws)
}

# nolint start: object_name_linter.
#' @exportS3Method posterior::as_draws
as_draws.pkpred <- function(x, ...) {
  if (inherits(x, "pkpred_posterior")) {
    return(in_chains(pk_draws(x, parameters = TRUE), x$chains))
  }
  check_class(x, c("pkpred_forecast", "pkpred_distribution"), "a posterior, a forecast or a distribution")
  found <- invoke("chained_draws", list(x = x))
  draws <- as.data.frame(do.call(cbind, found$draws))
  times <- ncol(found$draws[[1]])
  names(draws) <- sprintf("%s[%d]", rep(names(found$draws), each = times), seq_len(times))
  in_chains(draws, found$chains)
}

#' @exportS3Method posterior::as_draws_df
as_draws_df.pkpred <- as_draws.pkpred
# nolint end
