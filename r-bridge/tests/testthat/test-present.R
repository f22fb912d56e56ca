thrice_weekly <- data.frame(TIME = rep(168 * 0:2, each = 3) + c(0, 48, 96), AMT = 100)
advise <- function(model, records, every) {
  pk_recommend(pk_fit(model, records), "AUC24 in 1-9000", amounts = 100, intervals = every, hold = 0)
}

test_that("the present regimen is the cycle that the doses prove", {
  orders <- data.frame(TIME = c(0, 12, 239.5), AMT = c(3, 2, 0), II = c(24, 24, 0), ADDL = c(9, 9, 0))
  advice <- advise(simple, orders, 12)
  expect_identical(advice$present$regimen, "3 and 2 mg in turn every 12 h")
  expect_equal(advice$present_regimen$amount, c(3, 2))
  expect_equal(advice$regimen$start, 240)
  weekly <- advise(simple, thrice_weekly, 56)
  expect_equal(weekly$present_regimen$every, c(48, 48, 72))
  expect_equal(weekly$regimen$start, 504)
})

test_that("the statement says when the next dose is due if no cycle proves it", {
  induction <- advise(simple, data.frame(TIME = 168 * c(0, 2, 6, 14), AMT = 100), 1344)
  expect_null(induction$present_regimen)
  expect_match(induction$statement, "due at 3696 h, since the doses show no cycle twice")
  expect_match(advise(simple, thrice_weekly, 24)$statement, "due at 456 h, since the advised interval is shorter")
})

test_that("a ward's table shows cycles and holds", {
  held <- data.frame(ID = 2, TIME = 12 * 0:5, AMT = 100, STATUS = rep(c("Given", "Held"), each = 3))
  ward <- rbind(cbind(ID = 1, thrice_weekly, STATUS = "Given"), held)
  table <- pk_recommend_many(simple, ward, "AUC24 in 30-50", amounts = 100, intervals = 56)
  expect_identical(table$present, c("100 mg every 48, 48 and 72 h in turn", "on hold; last 100 mg"))
})
