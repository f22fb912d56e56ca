# W1 from R against rxode2, and what R adds to a small forecast or fit. Prints best wall times in ms, as JSON.
# Run from the repository root, with RETICULATE_PYTHON set: Rscript benchmarks/from_r.R

own_library <- tempfile()
dir.create(own_library)
install.packages("r-bridge", own_library, repos = NULL, type = "source", quiet = TRUE)
library(pkpred, lib.loc = own_library)

# Each run has its own seed, so none can reuse another's result.
best <- function(work, runs) {
  min(vapply(seq_len(runs), function(seed) {
    start <- Sys.time()
    work(seed)
    1000 * as.double(Sys.time() - start, units = "secs")
  }, 0))
}

set.seed(1)
draws <- as.data.frame(lapply(c(CL = 4.5, V = 58, Q = 6.5, VP = 38), \(median) rlnorm(10000, log(median), 0.3)))
times <- seq(1.68, 168, length.out = 100)

model <- pk_model(list(structure = list(compartments = 2), error = list(additive = 1, proportional = 0.2)))
records <- pk_read_records(data.frame(TIME = 0, AMT = 1000, DUR = 1, II = 12, ADDL = 13))
w1_pkpred <- function(seed) {
  forecast <- pk_posterior_from_draws(model, records, draws) |> pk_forecast(times, seed = seed, threads = 1)
  list(latent = pk_draws(forecast$latent), measured = pk_draws(forecast$measured))
}

solved <- suppressMessages(rxode2::rxode2("C = linCmt(CL, V, Q, VP)"))
events <- rxode2::et(amt = 1000, dur = 1, ii = 12, addl = 13) |> rxode2::et(time = times)
w1_rxode2 <- function(seed) {
  rows <- rxode2::rxSolve(solved, draws, events, cores = 1, returnType = "data.frame", addDosing = FALSE)
  latent <- matrix(rows$C, ncol = length(times), byrow = TRUE)
  set.seed(seed)
  list(latent = latent, measured = latent + sqrt(1 + (0.2 * latent)^2) * rnorm(length(latent)))
}

ours <- w1_pkpred(1)
theirs <- w1_rxode2(1)
disagreement <- max(abs(ours$latent / theirs$latent - 1))
stopifnot(disagreement < 1e-6, abs(sd(ours$measured - ours$latent) / sd(theirs$measured - theirs$latent) - 1) < 0.01)
rm(ours, theirs)

few <- draws[1:4000, ]
small <- pk_posterior_from_draws(model, records, few)
plan <- pk_regimen(750, start = 48, every = 12, count = 4, duration = 1)
small_r <- function(seed) pk_prob(pk_forecast(small, 71.5, plan, seed = seed)$measured, above = 20)$value

path <- tempfile()
pk_save(small, path)
python <- reticulate::py_run_string("
import time
import pkpred as pk

def small(path, runs):
    posterior, plan = pk.load(path), pk.Regimen(750, start=48, every=12, count=4, duration=1)
    taken = []
    for seed in range(runs):
        start = time.perf_counter()
        value = pk.forecast(posterior, 71.5, plan, seed=seed).measured.prob(above=20).value
        taken.append(time.perf_counter() - start)
    return {'ms': 1000 * min(taken), 'value': value[0]}
")$small(path, 200L)
stopifnot(python$value == small_r(1))

patient <- pk_example_patient()
vancomycin <- pk_model("vancomycin/goti2018")
fit_r <- function(seed) pk_fit(vancomycin, patient, seed = seed)
fit_python <- reticulate::py_run_string("
def small_fit(columns, runs):
    model, taken = pk.load_model('vancomycin/goti2018'), []
    for seed in range(runs):
        start = time.perf_counter()
        pk.fit(model, columns, seed=seed)
        taken.append(time.perf_counter() - start)
    return 1000 * min(taken)
")$small_fit(as.list(as.data.frame(patient)), 200L)

found <- c(
  w1_pkpred = best(w1_pkpred, 30), w1_rxode2 = best(w1_rxode2, 4), w1_disagreement = disagreement,
  small_r = best(small_r, 200), small_python = python$ms, fit_r = best(fit_r, 200), fit_python = fit_python
)
cat("{", toString(sprintf('"%s": %.4g', names(found), found)), "}\n", sep = "")
