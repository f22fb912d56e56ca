# Every public Python name, member and argument needs an R counterpart, or a reason here for having none.
# By rule, fit is pk_fit(), Regimen pk_regimen(), Regimen.continuous pk_regimen_continuous() and
# Distribution.prob pk_prob(); an attribute is a field of the same name.

elsewhere <- c(
  Simulation.table = "as.data.frame.pkpred_simulation", Simulation.exposure = "pk_simulated_exposure",
  Fits.exposure = "pk_fitted_exposure",
  Fits.forecast = "pk_forecast_many", Fits.recommend = "pk_recommend_many", Fits.plot = "plot.pkpred",
  Attainment.plot = "plot.pkpred", Simulation.plot = "plot.pkpred", PredictiveCheck.plot = "plot.pkpred",
  Model.from_dict = "pk_model", Model.from_file = "pk_load_model", Study.from_dict = "pk_study",
  Model.to_dict = "as.list.pkpred_model", Study.to_dict = "as.list.pkpred_study",
  Target.from_dict = "pk_target", Target.to_dict = "as.list.pkpred_target",
  Records.to_frame = "as.data.frame.pkpred_records", Results.table = "as.data.frame.pkpred_results",
  Results.scores = "pk_score", Results.differences = "pk_score_differences", Forecast.plot = "plot.pkpred",
  Forecast.summary = "summary.pkpred_forecast", Posterior.summary = "summary.pkpred_posterior",
  Simulation.summary = "summary.pkpred_simulation",
  Exposure.time_below = "pk_time_spent_below",
  Exposure.summary = "summary.pkpred_exposure", ModelAverage.summary = "summary.pkpred_model_average"
)
# Arguments with another name in R, or that count from 1 there.
renamed <- list(
  Regimen = "pumped", Target = "_wording",
  Model.from_file = "path", Target.from_dict = "spec", Records.elapsed = "subject", Records.clock_times = "subject"
)

not_needed <- list(
  `print() and $conditions say it` = c("*.display", "*.describe"),
  `saveRDS() does it` = c("*.to_plain", "*.from_plain"),
  `columns of a data frame` = c("Estimate", "Finding"),
  `R subsets the data frame or pk_subjects()` = c("Records.keep", "Records.select"),
  `as.data.frame() has the rows` = paste0("Records.", c(
    "to_columns",
    "offsets", "time", "period", "evid", "amount", "rate", "duration", "interval", "addl", "steady", "level",
    "censor", "taken", "held", "compartment", "output", "row", "position", "others", "numbers", "bound"
  )),
  `as.list() has the tables` = c("Study.population", "Study.arms", paste0("Model.", c(
    "units", "structure", "covariates", "derived", "covariate_carry", "random", "occasion", "occasion_every",
    "drift", "support", "parameters", "states", "equations", "outputs", "solver", "targets", "possible", "searches",
    "variables"
  ))),
  `for pkpred's own modules` = c(
    "*.scenario", "*.source", "*.of", "*.criteria", "*.choice", "*.candidates", "*.figures", "Target.is_steady",
    paste0(rep(c("Comparison.", "Recommendation."), 2), rep(c("subject", "name"), each = 2)),
    "*.again", "*.cautions", "Target.counts_from_doses", "Regimen.pumped", "Regimen.goes_on",
    "Regimen.describe_dosing", "Records.row_time",
    "Simulation.design", "*.execution", "Simulation.unsaved",
    "Adherence.sample", "Distribution.pooled",
    "Model.reporting", "Model.output_named", "Model.position_of_output", "Model.measured", "Model.value_names",
    "Model.needed_columns", "Model.compiled", "Model.output_index", "Posterior.cohort", "Posterior.sample",
    "Posterior.members", "Records.clock", "Records.convert_levels", "Records.in_units",
    paste0("Records.", c(
      "only", "account", "converted", "sources", "take", "insert", "row_name", "at_cell",
      "input_order", "subject_index",
      "is_dose", "is_level", "is_current", "pick", "rows_of", "without_levels", "any_row", "last_row", "time_text"
    )),
    "Model.advancing", "Model.carry_of", "Model.default_state", "Model.doses_into",
    "Model.conventions", "Model.selector", "Model.sized_on_entry",
    "*.safety_sentences", "Target.enough", "Recommendation.start_reason",
    "Recommendation.first_day", "TimeBelow.stated", "Records.model_time", "Target.is_share", "Adherence.in_units",
    "*.outcome_sentences", "*.shown", "Records.at",
    "Model.columns", "Records.place", "SamplingTimes.reduction", "SamplingTimes.deviations",
    "Target.is_random"
  )
)

