#!/usr/bin/env bash
# Installs the R package into a temporary library and runs its tests. RETICULATE_PYTHON must have pkpred.
set -euo pipefail
source "$(dirname "$0")/packages.sh"

missing=$(missing_packages "${for_tests[@]}")
if [ -n "$missing" ]; then
    echo "The R package was NOT tested, because these R packages are not installed: $missing"
    [ -z "${CI:-}" ]
    exit
fi

R CMD INSTALL --no-docs --library="$scratch" "$package" > "$scratch/log" 2>&1 || { cat "$scratch/log"; exit 1; }
cp -R "$package/tests" "$scratch"
cd "$scratch/tests"
R_LIBS="$scratch${R_LIBS:+:$R_LIBS}" Rscript testthat.R
