# `make run` and `make test` set up .venv themselves. EXTRAS=text adds ColBERT text embedding.
PYTHON ?= python3
EXTRAS ?=
FLAGS ?=
BENCHMARKS ?= fde_peer fde_maxsim fde_stream fde_search_scale particles_speed particles_grid particles_simulate particles_kde_at painn_peer painn_md painn_scaling painn_relax spectra_speed grids_speed grids_search scaling workflow_overhead prove_speed launch_cost

BIN := $(CURDIR)/.venv/bin
CUDA := $(shell $(PYTHON) -I src/speedproof/device/hardware/extra.py)
# Without a GPU the tests still compile every kernel, where NVRTC exists.
TEST_EXTRAS := dev $(if $(CUDA),,$(if $(filter Linux,$(shell uname)),nvrtc))
CONSTRAINTS := constraints.txt constraints-$(or $(CUDA),cuda12).txt

comma := ,
space := $() $()
# A file whose name lists the extras, and whose age says when they were installed.
installed = .venv/installed+$(subst $(space),+,$(sort $(CUDA) $(subst $(comma),$(space),$(EXTRAS)) $(1)))+

.PHONY: run test lint docs bench
.PRECIOUS: .venv/installed+%

run: $(call installed)
	"$(BIN)/python" -m snakemake --cores 8 --resources gpu=1 $(FLAGS)

test: $(call installed,$(TEST_EXTRAS))
	"$(BIN)/python" -m pytest -n auto --maxprocesses 4 $(FLAGS)

lint: $(call installed,$(TEST_EXTRAS))
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/python" -m mypy
	"$(BIN)/lint-imports"
	PATH="$(BIN):$$PATH" snakefmt --check Snakefile rules
	"$(BIN)/python" -m snakemake --lint

docs: $(call installed,$(TEST_EXTRAS))
	"$(BIN)/python" -m mkdocs build --strict

# One that misses its floor fails the whole, but only after the others have run.
bench: $(call installed,$(TEST_EXTRAS))
	test -d .venv/schnetpack || "$(BIN)/python" -m pip install --quiet --target .venv/schnetpack \
	    --no-deps --ignore-requires-python -r benchmarks/schnetpack.txt
	test -d .venv/maxsim-cpu || "$(BIN)/python" -m pip install --quiet --target .venv/maxsim-cpu \
	    --no-deps --only-binary :all: -r benchmarks/maxsim-cpu.txt || echo "maxsim-cpu is left out: pip found no wheel."
	test -d .venv/py-pde || "$(BIN)/python" -m pip install --quiet --target .venv/py-pde --no-deps -r benchmarks/py-pde.txt
	test -d .venv/diffrax || "$(BIN)/python" -m pip install --quiet --target .venv/diffrax --no-deps -r benchmarks/diffrax.txt
	status=0; for name in $(BENCHMARKS); do \
	    echo "$$name:"; PYTHONPATH=.venv/schnetpack:.venv/maxsim-cpu:.venv/py-pde:.venv/diffrax "$(BIN)/python" benchmarks/$$name.py || status=1; \
	done; exit $$status

.venv/installed+%: pyproject.toml $(CONSTRAINTS)
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	extras=$$(echo '$*' | sed 's/+$$//' | tr + ,); \
	install() { "$(BIN)/python" -m pip install --quiet "$$@" -e ".$${extras:+[$$extras]}"; }; \
	install $(addprefix -c ,$(CONSTRAINTS)) || { \
	    echo "Trying again without the pin on torch, whose builds for CUDA 13 exclude CUDA 12's packages."; \
	    grep -hiv '^torch==\|^cuda-\|^nvidia-\|^nvmath-\|^fsspec==\|^setuptools==' $(CONSTRAINTS) >.venv/constraints.txt; \
	    install -c .venv/constraints.txt; }
	touch $@