# A list for each public name and member: its kind, and its arguments with their plain defaults.
surface <- "
import dataclasses, inspect
from pkpred.bridge.objects import FIELDS

def arguments(function):
    plain = lambda x: x if isinstance(x, (int, float, str, tuple)) else None
    given = inspect.signature(function).parameters.values()
    return {p.name: plain(p.default) for p in given if p.name not in ('self', 'ax') and p.kind != p.VAR_KEYWORD}

result = {}
for name in set(pk.__all__) - {'__version__'}:
    value = getattr(pk, name)
    if not inspect.isclass(value):
        result[name] = {'kind': 'function', 'arguments': arguments(value)}
    elif issubclass(value, pk.PkpredError):
        result[name] = {'kind': 'error'}
    elif value not in FIELDS:
        result[name] = {'kind': 'unknown class'}
    else:
        if not hasattr(value, 'display') and hasattr(value, '__post_init__'):
            result[name] = {'kind': 'function', 'arguments': arguments(value)}
        for member in {*dir(value), *getattr(value, '__dataclass_fields__', ())}:
            found = getattr(value, member, None)
            if member.startswith('_') or any(member in fields for fields in FIELDS[value]):
                continue
            result[f'{name}.{member}'] = (
                {'kind': 'function', 'arguments': arguments(found)} if callable(found) else {'kind': 'attribute'}
            )
"

counterpart <- function(name) {
  if (name %in% names(elsewhere)) {
    return(get(elsewhere[[name]], asNamespace("pkpred")))
  }
  candidates <- paste0("pk_", c(sub(".", "_", snake_case(name), fixed = TRUE), sub(".*\\.", "", name)))
  found <- intersect(candidates, getNamespaceExports("pkpred"))
  if (length(found)) getExportedValue("pkpred", found[1])
}

gaps <- function(name, entry) {
  if (entry$kind == "error" || any(c(name, sub(".*\\.", "*.", name)) %in% unlist(not_needed))) {
    return(NULL)
  }
  own <- if (entry$kind == "function") counterpart(name)
  if (is.null(own)) {
    return(name)
  }
  wanted <- entry$arguments[setdiff(names(entry$arguments), renamed[[name]])]
  differs <- vapply(names(wanted), function(key) {
    default <- unlist(wanted[[key]])
    if (!key %in% names(formals(own))) {
      return(TRUE)
    }
    # An argument left at NULL is not sent, so Python's default applies.
    length(default) && !is.null(formals(own)[[key]]) && !isTRUE(all.equal(eval(formals(own)[[key]]), default))
  }, NA)
  sprintf("%s(%s=)", name, names(wanted)[differs])
}

all_gaps <- function(entries) as.character(unlist(Map(gaps, names(entries), entries)))

test_that("every public Python capability has an R counterpart, with the same defaults", {
  expect_identical(all_gaps(in_python(surface)), character())
})

test_that("a new function, method, attribute or argument is noticed", {
  in_python(
    "kept = pk.fit; pk.__all__.append('novel'); pk.novel = pk.Forecast.fresh = lambda: 0; pk.Posterior.extra = 1",
    "result = pk.fit = lambda model, records, tune=None, method='other': 0"
  )
  withr::defer(in_python("pk.fit = kept; pk.__all__.pop(); del pk.novel, pk.Forecast.fresh, pk.Posterior.extra"))
  found <- all_gaps(in_python(surface))
  expect_contains(found, c("novel", "Forecast.fresh", "Posterior.extra", "fit(tune=)", "fit(method=)"))
})
