PYTHON ?= python3
VENV ?= .venv
LOWEST ?= .venv-lowest
BIN = $(VENV)/bin

.PHONY: demo test test-lowest lint

demo: $(VENV)/.demo
	$(BIN)/probface demo

test: $(VENV)/.test
	$(BIN)/pytest -n 2 --dist loadfile

# The oldest release of each dependency that pyproject.toml allows.
test-lowest: $(VENV)/.test $(LOWEST)/.test
	$(BIN)/uv pip freeze -q --python $(LOWEST) > $(LOWEST)/lowest.txt
	$(BIN)/uv pip freeze -q --python $(VENV) > $(LOWEST)/usual.txt
	@if grep -qFxvi -f $(LOWEST)/usual.txt $(LOWEST)/lowest.txt; \
	then $(LOWEST)/bin/pytest -n 2 --dist loadfile; \
	else echo "the oldest releases allowed are those that 'make test' uses"; fi

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

$(LOWEST)/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[test]'
	touch $@
