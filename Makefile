# Each target is a thin wrapper of a `sessionrank` command. `make help` lists them.

DEMO := data/demo
DRIFT_DEMO := data/demo-drift
DATA ?= $(DEMO)
OUT ?= submissions
RECIPE ?= best
FEATURES ?= all-derived
FILES ?=
WEIGHTS ?=
MODEL ?= models/$(basename $(notdir $(RECIPE)))
TUNER ?= optuna
TRIALS ?=
MINUTES ?=
STUDY ?=
RECBOLE_PYTHON ?= python3.11
ARGS ?=

ENSEMBLE_RECIPE := $(if $(filter file,$(origin RECIPE)),intel-ensemble,$(RECIPE))
STUDY_RECIPE := $(if $(filter file,$(origin RECIPE)),sihg4sr-light,$(RECIPE))
ABLATION_DATA := $(if $(filter file,$(origin DATA)),$(DRIFT_DEMO),$(DATA))
format_study_name = $(1)-$(lastword $(subst /, ,$(2)))-$(basename $(notdir $(STUDY_RECIPE)))
ABLATION_DIRECTORY := $(or $(STUDY),studies/$(call format_study_name,ablation,$(ABLATION_DATA)))
TUNING_DIRECTORY := $(or $(STUDY),studies/$(call format_study_name,$(TUNER),$(DATA)))

get_python_version = $(shell $(1) -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)
# Without PYTHON, an existing .venv keeps its interpreter. A new one prefers the version that Ray supports.
ifeq ($(origin PYTHON),undefined)
PREFERRED_PYTHON := python$(shell cat .python-version)
PYTHON := $(if $(call get_python_version,$(PREFERRED_PYTHON)),$(PREFERRED_PYTHON),python3)
EXISTING_VENV := $(if $(call get_python_version,.venv/bin/python),$(wildcard .venv/python-*))
endif
VENV := $(or $(EXISTING_VENV),.venv/python-$(call get_python_version,$(PYTHON)))
BIN := .venv/bin
INSTALL_STAMP := .venv/installed
# The demo data is generated only if a target uses it.
list_demo_targets = $(addsuffix /demo.json,$(filter $(DEMO) $(DRIFT_DEMO),$(1)))
PREREQUISITES := $(INSTALL_STAMP) $(call list_demo_targets,$(DATA))

.PHONY: submission setup features train ablate tune ensemble score test benchmark benchmark-dgl benchmark-recbole help FORCE

submission: $(PREREQUISITES) ## train, write the leaderboard files to OUT and print MRR@100 (the default)
	$(BIN)/sessionrank submit --data "$(DATA)" --out "$(OUT)" --recipe "$(RECIPE)" $(ARGS)

setup: $(INSTALL_STAMP) ## create .venv with the pinned packages

features: $(PREREQUISITES) ## write the feature set FEATURES to OUT as tables
	$(BIN)/sessionrank features --data "$(DATA)" --out "$(OUT)" --features "$(FEATURES)" $(ARGS)

train: $(PREREQUISITES) ## train RECIPE and save it as MODEL
	$(BIN)/sessionrank train "$(RECIPE)" --data "$(DATA)" --out "$(MODEL)" $(ARGS)

ablate: $(INSTALL_STAMP) $(call list_demo_targets,$(ABLATION_DATA)) ## measure each category and derived feature; results go to STUDY and features/
	$(BIN)/sessionrank ablate --data "$(ABLATION_DATA)" --out "$(ABLATION_DIRECTORY)" --recipe "$(STUDY_RECIPE)" \
		--keep "features/$(lastword $(subst /, ,$(ABLATION_DIRECTORY)))" $(ARGS)

tune: $(PREREQUISITES) ## search RECIPE's settings with TUNER for TRIALS or MINUTES; the tuned recipe goes to STUDY
	$(BIN)/sessionrank tune "$(STUDY_RECIPE)" --data "$(DATA)" --out "$(TUNING_DIRECTORY)" --tuner "$(TUNER)" \
		$(if $(TRIALS),--trials "$(TRIALS)") $(if $(MINUTES),--minutes "$(MINUTES)") $(ARGS)

