#!/usr/bin/env bash
# R CMD check with its tests, examples and vignette; lintr; and whether the help pages are current.
# RETICULATE_PYTHON must have pkpred with all its extras.
set -euo pipefail
source "$(dirname "$0")/packages.sh"

missing=$(missing_packages "${for_tests[@]}" knitr lintr rmarkdown roxygen2)
[ -z "$missing" ] || { echo "These R packages are not installed: $missing"; exit 1; }

[ "$(locale charmap)" = UTF-8 ] || export LC_ALL=C.UTF-8 # or R CMD check warns
cd "$scratch"
cp -R "$package" source
R CMD build source
# Building has run the vignette. Nothing is looked up on the network.
export _R_CHECK_SYSTEM_CLOCK_=false _R_CHECK_CRAN_INCOMING_=false _R_CHECK_TESTS_NLINES_=0
mkdir -p repository/src/contrib && touch repository/src/contrib/PACKAGES
echo "options(repos = c(CRAN = 'file://$scratch/repository'))" > profile
R_PROFILE_USER="$scratch/profile" R CMD check --no-manual --no-vignettes pkpred_*.tar.gz
if grep -E '^Status:.*(ERROR|WARNING)' pkpred.Rcheck/00check.log; then exit 1; fi
grep -E 'FAIL 0 \| WARN 0 \| SKIP 0 \| PASS' pkpred.Rcheck/tests/testthat.Rout | tail -1 ||
    { cat pkpred.Rcheck/tests/testthat.Rout; echo "A test warned or was skipped."; exit 1; }

R_LIBS="$scratch/pkpred.Rcheck${R_LIBS:+:$R_LIBS}" Rscript -e '
    lints <- lintr::lint_package("source")
    print(lints)
    suppressMessages(roxygen2::roxygenise("source"))
    quit(status = length(lints) > 0)'
{ diff -r "$package/man" source/man && diff "$package/NAMESPACE" source/NAMESPACE; } ||
    { echo "The help is stale; run: Rscript -e 'roxygen2::roxygenise(\"r-bridge\")'"; exit 1; }
echo "The R package passed."
