# Sourced by test.sh and check.sh. Prints those of the named R packages that are not installed.
missing_packages() {
    Rscript -e 'cat(Filter(function(p) !nzchar(system.file(package = p)), commandArgs(TRUE)))' "$@"
}

for_tests=(reticulate testthat ggplot2 posterior processx rxode2 tibble withr)
package=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
