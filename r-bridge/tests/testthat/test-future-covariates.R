one_compartment <- function(covariate, clearance, volume) {
  list(
    structure = list(compartments = 1), covariates = stats::setNames(list(list()), covariate),
    parameters = list(CL = clearance, V = volume), error = list(proportional = 0.1)
  )
}
latent_means <- function(forecast) summary(forecast)$mean[summary(forecast)$kind == "latent"]

dialysis <- one_compartment("HD", "0.5 + 4 * HD", 14)
charted <- data.frame(TIME = c(0, 1, 5), AMT = c(1000, 0, 0), EVID = c(1, 2, 2), HD = c(0, 1, 0))
sessions <- list(HD = list(start = 49, every = c(48, 72), duration = 4))
# By 180 h there have been four sessions: at 1, 49, 97 and 169 h.
at_180 <- 1000 / 14 * exp(-(0.5 * 180 + 4 * 16) / 14)

test_that("sessions repeat, in elapsed and in clock times, for one subject and many", {
  expect_equal(latent_means(pk_forecast(pk_fit(dialysis, charted), 180, covariates = sessions)), at_180)
  expect_equal(pk_forecast_many(dialysis, charted, 180, covariates = sessions)$mean[1], at_180)

  first <- as.POSIXct("2026-03-02 08:00", tz = "UTC")
  dated <- pk_fit(dialysis, transform(charted, TIME = first + 3600 * TIME))
  on_the_clock <- list(HD = list(
    start = first + 3600 * 49, every = as.difftime(c(2, 3), units = "days"), duration = as.difftime(4, units = "hours")
  ))
  expect_equal(latent_means(pk_forecast(dated, first + 3600 * 180, covariates = on_the_clock)), at_180)
})

test_that("advice waits for the sessions to come", {
  dialysed <- pk_fit(dialysis, charted)
  advise <- function(...) {
    pk_recommend(dialysed, "AUC24 in 70-120", start = 48, amounts = c(100, 260, 820), intervals = 48, ...)
  }
  expect_error(advise(), "HD switches in the records.*covariates = list\\(HD = 0\\)", class = "pkpred_records_error")
  expect_equal(advise(covariates = list(HD = list(start = 49, every = 48, duration = 4)))$regimen$amount, 260)
})

test_that("an expression follows the schedule, also once Python has forgotten the records", {
  model <- one_compartment("X", "X", 50)
  daily <- pk_fit(model, data.frame(TIME = 0, AMT = 100, II = 24, ADDL = 4, X = 2, WT = 50))
  twice <- pk_regimen(100, start = 120, every = 12)
  forecast <- pk_forecast(daily, 1200, twice, covariates = list(X = "daily_dose / WT"))
  forget()
  expect_equal(latent_means(forecast), 2 / expm1(4 / 50 * 12))
})

test_that("the first day after a transplant ends by itself", {
  grafted <- data.frame(
    TIME = c(0, 12, 23.5), AMT = c(3, 3, 0), DV = c(NA, NA, 12), DAY1 = 1,
    WT = 80, HT = 175, FEMALE = 0, HCT = 0.33, CYP3A5 = 0, PREDNISOLONE = 10
  )
  advice <- pk_recommend(pk_fit("tacrolimus/storset2014", grafted, seed = 1), "trough", seed = 1)
  expect_equal(advice$regimen$amount, 2.5)
})
