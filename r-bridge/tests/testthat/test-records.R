doses <- data.frame(
  MRN = 7, `Given at` = c("13/01/2026 08:00", "13/01/2026 09:00", "13/01/2026 20:00"),
  Drug = c("Vancomycin", "Meropenem", "Vancomycin"), Dose = c(2000, 1000, 1000), Status = c("Given", "Given", "Held"),
  check.names = FALSE
)
labs <- data.frame(
  MRN = 7, Collected = "13/01/2026 19:00", Test = c("Vancomycin trough", "Creatinine"), Result = c(17, 88.4),
  Unit = c("mg/L", "umol/L")
)
people <- data.frame(MRN = 7, DOB = as.Date("1961-01-13"), Sex = factor("M"), Weight = 80, Name = "private")

test_that("a ward's tables give the forecast of the one clean table", {
  expect_error(pk_read_records(list(doses, labs, people)), "several drugs", class = "pkpred_records_error")
  records <- pk_read_records(list(doses, labs, people), keep = c(Drug = "Vancomycin"), fill = list(DIAL = 0, DUR = 2))
  expect_output(print(records), "1 with a dose not given")
  clean <- data.frame(
    TIME = c(0, 11), AMT = c(2000, NA), DUR = c(2, NA), DV = c(NA, 17), SCR = 1, AGE = 65, WT = 80, FEMALE = 0, DIAL = 0
  )
  forecasts <- lapply(list(records, clean), function(x) pk_forecast(pk_fit("vancomycin/goti2018", x, seed = 1), 24))
  expect_equal(summary(forecasts[[1]])$mean, summary(forecasts[[2]])$mean, tolerance = 0.005)
  expect_equal(forecasts[[1]]$conditions[["unused columns"]], "1 that was not stored")
})

test_that("codes settle a route, and predict says that a parameter's column is unused", {
  model <- list(structure = list(compartments = 1, absorption = TRUE), parameters = list(CL = 2, V = 30, KA = 0.5))
  rows <- data.frame(TIME = c(0, 1, 24), DUR = c(1, NA, 0), DOSE = c(100, NA, 100), ADM = c(2, NA, 1))
  expect_error(pk_read_records(rows), "several routes", class = "pkpred_records_error")
  codes <- list(ADM = c("1" = "depot", "2" = "central"))
  expect_equal(pk_predict(model, pk_read_records(rows, codes = codes))$latent[2], 3.2247, tolerance = 1e-4)
  withr::local_options(pkpred.findings = TRUE)
  expect_warning(pk_predict(model, data.frame(TIME = 0, AMT = 100, CL = 5)), "values")
})

test_that("a dose that was not given shows in the data frame of the records", {
  records <- pk_read_records(data.frame(TIME = c(0, 12, 24), EVID = 1, AMT = c(1000, 0, 1000)))
  expect_identical(as.data.frame(records)$STATUS, c("given", "held", "given"))
})
