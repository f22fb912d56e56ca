# Makes each call of calls.R in the folder given, and prints what test_remedies.py compares.

folder <- commandArgs(TRUE)
library(pkpred, lib.loc = folder)
for (call in parse(file.path(folder, "calls.R"), encoding = "UTF-8")) {
  rows <- tryCatch(as.data.frame(eval(call)), pkpred_error = function(error) NULL)
  if (is.null(rows)) {
    cat("null\n")
  } else {
    cat(sprintf("[%d, %d, %.6f, %d]\n", nrow(rows), ncol(rows), sum(rows$AMT), sum(!is.na(rows$DV))))
  }
}
