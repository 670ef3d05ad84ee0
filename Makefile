PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export VIRTUAL_ENV := $(abspath $(VENV))
export PATH := $(BIN):$(PATH)
export PYO3_PYTHON := $(BIN)/python

.PHONY: demo test test-rust test-python test-slow lint format bench bench-short simulate fuzz wheel check-wheel build

demo: build
	python examples/demo.py

test: test-rust test-python

test-rust: $(VENV)/.build
	PYTHONPATH=tests python -m support.cluster cargo test --locked -p zenzip-core

PYTEST_ARGS ?= --numprocesses auto --maxprocesses 4 --dist loadfile
test-python: build $(VENV)/.test
	python -m pytest -m "not slow" $(PYTEST_ARGS)

# The soaks and the long waits. They run one at a time, because several measure idleness.
test-slow: build $(VENV)/.test
	python -m pytest -m slow

lint: build $(VENV)/.test $(VENV)/.lint
	ruff check .
	ruff format --check .
	mypy
	python -m mypy.stubtest zenzip._core
	lint-imports
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/targets/*.rs
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target -- -D warnings

format: $(VENV)/.lint
	ruff check --fix-only .
	ruff format .
	cargo fmt --all

bench: build $(VENV)/.bench
	python -m pip install --quiet "honker>=0.5" 2>/dev/null || true
	PYTHONPATH=tests python -m benches $(ARGS)
	python -m pytest benches/calls.py -q --benchmark-columns=median,ops --benchmark-sort=name

bench-short:
	$(MAKE) bench ARGS=--short

SEEDS ?= 20000
simulate:
	ZENZIP_SEEDS=$(SEEDS) cargo test --release -p zenzip-core --test simulation -- --nocapture

FUZZ_SECONDS ?= 180
TARGETS ?= cron rrule stored records
fuzz:
	cargo fuzz --version || cargo install --locked cargo-fuzz
	for target in $(TARGETS); do \
		cargo fuzz run --sanitizer none $$target -- -max_total_time=$(FUZZ_SECONDS) -dict=fuzz/words.dict || exit 1; \
	done

wheel: $(VENV)/.build
	rm -rf dist
	maturin build --release --locked --out dist

# INSTALL may also be a source package, or git+file://$(CURDIR).
INSTALL ?= dist/*.whl
check-wheel: wheel $(VENV)/.test
	clean=$$(mktemp -d) && trap 'rm -rf "$$clean"' EXIT && \
	$(PYTHON) -m venv "$$clean" && "$$clean/bin/python" -m pip install --quiet $(INSTALL) && \
	"$$clean/bin/zenzip" next @daily && \
	ZENZIP_TEST_PYTHON="$$clean/bin/python" python -m pytest -q tests/test_examples.py -k readme

build: $(VENV)/.build
	maturin develop --release --locked --quiet >/dev/null

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"

# One marker for each dependency group of pyproject.toml.
.PRECIOUS: $(VENV)/.%
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
