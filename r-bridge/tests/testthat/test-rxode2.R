# What rxode2 makes of names, rows and order. The models are invented, and rxode2 itself solves each.

rows <- data.frame(
  id = 1, time = c(0, 0.7, 3, 12, 13.5, 30), amt = c(100, 0, 0, 50, 0, 0), evid = c(1, 0, 0, 1, 0, 0),
  WT = c(60, NA, 75, 90, 90, 50), X = 0, ka = 1.3
)

expect_solved_alike <- function(model, variable = "cp") {
  theirs <- suppressWarnings(suppressMessages(rxode2::rxSolve(model, rows, rtol = 1e-11, atol = 1e-13)))
  testthat::expect_equal(pk_predict(model, rows)$latent[rows$evid == 0], theirs[[variable]], tolerance = 1e-5)
}

test_that("plain code takes columns, the next row's covariates and the last dose's time as rxode2 does", {
  expect_solved_alike(rxode2::rxode2("
    nocb(WT)
    WT = 70
    d/dt(central) = -WT / 700 * central * (1 + (X > 0) * log(X))
    if (!is.na(amt)) td = t
    cp = central / 50 + t - td
  "))
})

# nolint start: object_name_linter, object_usage_linter. The names are rxode2's.
test_that("a function's linCmt, named arguments and endpoint are rxode2's", {
  expect_solved_alike(variable = "ipredSim", suppressMessages(rxode2::rxode2(function() {
    ini({
      s <- 0.1
    })
    model({
      A <- expit(WT / 70, high = 0.03)
      B <- 0.005
      alpha <- 1
      beta <- 0.1
      cp <- linCmt(A, B, alpha, beta, ka)
      cp ~ add(sd = s)
      cp <- cp * 1000
    })
  })))
})

test_that("a model with several endpoints keeps its units", {
  tables <- as.list(pk_model(function() {
    units <- list(time = "day", dosing = "mg", concentration = "ug/mL")
    ini({
      s <- 0.1
      u <- 0.2
    })
    model({
      d / dt(central) <- -0.1 * central
      Cc <- central / 50
      effect <- plogis(Cc)
      Cc ~ add(s)
      effect ~ add(u)
    })
  }))
  expect_identical(c(tables$units$time, tables$outputs$Cc$unit), c("day", "ug/mL"))
})
# nolint end

test_that("an expression in a list has R's arguments, remainders and ties", {
  volume <- function(text) {
    model <- list(structure = simple$structure, covariates = list(WT = list()), parameters = list(CL = 0, V = text))
    1 / pk_predict(model, data.frame(TIME = 0:1, AMT = 1:0, WT = 75))$latent[2]
  }
  texts <- c(
    "1.7 %% 0.1", "(WT / 75) %% 0.1", "round(WT / 30)", "round(WT / 500, digits = 1)", "log(WT, base = 2)",
    "plogis(scale = 9, WT, lower.tail = FALSE)", "ifelse(no = 2, WT > 80, yes = 3)"
  )
  for (text in texts) expect_equal(volume(text), eval(str2lang(text), list(WT = 75)), label = text)
  expect_error(volume("ifelse(TRUE, 2^2, WTT)"), "unknown name 'WTT'")
})
