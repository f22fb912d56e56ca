# Counts how many models of rxode2 and mrgsolve load, and agree with those packages (docs/validation.md).
#
#     Rscript benchmarks/imported_models.R FOLDER ...
#
# Every .R file under the folders is taken for an rxode2 model function, and every .cpp file for an mrgsolve model.
# Those packages run the files, so give only folders that you trust. The models belong to their makers.

library(pkpred)
set.seed(1)
times <- c(0.3, 1, 2.5, 6, 11.5, 13, 23.5, 30, 60)
usual <- c(WT = 82, BW = 82, AGE = 45, HT = 172, BSA = 1.9, ALB = 4, CRCL = 85, eGFR = 85, FFM = 55, LBM = 55, BMI = 27)

# Three doses into the first compartment, for a subject whose effects are drawn from omega.
subject <- function(tables) {
  rows <- data.frame(ID = 1, time = c(0, 12, 24, times), amt = rep(c(100, 0), c(3, length(times))), cmt = 1)
  rows <- transform(rows[order(rows$time), ], evid = as.integer(amt > 0))
  for (name in names(tables$covariates)) rows[[name]] <- if (name %in% names(usual)) usual[[name]] else 1
  if (identical(tables$covariates$ALB$unit, "g/L")) rows$ALB <- 40
  effects <- unlist(tables$random$names)
  omega <- matrix(as.double(unlist(tables$random$omega)), max(1, length(effects)))
  if (ncol(omega) < 2) omega <- diag(as.vector(omega), length(effects))
  list(rows = rows, omega = omega, eta = setNames(rnorm(length(effects), sd = sqrt(diag(omega)) / 2), effects))
}

ours <- function(model, case, output = NULL) {
  rows <- case$rows
  rows$cmt[rows$evid == 0] <- 0
  if (!is.null(output)) rows$DVID <- ifelse(rows$evid == 0, output, NA)
  suppressWarnings(pk_predict(model, rows, if (length(case$eta)) as.list(case$eta)))$latent[rows$evid == 0]
}

gap <- function(ours, theirs) max(abs(ours - theirs) / pmax(abs(theirs), 1e-4 * max(abs(theirs)), 1e-300))

against_rxode2 <- function(path, model, tables, case) {
  defined <- new.env()
  sys.source(path, defined)
  ui <- suppressMessages(rxode2::rxode2(Filter(is.function, as.list(defined))[[1]]))
  stopifnot(isTRUE(all.equal(ui$omega, case$omega, check.attributes = FALSE)) || !length(case$eta))
  errors <- if (is.null(tables$outputs)) list(tables$error) else lapply(tables$outputs, `[[`, "error")
  stated <- ui$iniDf[!is.na(ui$iniDf$err), ]
  sizes <- lapply(unlist(errors), function(name) tables$parameters[[name]])
  stopifnot(setequal(unlist(Filter(is.numeric, sizes)), stated$est))
  code <- vapply(ui$lstExpr[-ui$predDf$line], deparse1, "", collapse = "\n")
  plain <- rxode2::rxode2(paste(code, collapse = "\n"))
  theirs <- rxode2::rxSolve(plain, c(ui$theta, case$eta), case$rows, rtol = 1e-11, atol = 1e-14, maxsteps = 1e6)
  theirs <- as.data.frame(theirs)[theirs$time %in% times, ]
  outputs <- ui$predDf$var
  gap_of <- function(i) gap(ours(model, case, if (length(outputs) > 1) i), theirs[[outputs[i]]])
  max(vapply(seq_along(outputs), gap_of, 0))
}

against_mrgsolve <- function(path, model, tables, case) {
  compiled <- suppressMessages(mrgsolve::mread(path, rtol = 1e-11, atol = 1e-14, maxsteps = 1e6))
  # $NMXML has more digits than the .ext file, which is read in its place.
  stopifnot(isTRUE(all.equal(as.list(pk_model(compiled))$parameters, tables$parameters, tolerance = 1e-5)))
  omega <- unname(mrgsolve::as.matrix(mrgsolve::omat(compiled)))
  stopifnot(isTRUE(all.equal(omega, case$omega, tolerance = 1e-5)) || !length(case$eta))
  outputs <- names(tables$outputs)
  rows <- case$rows
  for (i in seq_along(case$eta)) rows[[paste0("ETA", i)]] <- case$eta[[i]]
  sets_eta <- "ETA1" %in% names(mrgsolve::param(compiled)) # as mapbayr's models do
  simulate <- function(rows) {
    source <- if (length(case$eta) && !sets_eta) "data.all" else "omega"
    mrgsolve::mrgsim_d(mrgsolve::zero_re(compiled), rows, etasrc = source, obsonly = TRUE, output = "df")
  }
  if (is.null(outputs)) {
    theirs <- simulate(rows)
    return(gap(ours(model, case), theirs[[intersect(c("DV", "Y", "IPRED", "CP", "Cp"), names(theirs))[1]]]))
  }
  max(vapply(outputs, function(output) {
    observed <- match(output, model$state_names)
    by_compartment <- sets_eta && !is.na(observed)
    if (by_compartment) rows$cmt[rows$evid == 0] <- observed
    gap(ours(model, case, output), simulate(rows)[[if (by_compartment) "DV" else output]])
  }, 0))
}

paths <- list.files(commandArgs(TRUE), "\\.(R|cpp)$", recursive = TRUE, full.names = TRUE)
paths <- paths[order(basename(paths))]
verdicts <- vapply(paths, function(path) {
  model <- tryCatch(pk_load_model(path), pkpred_error = conditionMessage)
  verdict <- "refused"
  detail <- model
  if (!is.character(model)) {
    compare <- if (endsWith(path, ".R")) against_rxode2 else against_mrgsolve
    tables <- as.list(model)
    detail <- tryCatch(compare(path, model, tables, subject(tables)), error = conditionMessage)
    verdict <- if (is.character(detail) || is.na(detail)) "not compared" else if (detail < 1e-5) "agrees" else "differs"
  }
  cat(basename(path), verdict, sub(".*\\.(R|cpp): ", "", format(detail, digits = 2)), "\n")
  verdict
}, "")
print(table(verdicts))
