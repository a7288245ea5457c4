# Every target sets up .venv by itself. It needs Python 3.11 or later and make.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test test-dbt lint bench docs setup clean

demo: $(READY)  ## Check the good samples, which pass, and the flawed ones, which fail.
	$(BIN)/pytest --dagqa sample_dags
	@printf '\nNow the flawed samples. Each failure below is meant.\n\n'
	$(BIN)/pytest --dagqa sample_dags/flawed -q --no-header --dagqa-report=build/flawed.html; test $$? -eq 1
	@printf '\nThe good samples passed and the flawed ones were caught. build/flawed.html has the same as a page.\n'

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

test-dbt:  ## Real dbt and Cosmos, in an environment of their own. It takes minutes.
	$(MAKE) test VENV=.venv-airflow-dbt EXTRA_GROUPS=dbt ARGS=tests/stand_ins/test_dbt.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)  ## Two of its rows have environments of their own.
	$(MAKE) -s setup VENV=.venv-airflow-2.11.2 AIRFLOW=2.11.2
	$(MAKE) -s setup VENV=.venv-airflow-providers EXTRA_GROUPS=providers
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(READY)  ## Write docs/rules/ from the rules' docstrings.
	$(BIN)/python -m docs.write_rules

setup: $(READY)

clean:
	rm -rf $(VENV) .venv-airflow-* build

# uv installs Airflow in seconds where pip takes minutes. AIRFLOW=2.11.2 chooses a release, and EXTRA_GROUPS adds dependency groups.
# CONSTRAINTS names a file of pins.
$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dagqa needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[all]' \
		$(if $(AIRFLOW),'apache-airflow==$(AIRFLOW)' --group airflow$(firstword $(subst ., ,$(AIRFLOW))),--group lint) --group test $(EXTRA_GROUPS:%=--group %) \
		$(CONSTRAINTS:%=--constraint %)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --group schemas
ifndef AIRFLOW
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[all]' --group test --group google
	AIRFLOW_HOME=$(abspath $(VENV))/airflow PYTHONDONTWRITEBYTECODE= $(BIN)/python -c \
		'from airflow.providers.google.cloud.operators import bigquery, gcs; import gcsfs' >/dev/null
endif
	touch $@
