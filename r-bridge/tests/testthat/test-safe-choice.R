vancomycin_man <- function(trough = 15) {
  chart <- data.frame(
    TIME = c(0, 47.5), AMT = c(1000, 0), DUR = c(1, 0), II = c(12, 0), ADDL = c(3, 0), DV = c(NA, trough),
    AGE = 65, WT = 80, SCR = 1, FEMALE = 0, DIAL = 0
  )
  pk_fit("vancomycin/goti2018", chart, seed = 1)
}

test_that("a one-sided aim takes the lowest dose, within the model's limit until that is replaced", {
  man <- vancomycin_man()
  advice <- suppressWarnings(pk_recommend(man, "AUC24/MIC 1 > 400"))
  expect_identical(c(advice$regimen$amount, advice$regimen$every), c(1000, 12))
  expect_match(advice$statement, "Risk of too much")
  aim <- "P(AUC24/MIC 2 > 400) >= 0.8"
  expect_null(suppressWarnings(pk_recommend(man, aim))$regimen)
  expect_gt(suppressWarnings(pk_recommend(man, aim, max_exposure = "none"))$probability$value, 0.8)
})

test_that("a vector in a list of amounts or intervals is a cycle", {
  advice <- suppressWarnings(
    pk_recommend(vancomycin_man(), "auc", amounts = list(c(1000, 2000)), intervals = list(c(48, 48, 72), 24))
  )
  expect_length(advice$regimens, 2)
  expect_equal(unlist(advice$regimens[[1]]$amount), c(1000, 2000))
  expect_equal(unlist(advice$regimens[[1]]$every), c(48, 48, 72))
})

test_that("a statement of timing leads with a level that shows no drug", {
  expect_match(suppressWarnings(pk_time_below(vancomycin_man(0), 5))$statement, "^Check the data first")
})
