PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
RELEASED = b8414f0

.PHONY: demo test test-all bench bench-scale drill-ha drill-faults drill-container lint format lock reference screenshots translations

demo: .venv-local/installed
	.venv-local/bin/ql3 demo $(ARGS)

test: $(VENV)/installed
	$(BIN)/python -m pytest --numprocesses auto --dist worksteal -m "not (slow or postgresql or gunicorn)" $(ARGS)

test-all: $(VENV)/installed
	$(BIN)/python -m pytest --numprocesses auto --dist worksteal --real-processes $(ARGS)

drill-ha: $(VENV)/installed
	$(BIN)/python -m drills.failover

drill-faults: $(VENV)/installed
	$(BIN)/python -m drills.faults $(ARGS)

drill-container: $(VENV)/installed .venv-manifests/installed
	$(BIN)/python -m drills.container $(ARGS)

bench: $(VENV)/installed .venv-local/installed .venv-server/installed \
		.venv-released-local/installed .venv-released-server/installed
	$(BIN)/python -m benchmarks.peers $(ARGS)
	$(BIN)/python -m benchmarks.distances
	$(BIN)/python -m benchmarks.large_requests
	$(BIN)/python -m benchmarks.embeddings

bench-scale: $(VENV)/installed .venv-server/installed
	$(BIN)/python -m benchmarks.features
	$(BIN)/python -m benchmarks.verdicts
	$(BIN)/python -m benchmarks.execution_scale
	$(BIN)/python -m benchmarks.user_scale
	$(BIN)/python -m benchmarks.package_scale
	$(BIN)/python -m benchmarks.package_scale --postgresql
	$(BIN)/python -m benchmarks.audit_scale
	$(BIN)/python -m benchmarks.audit_scale --postgresql
	$(BIN)/python -m benchmarks.prune_scale
	$(BIN)/python -m benchmarks.prune_scale --postgresql

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	QL3_ROOT=/nonexistent QL3_DATABASE_URL= $(BIN)/python -W "ignore:Got an error checking" \
		manage.py makemigrations --check --dry-run

format: $(VENV)/installed
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

reference: $(VENV)/installed
	$(BIN)/python -m tests.support.reference

screenshots: $(VENV)/installed
	$(BIN)/python -m tests.support.screenshots

translations: $(VENV)/installed
	$(BIN)/python -m tests.support.translations

LOCK = $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 \
	--custom-compile-command "make lock"

lock:
	$(LOCK) --extra server --extra mcp --extra notify --extra otel --extra prices --group dev --output-file requirements/dev.txt
	$(LOCK) --extra server --constraint requirements/dev.txt --no-annotate --output-file requirements/server.txt
	$(LOCK) --constraint requirements/dev.txt --no-annotate --output-file requirements/local.txt
	$(LOCK) --extra server --extra notify --extra otel --extra prices --constraint requirements/dev.txt \
		--no-annotate --output-file requirements/container.txt
	$(subst pyproject.toml,--group manifests,$(LOCK)) --no-annotate --output-file requirements/manifests.txt

# $(call install,FOLDER,LOCKED SET)
define install
	$(PYTHON) -m venv $(1)
	$(1)/bin/python -m pip install --quiet --requirement $(2)
	$(1)/bin/python -m pip install --quiet --no-deps --editable .
	touch $(1)/installed
endef

$(VENV)/installed: requirements/dev.txt
	$(call install,$(VENV),$<)

.venv-local/installed: requirements/local.txt
	$(call install,.venv-local,$<)

.venv-server/installed: requirements/server.txt
	$(call install,.venv-server,$<)

.venv-manifests/installed: requirements/manifests.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	touch $@

.venv-released-%/installed:
	$(PYTHON) -m venv $(@D)
	git archive --prefix=$(@D)/source/ $(RELEASED) | tar -x
	$(@D)/bin/python -m pip install --quiet --requirement $(@D)/source/requirements/$*.txt
	$(@D)/bin/python -m pip install --quiet --no-deps --editable $(@D)/source
	touch $@
