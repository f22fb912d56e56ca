# In days: CL 0.3 and V 5, so 400 mg gives 80 exp(-0.06 t).
# nolint start: object_usage_linter.
in_days <- function() {
  ini({
    cl <- 0.3
    v <- 5
    eta ~ 0.09
    sd <- 1
  })
  model({
    d / dt(central) <- -cl * exp(eta) / v * central
    cp <- central / v
    cp ~ add(sd)
  })
}
# nolint end
dated <- data.frame(TIME = as.POSIXct("2026-05-04 08:00", tz = "UTC") + c(0, 2) * 86400, AMT = c(400, 0))
after_two_days <- 80 * exp(-0.12)
remedy <- 'units = list("time" = "h")'

test_that("clock times need the unit of time of another program's model", {
  expect_error(pk_predict(in_days, dated), remedy, fixed = TRUE, class = "pkpred_error")
  expect_within(pk_predict(pk_model(in_days, units = c(time = "day")), dated)$latent[2], after_two_days, 1e-6)
  expect_error(pk_model(in_days, units = list(time = "mg")), "must be a unit of time")
})

test_that("a difftime needs it too, and plain numbers do not", {
  dose <- data.frame(TIME = 0, AMT = 400)
  two_days <- as.difftime(48, units = "hours")
  unknown <- pk_fit(in_days, dose, seed = 1)
  expect_error(pk_forecast(unknown, two_days), remedy, fixed = TRUE)
  expect_error(pk_forecast(unknown, 2, pk_regimen(400, start = 1, every = two_days)), remedy, fixed = TRUE)
  stated <- pk_fit(pk_model(in_days, units = list(time = "day")), dose, seed = 1)
  expect_equal(summary(pk_forecast(stated, two_days, seed = 1)), summary(pk_forecast(unknown, 2, seed = 1)))
})

test_that("a control stream and its run take units, and advice says that the estimates are initial", {
  control <- file.path(withr::local_tempdir(), "run.ctl")
  writeLines(c("1,0,400,0", "1,2,0,70"), file.path(dirname(control), "levels.csv"))
  writeLines(c(
    "$INPUT ID TIME AMT DV", "$DATA levels.csv", "$SUBROUTINES ADVAN1 TRANS2",
    "$PK", "CL = THETA(1) * EXP(ETA(1))", "V = THETA(2)", "S1 = V",
    "$ERROR", "Y = F * (1 + EPS(1))", "$THETA 0.3 5", "$OMEGA 0.09", "$SIGMA 0.04", "$ESTIMATION METHOD=1"
  ), control)
  days <- list(time = "day")
  run <- pk_read_nonmem_run(control, units = days)
  for (model in list(pk_load_model(control, units = days), run$model)) {
    expect_within(pk_predict(model, dated)$latent[2], after_two_days, 1e-6)
  }
  fitted <- pk_fit(run$model, run$records, seed = 1)
  advice <- pk_recommend(fitted, "trough > 40", amounts = 300, intervals = 7, seed = 1)
  expect_match(advice$statement, "initial estimates")
})

test_that("a covariate's name and unit are checked", {
  reads <- function(name, unit) {
    modifyList(simple, list(
      covariates = stats::setNames(list(list(unit = unit)), name), parameters = list(V = name)
    ))
  }
  with_column <- function(...) data.frame(bolus, ..., check.names = FALSE)
  expect_error(pk_predict(reads("HCT", "%"), with_column(HCT = 0.33)), "impossible in %")
  expect_error(pk_predict(reads("AST", "U/L"), with_column(`AST (ukat/L)` = 0.5)), "but the model uses U/L")
  expect_equal(pk_predict(reads("ALB", "g/L (SI)"), with_column(`ALB (g/dL)` = 4))$latent, 100 / 40)
  twice <- data.frame(TIME = c(0, 1), AMT = 100, Creatinine = c(1.1, NA), Cr = c(NA, 3.5))
  expect_error(pk_predict(reads("SCR", "mg/dL"), twice), 'columns = list(SCR = c("Creatinine", "Cr"))', fixed = TRUE)
})

test_that("exposure in a crossover names its period", {
  crossover <- data.frame(TIME = c(0, 24, 0, 24), EVID = c(1, 2, 4, 2), AMT = c(100, 0, 200, 0))
  expect_output(print(pk_exposure(pk_fit(simple, crossover, seed = 1), 0, 24)), "period 2 of 2")
})
