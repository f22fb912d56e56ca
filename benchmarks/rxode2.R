# Times the workloads in rxode2 on one thread. Usage: Rscript rxode2.R FOLDER
# It reads the draws and times that run.py left in FOLDER, and leaves its values and times (ms) there.
suppressPackageStartupMessages(library(rxode2))
setRxThreads(1)
folder <- commandArgs(trailingOnly = TRUE)[1]
read <- function(name) utils::read.csv(file.path(folder, paste0(name, ".csv")))
sampled <- read("times")$time
timings <- list()

best <- function(name, work, repeats = 3) {
  seconds <- Inf
  for (i in seq_len(repeats)) seconds <- min(seconds, system.time(result <- work())[["elapsed"]])
  timings[[name]] <<- 1000 * seconds
  writeBin(as.vector(result), file.path(folder, paste0(name, ".bin")))
}

solve <- function(model, draws, events, ...) {
  solved <- rxSolve(model, draws, events, cores = 1, returnType = "data.frame", addDosing = FALSE, ...)
  matrix(solved$y, nrow = length(sampled))
}

# W1 goes through both of rxode2's solvers, and the faster one counts.
w1 <- read("w1")
infusions <- et(amt = 1000, dur = 1, ii = 12, addl = 13) |> et(time = sampled)
forms <- list(
  w1_solved = rxode2("y <- linCmt(CL, V, Q, VP)"),
  w1_integrated = rxode2("
    d/dt(central) <- -(CL + Q) / V * central + Q / VP * peripheral
    d/dt(peripheral) <- Q / V * central - Q / VP * peripheral
    y <- central / V")
)
for (name in names(forms)) {
  best(name, function() {
    latent <- solve(forms[[name]], w1, infusions)
    measured <- latent + sqrt(1 + (0.2 * latent)^2) * stats::rnorm(length(latent))
    stopifnot(length(measured) == length(latent))
    latent
  })
}

w2 <- read("w2")
oral <- et(amt = 150, ii = 12, addl = 13) |> et(time = sampled)
saturable <- rxode2("
  y <- central / V
  d/dt(depot) <- -KA * depot
  d/dt(central) <- KA * depot - VMAX * y / (KM + y)")
best("w2", function() solve(saturable, w2, oral, rtol = 1e-6))

written <- rxode2("
  cleared <- VMAX * (central / V) / (KM + central / V)
  d/dt(gut1) <- -KA * gut1
  d/dt(gut2) <- KA * (gut1 - gut2)
  d/dt(gut3) <- KA * (gut2 - gut3)
  d/dt(central) <- KA * gut3 - cleared
  d/dt(metabolite) <- cleared - 0.1 * metabolite
  d/dt(response) <- 10 * (1 - metabolite / (100 + metabolite)) - 0.1 * response
  response(0) <- 100
  y <- response")
best("written", function() solve(written, w2, oral, rtol = 1e-6), repeats = 2)

# The mode alone of the trough_only case: one level of 14.2 at 35.5 h.
one <- rxode2("cl <- 4 * exp(eta_cl); v <- 50 * exp(eta_v); y <- linCmt(cl, v)")
history <- et(amt = 1000, rate = 1000, ii = 12, addl = 5) |> et(time = 35.5)
objective <- function(eta) {
  y <- rxSolve(one, c(eta_cl = eta[1], eta_v = eta[2]), history, returnType = "data.frame", addDosing = FALSE)$y
  variance <- 0.5^2 + (0.15 * y)^2
  log(variance) + (14.2 - y)^2 / variance + sum(eta^2 / c(0.09, 0.04))
}
best("mode", function() stats::optim(c(0, 0), objective, method = "BFGS")$par)

utils::write.csv(data.frame(name = names(timings), ms = unlist(timings)), file.path(folder, "timings.csv"))
cat(as.character(utils::packageVersion("rxode2")))
