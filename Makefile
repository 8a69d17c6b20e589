# Every target makes the virtual environment that it needs, so a fresh clone needs no set-up.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
# The test tools are compiled to bytecode as they are used: doing it all at once takes minutes.
unexport PYTHONDONTWRITEBYTECODE

BUILD_TOOLS := cmake ninja PyYAML scikit-build-core scipy-openblas32
# The package points at src/, and `make build` puts the compiled and generated files there.
INSTALL = $(BIN)/python -m pip install --quiet --no-build-isolation -Cwheel.cmake=false --editable
CPP_FILES = $(shell find csrc tests -name '*.cc' -o -name '*.h')

.PHONY: build demo test test-full oclgrind sanitize fuzz lint format bench chart docs clean
.PHONY: check-install check-aarch64

build: $(VENV)/.has-base
	@test -f build/build.ninja || $(BIN)/cmake -S . -B build -G Ninja --log-level=WARNING \
		-DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE=$(BIN)/python
	@MAKEFLAGS= $(BIN)/cmake --build build
	@$(BIN)/cmake --install build --prefix src >/dev/null
	@$(BIN)/python -m compileall -q src

demo: $(VENV)/.has-plot build
	$(BIN)/proa demo

test: lint
	$(BIN)/pytest -n auto

test-full: lint
	$(BIN)/pytest -n auto --full

# Needs Oclgrind, which is Debian's package `oclgrind`.
oclgrind: $(VENV)/.has-test build
	oclgrind --data-races --uniform-writes --check-api \
		$(BIN)/python -m pytest -n auto --full -m oclgrind tests/opencl

sanitize: $(VENV)/.has-test
	@MAKEFLAGS= tools/sanitize.sh $(ARGS)

FUZZ_SECONDS ?= 60
fuzz: $(VENV)/.has-test $(VENV)/.has-fuzz build
	$(BIN)/python -m tests.fuzz.search --seconds $(FUZZ_SECONDS) $(ARGS)

lint: $(VENV)/.has-base
	@$(MAKE) --no-print-directory -j2 $(VENV)/.has-test build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)

format: $(VENV)/.has-test
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(CPP_FILES)

bench: $(VENV)/.has-bench build
	$(BIN)/python -m benchmarks $(ARGS)

chart: $(VENV)/.has-plot
	$(BIN)/python -m benchmarks.chart docs/benchmarks.svg

docs: build
	cp build/ops.md docs/ops.md
	$(BIN)/python -m proa.compat._coverage > docs/pytorch-coverage.md

check-install:
	$(PYTHON) tools/check_install.py

check-aarch64: $(VENV)/.has-test build
	tools/check_aarch64.sh $(ARGS)

clean:
	git clean -fdX -e '!/$(VENV)/' -- build src docs

$(VENV)/.has-base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=23.1' $(BUILD_TOOLS)
	$(INSTALL) .
	@touch $@

$(VENV)/.has-test: INSTALL_OPTIONS := --no-compile
$(VENV)/.has-%: $(VENV)/.has-base
	$(INSTALL) '.[$*]' $(INSTALL_OPTIONS)
	@touch $@
