test_that("exposure matches the closed form", {
  exposure <- pk_exposure(pk_fit(simple, bolus), 0, 10)
  expect_equal(summary(exposure)$mean, c(100 * (1 - exp(-1)), 10 * (1 - exp(-1)), 10, 10 * exp(-1)))
  expect_equal(pk_mean(pk_time_above(exposure, 5))$value, 10 * log(2), tolerance = 1e-6)
  spread <- pk_time_above(pk_exposure(posterior, 0, 1000), c("1" = 0.25, "1000" = 0.75))
  expect_within(pk_prob(spread, above = 0)$value, 0.25, 0.03)
})

test_that("a recommendation counts from 1, and its regimen forecasts", {
  choice <- pk_recommend(posterior, "AUC24 in 400-600 over 72-96, P(AUC24 > 600) <= 0.2",
    start = 48, amounts = c(250, 500, 750), intervals = 12
  )
  expect_identical(choice$best, 2L)
  expect_identical(choice$regimens[[choice$best]], choice$regimen)
  expect_identical(choice$regimen$amount, 500)
  expect_identical(as.data.frame(choice), choice$table)
  auc <- pk_exposure(posterior, 72, 96, choice$regimen)$auc
  expect_equal(pk_prob(auc, 400, 600)$value, choice$probability$value)
})

test_that("with no allowed candidate there is no regimen", {
  withr::local_options(pkpred.findings = NULL)
  target <- pk_target("auc", 400, 600, per = 24, constraints = pk_target("trough", above = 1, at_most = 0.01))
  expect_identical(format(target), "AUC24 in 400-600, P(trough > 1) <= 0.01")
  expect_warning(none <- pk_compare(posterior, plan, target), class = "pkpred_finding_no_candidate")
  expect_null(none$regimen)
  expect_null(none$best)
})

test_that("regimens join with c()", {
  doses <- c(pk_regimen(100, start = 10), pk_regimen_continuous(5, start = 20))
  forecast <- pk_forecast(pk_fit(simple, bolus), 30, doses)
  expect_equal(pk_mean(forecast$latent)$value, 10 * exp(-3) + 10 * exp(-2) + 5 * (1 - exp(-1)))
})

test_that("timing questions are answered", {
  expect_equal(pk_time_below(pk_fit(simple, bolus), 5)$time, 10 * log(2), tolerance = 1e-3)
  sampling <- pk_best_sampling_time(posterior, c(50, 71.5), "AUC24 in 400-600", plan)
  expect_identical(sampling$table$time[sampling$best], sampling$time)
  expect_identical(sampling$best, which.max(sampling$table$reduction))
})

test_that("the library and its formulas are there", {
  expect_true(vancomycin %in% pk_list_models()$name)
  expect_identical(pk_model(as.list(pk_load_model(vancomycin)))$about, pk_load_model(vancomycin)$about)
  clearance <- pk_covariate_formula("cockcroft_gault", age_y = 68, weight_kg = 80, creatinine_mg_dl = 1:2, female = 0)
  expect_equal(clearance, c(80, 40))
})
