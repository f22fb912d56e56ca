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

# The R examples that show no output: each page's in one session, in an empty folder. printed.py checks the others.
for page in "$package"/../docs/{,reference/}*.md; do
    cd "$(mktemp -d "$scratch/page.XXXXXX")"
    awk '/^```/ { inside = ($0 == "```r"); next } inside' "$page" > examples.R
    [ -s examples.R ] || continue
    R_LIBS="$scratch${R_LIBS:+:$R_LIBS}" Rscript examples.R > log 2>&1 || { cat log; exit 1; }
    echo "The R examples of $(basename "$page") ran."
done
"${RETICULATE_PYTHON:-python3}" "$package/../docs/tutorial/printed.py" check --language r
