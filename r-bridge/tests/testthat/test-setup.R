test_that("loading starts no Python, and a Python without pkpred gives the fix", {
  bare <- withr::local_tempdir()
  python <- reticulate::py_exe()
  system2(python, c("-m", "venv", "--without-pip", shQuote(bare)))
  said <- run_r(
    bquote({
      setwd(.(bare))
      writeLines(paste(reticulate::py_available(), pk_available()))
      tryCatch(pk_list_models(), pkpred_setup_error = function(error) writeLines(conditionMessage(error)))
    }),
    env = c(RETICULATE_PYTHON = file.path(bare, "bin", "python"), PYTHONPATH = "")
  )
  expect_identical(said[1], "FALSE FALSE")
  expect_match(said[2], "cannot be loaded from .*pk_install")
})

test_that("sources in the working folder do not hide the installed package", {
  checkout <- withr::local_tempdir()
  dir.create(file.path(checkout, "pkpred"))
  writeLines("raise ImportError('not built')", file.path(checkout, "pkpred", "__init__.py"))
  expect_identical(run_r(bquote({
    setwd(.(checkout))
    writeLines(format(pk_available()))
  })), "TRUE")
})

test_that("a mismatched package and an old reticulate give the fix", {
  local_mocked_bindings(import_python = function() "9.9.9")
  expect_error(connect(), "Python package is 9.9.9.*pk_install", class = "pkpred_setup_error")
  local_mocked_bindings(reticulate_version = function() package_version("1.28"))
  expect_error(connect(), "1.28.*1.41.*install.packages", class = "pkpred_setup_error")
})

test_that("pip is never given a bare name", {
  withr::local_dir(withr::local_tempdir())
  expect_error(pk_install("pkpred"), "never installed by name", class = "pkpred_setup_error")
  dir.create("pkpred/pkpred", recursive = TRUE)
  file.create("pkpred/pkpred/version.py", "pkpred-1-py3-none-any.whl")
  expect_identical(requirement("pkpred", "report"), paste0(normalizePath("pkpred"), "[report]"))
  expect_identical(requirement("pkpred-1-py3-none-any.whl", NULL), normalizePath("pkpred-1-py3-none-any.whl"))
  expect_identical(requirement("https://host.invalid/p.git", NULL), "pkpred @ git+https://host.invalid/p.git")
  expect_identical(requirement("git@host.invalid:p.git", "a"), "pkpred[a] @ git+ssh://git@host.invalid/p.git")
  expect_error(pk_install("pkpred", envname = "./pkpred"), "neither empty", class = "pkpred_setup_error")
  expect_error(pk_install("pkpred", "./env", python = "no-such-python"), "3.11", class = "pkpred_setup_error")
})

test_that("a wheel goes to pip with its extras, and nothing is said of compiling", {
  withr::local_dir(withr::local_tempdir())
  wheel <- "my wheels/pkpred-1-cp311-abi3-win_amd64.whl"
  pythons <- c("env/bin/python", "env/Scripts/python.exe")
  for (path in c(wheel, pythons)) {
    dir.create(dirname(path), recursive = TRUE)
    file.create(path)
  }
  local_mocked_bindings(run = function(command, arguments, hint) setup_error(toString(arguments), ". ", hint))
  expect_message(
    expect_error(
      pk_install(wheel, "./env", extras = "report"),
      paste0("-m, pip, install, ", normalizePath(wheel), "[report]. A wheel must"),
      fixed = TRUE
    ),
    "^Installing into ./env.\n$"
  )
  url <- "https://host.invalid/pkpred-1-cp311-abi3-win_amd64.whl"
  expect_identical(requirement(url, "report"), paste("pkpred[report] @", url))
})

test_that("no name masks another package's", {
  exported <- getNamespaceExports("pkpred")
  expect_true(all(startsWith(exported, "pk_"))) # which no name of the tidyverse does
  others <- c("base", "stats", "utils", "methods", "ggplot2", "tibble", "posterior", "rxode2")
  expect_length(intersect(exported, unlist(lapply(others, getNamespaceExports))), 0)
})

test_that("bare reticulate takes whole doubles as integers and scalars as vectors", {
  pk <- reticulate::import("pkpred")
  fitted <- pk$fit(pk$load_model(vancomycin), pk$read_records(patient), seed = 1, draws = 4096)
  doses <- pk$Regimen(750, start = 48, every = 12, count = 4, duration = 1, compartment = 1)
  forecast <- pk$forecast(fitted, 71.5, doses, seed = 1, threads = 2)
  wanted <- pk_forecast(posterior, 71.5, plan, seed = 1)
  expect_identical(forecast$measured$draws(10), pk_draws(wanted$measured, 10))
  expect_equal(forecast$summary(0.5)$q50, summary(wanted, 0.5)$q50)
  choice <- pk$recommend(fitted, "AUC24 in 400-600", start = 48, amounts = 500, intervals = 12, count = 4)
  expect_identical(nrow(choice$table), 1L)
  one <- modifyList(simple, list(random = list(names = "eta", omega = 0.1), parameters = list(CL = "exp(eta)")))
  given <- pk$Posterior$from_draws(pk$Model$from_dict(one), list(TIME = 0, AMT = 100), list(eta = 0))
  expect_equal(as.vector(pk$forecast(given, 10)$latent$mean()$value), 10 * exp(-1))
})

test_that("reticulate manages Python only when py_require() names a source of pkpred", {
  checkout <- withr::local_tempdir()
  dir.create(file.path(checkout, "pkpred"))
  file.create(file.path(checkout, "pkpred", "version.py"))
  withr::local_envvar(RETICULATE_USE_MANAGED_VENV = NA)
  local_mocked_bindings(import_installed = function() stop("managed: ", Sys.getenv("RETICULATE_USE_MANAGED_VENV")))
  expect_managed <- function(packages, answer) {
    local_mocked_bindings(py_require = function() list(packages = c("numpy", packages)), .package = "reticulate")
    expect_error(import_python(), paste("managed:", answer))
  }
  sources <- c(
    checkout, paste0(checkout, "[report,excel]"), "pkpred[all] @ file:///src", "dist/pkpred-1-py3-none-any.whl",
    "git+https://host.invalid/pkpred.git@main"
  )
  for (source in sources) expect_managed(source, "yes")
  for (other in list(NULL, "pkpred", "pkpred>=0.1", "other @ file:///src", tempdir())) expect_managed(other, "no")
  expect_identical(Sys.getenv("RETICULATE_USE_MANAGED_VENV"), "")
})
