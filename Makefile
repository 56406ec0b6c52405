PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
# CuPy must match the CUDA that torch was built for. A CPU build gets 12, to compile kernels only.
CUDA = cuda$$($(BIN)/python -c 'import torch; print((torch.version.cuda or "12").split(".")[0])')
RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test lint

demo: .venv/.base
	$(BIN)/raydqn train arcade --seconds 30 --out $(RUN)
	$(BIN)/raydqn eval $(RUN) --episodes 100000

# Tests start many processes. Where Python may not write bytecode, each would compile the package.
test: .venv/.dev
	$(BIN)/python -m compileall -q raydqn
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/.base: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	index=$$($(BIN)/python -I raydqn/base/cards.py); \
	if [ -n "$$index" ]; then $(BIN)/pip install --quiet $$(grep ^torch== constraints.txt) --index-url $$index; fi
	$(PIP) --editable .
	if nvidia-smi -L >/dev/null 2>&1; then $(PIP) --editable ".[$(CUDA)]"; fi
	touch $@

.venv/.dev: .venv/.base
	$(PIP) --editable ".[dev]"
	if [ "$$(uname)" != Darwin ]; then $(PIP) --editable ".[$(CUDA)]"; fi
	touch $@
