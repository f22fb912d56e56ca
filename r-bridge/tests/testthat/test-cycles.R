exact <- list(
  structure = list(compartments = 1), parameters = list(CL = 1, V = 10), error = list(additive = 1e-9),
  units = list(time = "h")
)
at_30 <- 3 * exp(-3) + 2 * exp(-2) + 3 * exp(-0.6)

test_that("a regimen may be a cycle, and is saved whole", {
  regimen <- pk_regimen(c(30, 20), start = 0, every = c(10, 14))
  expect_equal(regimen$amount, c(30, 20))
  expect_equal(regimen$cycle, list(c(30, 20), c(10, 14)))
  expect_equal(regimen$period, 24)
  posterior <- pk_fit(exact, data.frame(TIME = 0, AMT = 5))
  saved <- unserialize(serialize(regimen, NULL))
  in_minutes <- pk_regimen(c(30, 20), start = 0, every = as.difftime(c(600, 840), units = "mins"))
  for (doses in list(regimen, saved, in_minutes)) {
    expect_equal(summary(pk_forecast(posterior, 30, doses))$mean[1], at_30)
  }
})

test_that("unequal doses of a saturable drug have a steady state", {
  saturable <- utils::modifyList(exact, list(parameters = list(CL = NULL, VMAX = 4, KM = 5)))
  posterior <- pk_fit(saturable, data.frame(TIME = 0, AMT = 5))
  level <- function(time, ...) {
    summary(pk_forecast(posterior, time, pk_regimen(c(30, 20), start = 0, every = 12, ...)))$mean[1]
  }
  expect_equal(level(6, steady_state = TRUE), level(2406), tolerance = 1e-5)
})

test_that("a trial starts on a cycle, and its rule may answer with one", {
  rule <- function(patient) rev(patient$amount)
  study <- list(
    patients = 1, model = exact, target = "AUC24 in 40-60", start = list(amount = c(30, 20), every = c(10, 14)),
    reviews = 24, samples = 30, arms = list(turned = list(rule = rule))
  )
  rows <- as.data.frame(pk_run_study(study))
  expect_equal(rows$observed[rows$kind == "level"], at_30 - exp(-0.6), tolerance = 1e-6)
})
