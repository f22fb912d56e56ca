model_file <- c(
  'name = "by_weight"', "[structure]", "compartments = 1", "[covariates]", "WT = {}", "[random]", 'names = ["eta"]',
  "omega = [0.1]", "[parameters]", 'CL = "WT / 70 * exp(eta)"', "V = 10", "[error]", "additive = 0.5"
)
study_file <- c(
  "patients = 4", "seed = 1", 'model = "model.toml"', 'target = "AUC24 in 100-300"', "reviews = [24]",
  "samples = [11]", "start = { amount = 100, every = 12 }", "[population]", 'table = "people.csv"', "[arms.own]",
  'rule = "halve"'
)
private <- data.frame(NAME = "Ada Quill", CHART = 7654321)
ward <- cbind(data.frame(ID = rep(1:2, each = 2), TIME = c(0, 5), AMT = c(100, NA), DV = c(NA, 6), WT = 70), private)
twice_daily <- pk_regimen("BSA * 50", start = 12, every = 12)

write_inputs <- function() {
  writeLines(model_file, "model.toml")
  writeLines(study_file, "study.toml")
  utils::write.csv(cbind(ward, BSA = 2), "ward.csv", row.names = FALSE, na = "")
  utils::write.csv(cbind(WT = c(60, 90), BSA = 2, private), "people.csv", row.names = FALSE)
}

seen <- function(x) {
  tables <- switch(class(x)[1],
    pkpred_simulation = list(pk_simulated_exposure(x, 0, 24), pk_patients(x), as.data.frame(x)),
    pkpred_model = ,
    pkpred_study = as.list(x),
    as.data.frame(x)
  )
  list(tables, grep("^(folder|unused columns):", utils::capture.output(print(x)), value = TRUE, invert = TRUE))
}

test_that("a result holds what it was made from, and no other column", {
  folder <- withr::local_tempdir()
  results <- withr::with_dir(folder, {
    write_inputs()
    rules <- list(halve = function(patient) patient$amount / 2)
    recorded <- pk_simulate("model.toml", "ward.csv", seed = 1)
    fitted <- pk_fit("model.toml", pk_subject("ward.csv", 1), seed = 1)
    list(
      recorded, pk_attainment(recorded, "AUC24 > 90 over 0-24"), pk_vpc("model.toml", "ward.csv", replicates = 20),
      pk_simulate("model.toml", "people.csv", twice_daily, 14, include = "CL"),
      pk_simulate("model.toml", list(table = "people.csv"), twice_daily, 14, patients = 3),
      pk_simulate("model.toml", "ward.csv", folder = "simulated"), pk_npde("model.toml", "ward.csv", replicates = 20),
      pk_stream_forecasts("model.toml", "ward.csv", 12, folder = "forecasts"), pk_read_study("forecasts"),
      pk_evaluate("model.toml", "ward.csv"), pk_load_model("model.toml"), pk_load_study("study.toml"),
      pk_run_study("study.toml", rules = rules), pk_run_study("study.toml", "trial", rules),
      pk_forecast(fitted, 14, twice_daily), pk_compare(fitted, list(twice_daily), "AUC24 > 90")
    )
  })
  saved <- serialize(results, NULL)
  expect_false(grepl("Quill|7654321", rawToChar(serialize(results, NULL, ascii = TRUE))))
  shown <- function(results) lapply(results, seen)
  before <- shown(results)

  withr::with_dir(folder, {
    writeLines(sub("V = 10", "V = 99", model_file), "model.toml")
    utils::write.csv(transform(ward, AMT = 9 * AMT), "ward.csv", row.names = FALSE, na = "")
    unlink("simulated", recursive = TRUE)
    pk_simulate("model.toml", "ward.csv", folder = "simulated")
    pk_simulate("model.toml", "ward.csv", seed = 1)
    expect_identical(shown(results[c(1, 6)]), before[c(1, 6)])
    forget()
    expect_identical(shown(unserialize(saved)), before)
  })
  unlink(folder, recursive = TRUE)
  forget()
  expect_identical(shown(unserialize(saved)), before)
})

