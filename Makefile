# `make run` and `make test` set up .venv themselves. EXTRAS=text adds ColBERT text embedding (torch).
PYTHON ?= python3
EXTRAS ?=
FLAGS ?=

BIN := $(CURDIR)/.venv/bin
CUDA := $(shell $(PYTHON) -I src/speedproof/device/extra.py)
# Without a GPU the tests still compile every kernel, where NVRTC exists.
TEST_EXTRAS := dev $(if $(CUDA),,$(if $(filter Linux,$(shell uname)),nvrtc))
CONSTRAINTS := constraints.txt constraints-$(or $(CUDA),cuda12).txt

comma := ,
space := $() $()
# A file whose name lists the extras, and whose age says when they were installed.
installed = .venv/installed+$(subst $(space),+,$(sort $(CUDA) $(subst $(comma),$(space),$(EXTRAS)) $(1)))+

.PHONY: run test lint bench
.PRECIOUS: .venv/installed+%

run: $(call installed)
	"$(BIN)/python" -m snakemake --cores 8 --resources gpu=1 $(FLAGS)

test: $(call installed,$(TEST_EXTRAS))
	"$(BIN)/python" -m pytest -n auto --maxprocesses 4 $(FLAGS)

lint: $(call installed,$(TEST_EXTRAS))
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/python" -m mypy
	PATH="$(BIN):$$PATH" snakefmt --check Snakefile rules
	"$(BIN)/python" -m snakemake --lint

bench: $(call installed,$(TEST_EXTRAS))
	"$(BIN)/python" benchmarks/fde_peer.py
	"$(BIN)/python" benchmarks/fde_stream.py
	"$(BIN)/python" benchmarks/particles_speed.py

.venv/installed+%: pyproject.toml $(CONSTRAINTS)
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	extras=$$(echo '$*' | sed 's/+$$//' | tr + ,); \
	"$(BIN)/python" -m pip install --quiet $(addprefix -c ,$(CONSTRAINTS)) -e ".$${extras:+[$$extras]}"
	touch $@
