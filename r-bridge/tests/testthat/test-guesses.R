# CL 4 L/h and V 50 L. An hour after 1,000 mg began, a bolus gives 18.46, and infusions of 1 and 2 h 19.22 and 9.61.
infused <- list(structure = list(compartments = 1), parameters = list(CL = 4, V = 50), error = list(additive = 1))
oral <- modifyList(infused, list(structure = list(absorption = TRUE), parameters = list(KA = 1)))
course <- function(...) data.frame(TIME = 0:1, AMT = c(1000, NA), Level = c(NA, 9), ..., check.names = FALSE)
at_one <- function(records, model = infused) pk_predict(model, records)$latent[2]
refusal <- function(code, message) testthat::expect_error(code, message, class = "pkpred_records_error")

test_that("a word or a column is understood, or refused with its remedy", {
  expect_within(at_one(course(DUR = c(1, NA), ROUTE = "INTRAVENOUS DRIP"), oral), 19.22, 0.01)
  expect_within(at_one(course(ADOSEDUR = c(2, NA))), 9.61, 0.01)
  refusal(at_one(course(ROUTE = "NASOGASTRIC")), 'codes = list\\(ROUTE = list\\("nasogastric" = "central"')
  refusal(at_one(course(Laufzeit = c(2, NA))), 'columns = list\\(DUR = "Laufzeit"')
  refusal(at_one(course(Comment = c("not given - NPO", NA))), "which rows took place")
  refusal(at_one(course(DURATION = 5)), "may describe the patient")
  refusal(at_one(course(CMT = c(NA, "peripheral"))), "one output")
})

test_that("a harmless column is read", {
  harmless <- list(
    course(ID = 1, SEX = c("M", "F"), AGE = c(45, 44)), course(ID = 1, SEX = c(1, -99)), course(Unit = "ICU"),
    course(`Dose (mg/kg)` = c(12.5, NA)), course(`Infusion volume (mL)` = c(250, NA)),
    course(`Noradrenaline rate` = c(0.1, NA)), course(`Concentration (mg/mL)` = c(5, NA)),
    course(Culture = c("Blood", "Urine"))
  )
  expect_within(vapply(harmless, at_one, 0), rep(18.46, 8), 0.01)
  spaced <- list(TIME = c("2026-01-13 08:00", "2026-01-13 20:00"), AMT = 1000, `Infusion time (min)` = 60)
  expect_equal(NROW(pk_read_records(spaced)$findings), 0)
})

test_that("a dose among repeats is refused until overlap settles it", {
  orders <- data.frame(TIME = c(0, 24), AMT = c(100, 75), II = 12, ADDL = c(9, 1))
  refusal(pk_read_records(orders), 'overlap = "replace"')
  expect_equal(as.data.frame(pk_read_records(orders, overlap = "replace"))$ADDL, c(1, 1))
  expect_equal(as.data.frame(pk_read_records(orders, overlap = "add"))$ADDL, c(9, 1))
})

test_that("a dose that each analyte repeats is one dose", {
  analytes <- data.frame(TIME = c(0, 1), AMT = c(100, NA), DV = c(NA, 3), Analyte = rep(c("parent", "M1"), each = 2))
  expect_equal(sum(as.data.frame(pk_read_records(analytes, keep = c(Analyte = "M1")))$AMT), 100)
})