ensemble: $(if $(FILES),$(INSTALL_STAMP),$(PREREQUISITES)) ## submit intel-ensemble, or blend FILES by WEIGHTS into OUT/blend.csv
ifeq ($(FILES),)
	$(BIN)/sessionrank submit --data "$(DATA)" --out "$(OUT)" --recipe "$(ENSEMBLE_RECIPE)" $(ARGS)
else
	$(BIN)/sessionrank ensemble $(FILES) --weights "$(WEIGHTS)" --out "$(OUT)/blend.csv" $(ARGS)
endif

score: $(PREREQUISITES) ## check and score OUT/leaderboard.csv
	$(BIN)/sessionrank score "$(OUT)/leaderboard.csv" "$(DATA)/test_leaderboard_purchases.csv" \
		--candidates "$(DATA)/candidate_items.csv" $(ARGS)

# The parallel kernels are tested with all threads. The rest is faster as two single-threaded processes.
test: THREADED := tests/models/test_graph_layer.py
test: $(INSTALL_STAMP) ## ruff, import-linter, mypy and pytest
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest $(THREADED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --ignore $(THREADED) --numprocesses 2 --dist loadfile

benchmark: $(PREREQUISITES) ## time each command, Python call and model, on DATA and on synthetic workloads
	$(BIN)/python benchmarks/table.py "$(DATA)" $(ARGS)

benchmark-dgl: $(PREREQUISITES) ## benchmark SIHG4SR against the DGL baseline; the last line is JSON
	@$(BIN)/python benchmarks/compare_dgl.py "$(DATA)" $(ARGS)

benchmark-recbole: $(PREREQUISITES) .venv-recbole/installed ## benchmark SR-GNN, GRU4Rec, NARM and STAMP against RecBole's
	@$(BIN)/python benchmarks/compare_recbole.py "$(DATA)" --python .venv-recbole/bin/python $(ARGS)

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-18s %s\n", $$1, $$2}' Makefile
	@echo 'Variables: DATA=$(DATA) OUT=$(OUT) RECIPE=$(RECIPE) MODEL=$(MODEL) FEATURES=$(FEATURES)'
	@echo '           STUDY=directory TUNER=optuna|sigopt TRIALS=20 MINUTES=30'
	@echo '           FILES="a.csv b.csv" WEIGHTS="0.6 0.4" ARGS="--seed 1"'

# A .venv of another Python version lacks this stamp, and is rebuilt.
$(VENV): $(if $(call get_python_version,$(BIN)/python),,FORCE)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' \
		|| { echo "sessionrank needs Python 3.14 or later, and $(PYTHON) is not. Set PYTHON=PATH."; exit 1; }
	$(PYTHON) -m venv --clear .venv
	touch $@

$(INSTALL_STAMP): $(VENV) requirements.txt requirements-dgl.txt requirements-sigopt.txt pyproject.toml
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps -e .
	$(BIN)/pip install --quiet --no-deps --only-binary=:all: --python-version 3.11 -r requirements-dgl.txt \
		--upgrade --target "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')" \
		|| echo "Note: DGL did not install. Only backend=dgl, benchmark-dgl and their tests need it."
	$(BIN)/pip install --quiet --no-deps -r requirements-sigopt.txt \
		|| echo "Note: SigOpt's lite engine did not install. Only TUNER=sigopt and its tests need it."
	touch $@

.venv-recbole/installed: benchmarks/requirements-recbole.txt
	$(RECBOLE_PYTHON) -m venv --clear .venv-recbole
	.venv-recbole/bin/pip install --quiet -r $<
	touch $@

$(DEMO)/demo.json: | $(INSTALL_STAMP)
	$(BIN)/sessionrank demo $(DEMO) --sessions 3000 --items 500 --days 30

$(DRIFT_DEMO)/demo.json: | $(INSTALL_STAMP)
	$(BIN)/sessionrank demo $(DRIFT_DEMO) --sessions 8000 --items 2000 --days 28 --drift
