PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# `make test PROGRAMS=1` also runs the examples, the pages of the manual and other whole programs.
MARKS := not slow$(if $(PROGRAMS),, and not program)

.PHONY: run test sweep arm lint generated

run: $(VENV)/.installed
	$(BIN)/python examples/char_lm.py --model rnn --seconds 30

test: lint
	$(BIN)/pytest -n 2 --dist worksteal -m "$(MARKS)"

sweep: $(VENV)/.installed-test
	$(BIN)/pytest -n 2 --dist worksteal -m slow

arm: $(VENV)/.installed-test
	VENV=$(VENV) .ci/arm -n 2 --dist worksteal

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --exclude generated .
	$(BIN)/mypy

generated: $(VENV)/.installed-test
	$(BIN)/pytest tests/test_generated.py --update-generated

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/.installed-test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable ".[test,examples]"
	touch $@ $(VENV)/.installed
