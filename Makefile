PYTHON ?= python3
BIN = .venv/bin
FIGURES = $(basename $(notdir $(wildcard analyses/papers/*.py)))

.PHONY: demo test lint docs analyses accuracy bench data browser-test package-test lowest-test

demo: .venv/with-examples
	$(BIN)/python -m analyses.demo

test: .venv/with-test,dask,examples
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/with-docs,examples
	$(BIN)/sphinx-build -q -W --keep-going docs docs/_build

analyses: .venv/with-examples
	for figure in $(FIGURES); do MPLBACKEND=agg $(BIN)/python -m analyses.papers.$$figure || exit 1; done

accuracy: .venv/with-examples
	$(BIN)/python -m analyses.benchmarks.realistic
	$(BIN)/python -m analyses.benchmarks.accuracy

bench: .venv/with-bench,examples
	$(BIN)/python -m analyses.benchmarks.speed

data: .venv/with-examples
	PATH="$(CURDIR)/$(BIN):$$PATH" sh data/make.sh

browser-test: .venv/with-dev
	$(BIN)/python -m pytest -q -m browser tests/test_browser.py

package-test: .venv/with-dev
	sh tests/package.sh $(BIN)/python

lowest-test:
	$(PYTHON) -m venv .venv-lowest
	sed -n 's/^    \([a-zA-Z0-9-]*\(\[.*\]\)\{0,1\}\)>=/\1==/p' setup.cfg | sed 's/\[.*\]//; s/,<.*//' > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install -q -c .venv-lowest/pins.txt ".[test,dask]"
	OPENBLAS_NUM_THREADS=1 .venv-lowest/bin/pytest -q -n 2

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: setup.cfg | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch "$@"
