PYTHON ?= python3
MAIN := .envs/main/bin
PYTEST := -m pytest -q --numprocesses 2 --dist loadfile
export PYTHONNOUSERSITE := 1

.PHONY: demo test lint test-hosts test-slow figure1 boundary-loop baseline depth-study bench env
.NOTPARALLEL:

demo: .envs/main/.ready
	$(MAIN)/python -m demo

# Each environment runs the tests of the parts that must work there.
test: export OMP_NUM_THREADS := 1
test: env lint
	$(MAIN)/python $(PYTEST) --ignore tests/detrex --ignore tests/both_hosts
	.envs/stock/bin/python $(PYTEST) tests/ops/test_detection.py tests/ops/test_boundary.py tests/vclr tests/mmdet \
		tests/detrex tests/both_hosts -m "not hosts and not slow and not recipes"
	.envs/detectron2/bin/python $(PYTEST) tests/ops/test_detection.py tests/vclr tests/detrex

lint: .envs/main/.ready
	$(MAIN)/ruff check .
	$(MAIN)/ruff format --check .
	$(MAIN)/mypy
	$(MAIN)/lint-imports --no-cache

test-hosts: .envs/main/.ready .envs/detectron2/.detrex
	$(MAIN)/python -m pytest -q -m hosts tests/hosts/test_dinov2.py tests/hosts/test_launcher.py tests/hosts/test_lingbot.py \
		tests/hosts/test_lingbot_depth.py
	.envs/detectron2/bin/python -m pytest -q -m hosts tests/hosts/test_detrex.py tests/hosts/test_authors.py

test-slow: export OMP_NUM_THREADS := 1
test-slow: env
	$(MAIN)/python -m pytest -q -m slow tests/test_install.py tests/mmdet
	.envs/detectron2/bin/python -m pytest -q -m slow tests/detrex

figure1: .envs/detectron2/.ready
	.envs/detectron2/bin/python -m benchmarks.figure1

boundary-loop: .envs/main/.ready
	$(MAIN)/python -m benchmarks.boundary_loop

baseline: .envs/main/.ready
	$(MAIN)/python -m benchmarks.baseline

depth-study: .envs/main/.ready
	$(MAIN)/python -m benchmarks.depth_study

bench: .envs/main/.ready .envs/detectron2/.detrex
	$(MAIN)/python -m benchmarks $(PARTS)

env: .envs/main/.ready .envs/detectron2/.ready .envs/stock/.ready

.envs/%/.ready: envs/%/conda.txt envs/%/pip.txt envs/create.py pyproject.toml
	$(PYTHON) envs/create.py $*
	@touch $@

.envs/detectron2/.detrex: envs/detectron2/detrex.txt .envs/detectron2/.ready
	.envs/detectron2/bin/python -m pip install --quiet --root-user-action=ignore --requirement $<
	@touch $@
