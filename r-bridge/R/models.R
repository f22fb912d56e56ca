#' Models
#'
#' `pk_model()` makes a model from a list shaped like the model file. `pk_load_model()` reads one from the
#' library or a TOML file, and `pk_list_models()` lists the library. Wherever a model is wanted, its list,
#' name or path will do too.
#'
#' @param spec A list with the tables of the model file, such as `structure`, `random`, `parameters` and
#'   `error`, or `states` and `equations` for differential equations. Expressions are text.
#' @param source A library name such as "vancomycin/goti2018", or the path of a TOML file.
#' @return A `pkpred_model`; from `pk_list_models()`, a data frame with a row for each model.
#' @examplesIf pk_available()
#' pk_list_models()$name
#' pk_load_model("vancomycin/goti2018")
#' pk_model(list(
#'   structure = list(compartments = 1),
#'   random = list(names = "eta", omega = 0.09),
#'   parameters = list(CL = "4 * exp(eta)", V = 50),
#'   error = list(proportional = 0.2)
#' ))
#' @export
pk_model <- function(spec) forward("model")

#' @rdname pk_model
#' @export
pk_load_model <- function(source) forward("load_model")

#' @rdname pk_model
#' @export
pk_list_models <- function() invoke("list_models")

#' Covariate formulas
#'
#' Evaluates one of the formulas that model expressions can use.
#'
#' @param name The formula, such as "cockcroft_gault".
#' @param ... Its arguments, whose names state their units: numbers or vectors.
#' @return A numeric vector.
#' @examplesIf pk_available()
#' pk_covariate_formula("cockcroft_gault", age_y = 60, weight_kg = 80, creatinine_mg_dl = 1:2, female = 0)
#' @export
pk_covariate_formula <- function(name, ...) invoke("covariate_formula", list(name = name, ...))

#' Predictions at one set of values
#'
#' `pk_predict()` gives the latent value just after each row, as NONMEM's PRED or IPRED. `pk_find_mode()`
#' gives the posterior mode of each subject's random effects.
#'
#' @param model A model, its list, its name in the library or its path.
#' @param records Records, a data frame, an event table or a path; see [pk_read_records()].
#' @param values A data frame with an ID column, whose other columns bind names of the model; or named
#'   numbers for every subject. Random effects that it leaves out are 0.
#' @return A data frame: the records with a column `latent`, or a row for each ID.
#' @examplesIf pk_available()
#' model <- pk_load_model("vancomycin/goti2018")
#' mode <- pk_find_mode(model, pk_example_patient())
#' pk_predict(model, pk_example_patient(), mode)
#' @export
pk_predict <- function(model, records, values = NULL) {
  if (is.data.frame(values)) values <- as.list(values)
  forward("predict")
}

#' @rdname pk_predict
#' @export
pk_find_mode <- function(model, records) forward("find_mode")
