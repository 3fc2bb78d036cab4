PYTHON ?= python3
BIN := .venv/bin
OLDEST := "tensorflow==2.16.*" "keras==3.8.*"
ON_OLDEST := graph_tests/core graph_tests/ops graph_tests/layers graph_tests/savedmodel \
	$(addprefix graph_tests/frontend/test_,modules.py keras_model.py program_file.py) \
	graph_tests/test_stored_models.py graph_tests/test_internals.py

export TF_CPP_MIN_LOG_LEVEL ?= 3

.PHONY: demo test test-processes test-matrix test-converters test-models test-pretrained lint bench bench-costs \
	bench-scaling bench-models bench-conversion support-table op-sweep test-dinov2 test-oldest test-oldest-matrix \
	test-wheel test-git test-shipping test-shipping-pretrained shipping-table test-differential

demo: .venv/.demo
	$(BIN)/python demo.py

test: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not converters and not matrix and not models and not processes and not shipping"

test-processes: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m processes $(ARGS)

test-shipping: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m shipping $(ARGS)

test-matrix: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m matrix $(ARGS)

test-converters: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m converters $(ARGS)

test-models: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m models $(ARGS)

test-pretrained: .venv/.dev
	$(BIN)/python -m graph_tests.frontend.pretrained
	$(BIN)/python -m savedmodels.fine_tuning.recipe microsoft/resnet-50 "$$(mktemp -d)/model"

test-shipping-pretrained: .venv/.dev
	$(BIN)/pip install -q scikit-image
	$(BIN)/python -m graph_tests.shipping.pretrained $(ARGS)

shipping-table: .venv/.dev
	$(BIN)/python -m graph_tests.shipping.matrix $(ARGS)

test-differential: .venv/.dev
	$(BIN)/python -m graph_tests.frontend.differential $(ARGS)

op-sweep: .venv/.dev
	$(BIN)/python -m graph_tests.frontend.op_sweep

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With a cold allocator PyTorch pays for page faults on every large result, which would flatter tfops.
demo bench bench-costs bench-models: export MALLOC_MMAP_MAX_ = 0
demo bench bench-costs bench-models: export MALLOC_TRIM_THRESHOLD_ = 4000000000

bench: .venv/.dev
	$(BIN)/python -m benchmarks.race $(ARGS)

bench-costs: .venv/.dev
	$(BIN)/python -m benchmarks.costs

bench-models: .venv/.dev
	$(BIN)/python -m benchmarks.models $(ARGS)

bench-conversion: .venv/.dev
	$(BIN)/python -m benchmarks.conversion

bench-scaling: .venv/.dev
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.validator

support-table: .venv/.dev
	$(BIN)/python -m graph_tests.ops.support_table

test-dinov2: .venv/.dev
	$(BIN)/python -m savedmodels.dinov2.recipe

test-oldest: .venv-oldest/.dev
	.venv-oldest/bin/pytest -q -n 2 --dist worksteal -m "not converters and not matrix" $(ON_OLDEST) $(ARGS)

test-oldest-matrix: .venv-oldest/.dev
	.venv-oldest/bin/pytest -q -n 2 --dist worksteal -m matrix $(ON_OLDEST)

# `build` makes the wheel from the sdist, so this tries both.
test-wheel: .venv/.dev
	rm -rf dist
	$(BIN)/python -m build --outdir dist . > /dev/null
	PYTHON=$(PYTHON) bash .ci/try-install "file://$$(echo "$(CURDIR)"/dist/*.whl)"

# An older pip takes a git URL for a path unless it names a host.
test-git:
	PYTHON=$(PYTHON) bash .ci/try-install "git+file://localhost$(CURDIR)"

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.demo: .venv/.base
	$(BIN)/pip install -q -e ".[litert]" torch==2.13.0
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

.venv-oldest/.dev: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q -e . $(OLDEST) torch==2.13.0 hypothesis pytest pytest-xdist
	touch $@
