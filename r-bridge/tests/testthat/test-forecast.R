normal_grid <- qnorm(ppoints(20000))

test_that("the worked values hold", {
  two <- pk_forecast_from_latent(c(4.8675, 4.5735), list(additive = 0.5))
  expect_within(pk_prob(two$measured, above = 4.5)$value, 0.6636, 5e-5)

  normal <- pk_forecast_from_latent(5 + 0.6 * normal_grid, c(additive = 0.4))
  expect_within(pk_sd(normal$measured)$value, 0.7211, 1e-4)
  expect_within(pk_prob(normal$measured, above = 5.5)$value, 0.244, 5e-4)
  expect_within(unlist(pk_variance_split(normal$measured)[c("var_parameter", "var_residual")]), c(0.36, 0.16), 1e-4)
  expect_within(pk_density(normal$measured, 4:6), dnorm(4:6, 5, sqrt(0.52)), 1e-4)

  skewed <- pk_forecast_from_latent(7 * exp(0.12 * normal_grid), list(log = 0.16))
  expect_within(pk_quantile(skewed$measured, 0.5)$value, 7, 1e-3)
  expect_within(pk_prob(skewed$measured, above = 6)$value, 0.780, 5e-4)
  expect_within(pk_mean(skewed$measured)$value, 7 * exp(0.2^2 / 2), 1e-4)

  fixed <- pk_forecast_from_latent(8, list(additive = 1))
  expect_identical(pk_sd(fixed$latent)$value, 0)
  expect_within(unlist(pk_interval(fixed$measured)[c("lower", "upper")]), qnorm(c(0.05, 0.95), 8), 1e-6)

  narrow <- pk_forecast_from_latent(5 + 0.3 * normal_grid, list(additive = 0.4))
  expect_within(pk_sd(narrow$measured)$value, 0.5, 1e-4)
})

test_that("the vancomycin troughs match grid integration", {
  model <- pk_model(list(
    structure = c(compartments = 2),
    random = list(names = c("e1", "e2", "e3"), omega = diag(c(0.147, 0.510, 0.282))),
    covariates = list(WT = list(), AGE = list(), SCR = list()),
    parameters = list(
      CL = "4.5 * ((140 - AGE) * WT / (72 * SCR) / 120)**0.8 * exp(e1)",
      V = "58.4 * WT / 70 * exp(e2)", VP = "38.4 * exp(e3)", Q = 6.5
    ),
    error = c(additive = 3.4, proportional = 0.227)
  ))
  fitted <- pk_fit(model, patient, seed = 1)
  plans <- lapply(c(500, 750, 1000), pk_regimen, start = 48, every = 12, count = 4, duration = 1)
  troughs <- lapply(plans, \(doses) summary(pk_forecast(fitted, 71.5, doses), above = 20))
  latent <- do.call(rbind, lapply(troughs, subset, kind == "latent"))
  measured <- do.call(rbind, lapply(troughs, subset, kind == "measured"))
  expect_within(latent$mean, c(16.50, 19.46, 22.43), 0.08)
  expect_within(c(latent$q5, latent$q95), c(10.0, 12.6, 15.1, 24.2, 27.6, 31.2), 0.3)
  expect_within(c(measured$q5, measured$q95), c(6.4, 8.5, 10.5, 28.4, 32.3, 36.4), 0.15)
  expect_within(measured$p_above, c(0.280, 0.440, 0.595), 0.006)
  compared <- pk_compare(fitted, plans, "AUC24 in 400-600 over 72-96")
  expect_within(compared$table$p_within, c(0.586, 0.554, 0.188), 0.015)
  expect_identical(compared$best, 1L)
})

test_that("a seed gives Python's numbers, however large it is", {
  path <- withr::local_tempfile(fileext = ".csv")
  write.csv(patient, path, row.names = FALSE, na = "")
  for (seed in list(7, 2^40, "18446744073709551615")) {
    digits <- format(seed, scientific = FALSE)
    wanted <- in_python(
      sprintf("posterior = pk.fit(pk.load_model('%s'), r'%s', seed=%s)", vancomycin, path, digits),
      "plan = pk.Regimen(750, start=48, every=12, count=4, duration=1)",
      sprintf("result = pk.forecast(posterior, [59.5, 71.5], plan, seed=%s).measured.draws()", digits)
    )
    fitted <- pk_fit(vancomycin, patient, seed = seed)
    expect_identical(fitted$seed, digits)
    expect_identical(pk_draws(pk_forecast(fitted, c(59.5, 71.5), plan, seed = seed)$measured), wanted)
  }
})

