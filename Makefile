PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
KERNELS := $(wildcard src/*.* src/*/*) setup.py
IN_PARALLEL := --numprocesses auto --maxprocesses 4

.PHONY: demo test quick lint site tutorial bench bench-avx2 validate sanitize oldest packaging clean
.PHONY: wheels wine test-windows bench-windows

demo: .venv/installed
	$(BIN)/pkpred demo

test: .venv/installed
	$(BIN)/pytest $(IN_PARALLEL)
	@if command -v Rscript > /dev/null; then \
		RETICULATE_PYTHON="$(CURDIR)/$(BIN)/python" bash r-bridge/tools/test.sh; \
	else echo "R is not installed, so the R package was NOT tested."; fi

# The Python tests that are not marked as slow.
quick: .venv/installed
	$(BIN)/pytest -q -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint src/*.pyx src/*.pxi src/*/*.pxi
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a web site, from build/site/index.html. A broken link or a page left out is an error.
site: .venv/installed
	$(BIN)/sphinx-build -q -E --fail-on-warning -c docs/site -d build/doctrees . build/site
	cp build/site/README.html build/site/index.html

# Rewrites the printed output and the plots of the tutorials and recipes. It needs R, with reticulate and ggplot2.
tutorial: .venv/installed
	$(BIN)/python docs/tutorial/printed.py refresh

# Speed and memory, as ratios from one run. The comparisons with rxode2 need it on Rscript's library path.
bench: .venv/installed
	RETICULATE_PYTHON="$(CURDIR)/$(BIN)/python" $(BIN)/python benchmarks/run.py $(ARGS)

# The same as on a laptop, where the processor also has AVX-512. The names of NumPy's features are those of 2.4.
bench-avx2:
	PKPRED_KERNELS=avx2 NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR" $(MAKE) bench

# The figures of docs/validation.md.
validate: .venv/installed
	$(BIN)/python benchmarks/validation.py
	$(BIN)/python benchmarks/safety.py

# The kernels' tests under AddressSanitizer and UBSan, in a copy of the package (GCC on Linux).
sanitize: .venv/installed
	bash .ci/sanitize $(ARGS)

# The tests on the oldest NumPy, SciPy, pandas and ArviZ that pyproject.toml allows.
oldest:
	$(PYTHON) -m venv build/oldest
	build/oldest/bin/pip install -q -e ".[test]" "numpy==2.0.*" "scipy==1.13.*" "pandas==2.2.2" "arviz==0.22.*"
	build/oldest/bin/pytest $(IN_PARALLEL) $(ARGS)

# A wheel built from the sdist, and an install from a git URL, each run outside the checkout.
packaging: .venv/installed
	bash .ci/packaging

# Wheels for Linux and Windows on x86-64, in dist/. It runs on Linux, and needs micromamba.
wheels:
	PYTHON="$(PYTHON)" bash .ci/wheels linux windows

# Installs a new Windows wheel under Wine, for the two targets below.
wine:
	@command -v wine > /dev/null || { echo "Install Wine 8 or later. On Debian: apt-get install wine wine64"; exit 1; }
	PYTHON="$(PYTHON)" bash .ci/wheels windows
	bash .ci/wine/install

# The tests on the Windows wheel. ARGS are pytest's, as in ARGS="tests/cli -x".
test-windows: wine
	bash .ci/wine/test $(IN_PARALLEL) $(ARGS)

# W1 and W2 on the Windows wheel, against their times on Linux.
bench-windows: wine .venv/installed
	$(BIN)/python benchmarks/windows.py

clean:
	rm -rf .venv build dist *.egg-info pkpred/_kernels/*.so pkpred/_kernels/*.pyd

.venv/installed: pyproject.toml $(KERNELS)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
