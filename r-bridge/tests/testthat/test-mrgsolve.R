# A file with CL 5 and V 50, whose own code begins on line 5.
mrgsolve_file <- function(main = "", more = character()) {
  path <- tempfile(fileext = ".cpp")
  start <- c("$PARAM TVCL = 5, V = 50", "$INPUT WT = 70, FORM = 1", '$PKMODEL cmt = "CENT"', "$MAIN double CL = TVCL;")
  writeLines(c(start, main, "$CAPTURE CP = CENT/V", more), path)
  path
}

at_ten <- function(path, form = 1) {
  rows <- data.frame(TIME = c(0, 10), AMT = c(100, 0), WT = 35, AGE = 80, FORM = form)
  pk_predict(pk_load_model(path), rows)$latent[2]
}

test_that("a file of mrgsolve gives mrgsolve's numbers", {
  expect_equal(at_ten(mrgsolve_file()), 2 * exp(-1))
  expect_equal(at_ten(mrgsolve_file(more = "$TABLE double Y = CENT;")), 2 * exp(-1))
  expect_equal(at_ten(mrgsolve_file("CL *= std::max(1, 3) / 2; self.tad();")), 2 * exp(-1))
  expect_equal(at_ten(mrgsolve_file("CL *= AGE / 40;", "$FIXED AGE = 20")), 2 * exp(-0.5))
  expect_equal(at_ten(mrgsolve_file("CL *= SIZE;", "$PREAMBLE double SIZE = WT / 35;")), 2 * exp(-2))
  expect_equal(at_ten(mrgsolve_file("if (NEWIND <= 1) double SIZE = WT / 70; CL *= SIZE;")), 2 * exp(-0.5))
  expect_equal(at_ten(mrgsolve_file("if (FORM == 1) F_CENT = 0.5;")), exp(-1))
  switching <- mrgsolve_file("double sw = self.mtime(5); if (TIME > 5) CL *= 2;")
  expect_equal(at_ten(switching), 2 * exp(-1.5), tolerance = 1e-4)
  tables <- as.list(pk_load_model(mrgsolve_file(more = c("$OMEGA @block F", "1 2 3", "$SET // nocb = FALSE"))))
  expect_equal(unlist(tables$random$omega), 1:3)
  expect_equal(tables$covariate_carry, "backward")
})

test_that("what mrgsolve has no one answer for is refused", {
  expect_error(at_ten(mrgsolve_file("CENT_0 = base; double base = 10;")), "line 5: base has no value")
  expect_error(at_ten(mrgsolve_file(more = "$SET nocb = FALSE")), "line 7: mrgsolve does not take nocb")
  expect_error(at_ten(mrgsolve_file("if (FORM == 1) F_CENT = 0.5;"), form = 1:2), "FORM changes from 1 to 2")
})
