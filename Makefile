PYTHON ?= python3
MAIN := .envs/main/bin
export PYTHONNOUSERSITE := 1

.PHONY: demo test lint test-hosts bench env
.NOTPARALLEL:

demo: .envs/main/.ready
	$(MAIN)/python -m demo

# `main` runs every test. The other two run those of the parts that must work there.
test: env lint
	OMP_NUM_THREADS=1 $(MAIN)/python -m pytest -q --numprocesses 2 --dist loadfile
	.envs/stock/bin/python -m pytest -q tests/ops/test_detection.py tests/ops/test_boundary.py tests/vclr tests/mmdet
	.envs/detectron2/bin/python -m pytest -q tests/ops/test_detection.py tests/vclr

lint: .envs/main/.ready
	$(MAIN)/ruff check .
	$(MAIN)/ruff format --check .
	$(MAIN)/mypy
	$(MAIN)/lint-imports --no-cache

test-hosts: .envs/main/.ready
	$(MAIN)/python -m pytest -q -m hosts tests/hosts

bench: .envs/main/.ready
	$(MAIN)/python -m benchmarks

env: .envs/main/.ready .envs/detectron2/.ready .envs/stock/.ready

.envs/%/.ready: envs/%/conda.txt envs/%/pip.txt envs/create.py pyproject.toml
	$(PYTHON) envs/create.py $*
	@touch $@