test_that("an age is stored without the date of birth, and saving changes no number", {
  dated <- data.frame(
    TIME = c("2026-03-04 08:00", "2026-03-04 19:00"), AMT = c(1000, NA), DV = c(NA, 9), DOB = "1961-05-20", WT = 80,
    SCR = 1, FEMALE = 0, DIAL = 0
  )
  fitted <- pk_fit(vancomycin, dated, seed = 1)
  times <- as.POSIXct("2026-03-05 08:00", tz = "UTC")
  results <- list(fitted, pk_forecast(fitted, times), pk_simulate(vancomycin, dated, times = times))
  expect_false(grepl("1961-05|64\\.78", rawToChar(serialize(results, NULL, ascii = TRUE))))
  expect_equal(as.data.frame(fitted$records)$AGE[1], 64.8)
  before <- lapply(results, as.data.frame)
  forget()
  expect_identical(lapply(results, as.data.frame), before)
})

test_that("a NONMEM run opens without its files, and is checked only against those that it was read from", {
  folder <- withr::local_tempdir()
  control <- c(
    "$PROB", "$INPUT ID TIME AMT DV", "$DATA d.csv", "$SUB ADVAN1 TRANS2", "$PK", "CL=THETA(1)*EXP(ETA(1))", "V=10",
    "S1=V", "$ERROR", "Y=F+EPS(1)", "$THETA 1", "$OMEGA 0.1", "$SIGMA 1", "$TABLE PRED FILE=tab"
  )
  run <- withr::with_dir(folder, {
    writeLines(control, "run.mod")
    writeLines(c("1,0,100,0", "1,10,0,4"), "d.csv")
    writeLines(c("TABLE NO. 1", "PRED", "10", "3.6788"), "tab")
    pk_read_nonmem_run("run.mod")
  })
  expect_true(pk_check(run)$agrees)
  writeLines(sub("V=10", "V=20", control), file.path(folder, "run.mod"))
  expect_error(pk_check(run), "no longer give its model")
  unlink(folder, recursive = TRUE)
  expect_output(print(run), "NONMEM run")
  expect_within(pk_predict(run$model, run$records)$latent[2], 3.6788, 1e-4)
})

test_that("what a release saved with paths gives the numbers that it shows, or says that it reads the files", {
  withr::local_dir(withr::local_tempdir())
  write_inputs()
  as_released <- function(x, make, ...) {
    call <- list(key = paste(make, ...length()), make = make, arguments = list("model" = "model.toml", ..., seed = 1))
    attr(x, "state") <- c(attr(x, "state")[c(".r", "class", "format", "version")], call)
    x
  }
  simulation <- pk_simulate("model.toml", "ward.csv", seed = 1, folder = "rows")
  rows <- as.data.frame(simulation)$measured
  in_memory <- as_released(simulation, "simulate", subjects = "ward.csv")
  in_folder <- as_released(simulation, "simulate", subjects = "ward.csv", folder = "rows")
  check <- as_released(pk_vpc("model.toml", "ward.csv", seed = 1, replicates = 20), "vpc", records = "ward.csv")
  printed <- utils::capture.output(print(check))
  expect_warning(table <- as.data.frame(in_memory), "model.toml, ward.csv", class = "pkpred_finding_from_files")
  expect_identical(table$measured, rows)

  utils::write.csv(transform(ward, AMT = 9 * AMT), "ward.csv", row.names = FALSE, na = "")
  expect_identical(utils::capture.output(print(check)), printed)
  expect_identical(suppressWarnings(as.data.frame(in_folder))$measured, rows)
  writeLines(sub("V = 10", "V = 99", model_file), "model.toml")
  expect_error(as.data.frame(in_folder), "differ in model")
})

test_that("a simulation refuses a column that names an effect, and doses by ID", {
  withr::local_dir(withr::local_tempdir())
  write_inputs()
  expect_error(pk_simulate("model.toml", cbind(ward, eta = 0)), "columns = list(ETA = NULL)", fixed = TRUE)
  set_aside <- pk_read_records(cbind(ward, eta = 0), columns = list(ETA = NULL))
  expect_equal(nrow(as.data.frame(pk_simulate("model.toml", set_aside))), 2)
  expect_error(pk_simulate("model.toml", ward, list("1" = plan, "2" = plan)), "is a patient's ID")
})