test_that("set.seed governs results, and a given seed leaves R's generator alone", {
  run <- function(seed) withr::with_seed(seed, pk_fit(vancomycin, patient) |> pk_forecast(60))
  expect_identical(run(1), run(1))
  expect_identical(pk_draws(run(1)$measured), pk_draws(run(1)$measured))
  expect_false(identical(pk_draws(run(1)$measured), pk_draws(run(2)$measured)))
  withr::local_seed(1)
  before <- .Random.seed
  pk_forecast(posterior, 60, seed = 1)
  expect_identical(.Random.seed, before)
})

test_that("draws and summaries have a column or a row for each time, in the order asked", {
  clearance <- c(0.5, 1, 2)
  forecast <- pk_posterior_from_draws(simple, bolus, data.frame(CL = clearance), weights = c(1, 1, 2)) |>
    pk_forecast(c(10, 2))
  exact <- 10 * exp(-outer(clearance, c(10, 2)) / 10)
  expect_equal(pk_weighted_draws(forecast$latent), list(values = exact, weights = c(1, 1, 2) / 4))
  expect_equal(pk_mean(forecast$latent)$value, drop(c(1, 1, 2) %*% exact) / 4)
  expect_equal(summary(forecast$latent)$mean, drop(c(1, 1, 2) %*% exact) / 4)
  ends <- pk_quantile(forecast$latent, c(0.01, 0.99))
  expect_identical(as.list(ends[c("time", "q")]), list(time = c(10, 10, 2, 2), q = c(0.01, 0.99, 0.01, 0.99)))
  expect_equal(ends$value, as.vector(exact[c(3, 1), ]))
  expect_identical(rbind(pk_sd(forecast$latent), pk_sd(forecast$measured))$label[2:3], c("latent SD", "measured SD"))
  expect_equal(pk_prob(forecast$latent, above = 3, joint = "all")$value, 0.5)
})

test_that("differential equations and several outputs work from a list", {
  model <- list(
    states = list(A = 0, M = 0), equations = list(A = "-0.1 * A", M = "0.1 * A - 0.3 * M"),
    outputs = list(parent = list(value = "A / 10"), metabolite = list(value = "M / 10"))
  )
  forecast <- pk_forecast(pk_fit(model, bolus), 5, output = "metabolite")
  expect_equal(pk_mean(forecast$latent)$value, 5 * (exp(-0.5) - exp(-1.5)), tolerance = 1e-5)
})

test_that("adherence and supposed covariates reach the forecast", {
  dose <- pk_regimen(100, start = 10)
  missed <- pk_forecast(pk_fit(simple, bolus), 20, dose, seed = 1, adherence = pk_adherence(missed = 0.5))
  expect_within(pk_mean(missed$latent)$value, 10 * exp(-2) + 5 * exp(-1), 0.1)
  level <- function(...) pk_mean(pk_forecast(posterior, 71.5, plan, ...)$latent)$value
  expect_gt(level(covariates = c(SCR = 3)), level() + 2)
  expect_identical(level(covariates = data.frame(TIME = 48, SCR = 3)), level(covariates = c(SCR = 3)))
})

test_that("an average mixes its models by their weights", {
  other <- pk_fit("vancomycin/thomson2009", patient, seed = 1)
  average <- pk_average(list(goti = posterior, thomson = other), c(1, 3))
  means <- vapply(list(posterior, other, average), \(x) pk_mean(pk_forecast(x, 60)$latent)$value, 0)
  expect_equal(means[3], sum(means[1:2] * c(0.25, 0.75)), tolerance = 1e-6)
  expect_identical(summary(average)$weight, average$weights)
  expect_identical(average$members[[2]], other)
})

test_that("a mode goes back into a prediction", {
  mode <- pk_find_mode(vancomycin, patient)
  expect_named(mode, c("ID", "eta_cl", "eta_v", "eta_vp"))
  expect_identical(pk_predict(vancomycin, patient, mode), pk_predict(vancomycin, patient, unlist(mode[-1])))
  expect_equal(pk_predict(simple, data.frame(TIME = c(0, 5), AMT = c(100, 0)), c(CL = 2))$latent, 10 * exp(0:-1))
})
