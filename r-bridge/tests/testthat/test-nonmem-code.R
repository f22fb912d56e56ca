# NONMEM's rules through R. The model has CL 4 and V 50, so 1,000 mg as a bolus gives 8.99 at 10 h.

control_stream <- function(pk = character(), y = "F + EPS(1)", options = "", step = "$ESTIMATION METHOD=1") {
  path <- tempfile(fileext = ".mod")
  writeLines(c(
    "$PROBLEM invented", "$INPUT ID TIME AMT DV", paste("$DATA absent.csv", options), "$SUBROUTINES ADVAN1 TRANS2",
    "$PK", "CL = 4 * EXP(ETA(1))", "V = 50", "S1 = V", pk, "$ERROR", paste("Y =", y), "$OMEGA 0.09", "$SIGMA 0.04", step
  ), path)
  path
}

at_ten <- function(path, times = c(0, 10)) {
  pk_predict(pk_model(path), data.frame(TIME = times, AMT = c(1000, 0)))$latent[2]
}

test_that("a log in another spelling is put on the natural scale, or refused", {
  expect_equal(at_ten(control_stream(y = "LOG(F) / LOG(10) + EPS(1)")), 20 * exp(-0.8))
  expect_error(at_ten(control_stream(y = "LOG(F + 1) + EPS(1)")), "logs of the prediction plus 1")
})

test_that("code for simulation runs in a simulation", {
  step <- "$SIMULATION (1 NEW) ONLYSIM"
  expect_equal(at_ten(control_stream("IF (ICALL.EQ.4) F1 = 0.5", step = step)), 10 * exp(-0.8))
  bounded <- c("IF (ICALL.EQ.4) THEN", "DO WHILE (ETA(1).GT.0.1)", "CALL SIMETA(ETA)", "ENDDO", "ENDIF")
  expect_error(at_ten(control_stream(bounded, step = step)), "line 11: CALL SIMETA is not supported")
})

test_that("TRANSLATE states the unit of time", {
  dates <- as.POSIXct(c("2024-03-01 08:00", "2024-03-11 08:00"), tz = "UTC")
  expect_equal(at_ten(control_stream(options = "TRANSLATE=(TIME/24)"), dates), 20 * exp(-0.8))
  expect_error(at_ten(control_stream(), dates), "units")
})
