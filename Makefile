# docs/testing.md describes the targets.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := pytest -q -n 2 --dist worksteal
SUBJECT :=
BENCHMARK := race

OLDEST := "tensorflow==2.16.*" "keras==3.8.*"
ON_OLDEST := graph_tests/core graph_tests/ops graph_tests/layers graph_tests/savedmodel \
	$(addprefix graph_tests/frontend/test_,modules.py keras_model.py program_file.py) \
	graph_tests/test_stored_models.py graph_tests/test_internals.py
WITHOUT_CONVERTERS := -k "not (litert or onnx or openvino or all_eight_runtimes)"

# litert-torch pins another LiteRT than tfops needs, so the peers have an environment of their own.
PEERS := torch==2.13.0 transformers==5.27.1 litert-torch==0.10.0 onnx onnxscript openvino

# With a cold allocator PyTorch pays for page faults on every large result, which would flatter tfops.
WARM_ALLOCATOR := MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000
RACES := race costs models generation

export TF_CPP_MIN_LOG_LEVEL ?= 3

# tfops looks there for the runtimes that pip does not install.
RUNTIMES := $(or $(TFOPS_RUNTIMES),$(HOME)/.tfops)

.PHONY: demo runtimes browser test test-slow test-oldest test-wheel lint bench

demo: .venv/.demo
	$(WARM_ALLOCATOR) $(BIN)/python demo.py

runtimes: .venv/.micro $(RUNTIMES)/vulkan/share/vulkan $(RUNTIMES)/node_modules/@litertjs/core

browser:
	command -v chromium || { $(if $(filter 0,$(shell id -u)),,sudo) sh -c "apt-get update -q && apt-get install -qy chromium"; }

test: .venv/.dev
	$(BIN)/$(PYTEST) -m "not slow" $(SUBJECT) $(ARGS)

test-slow: .venv/.dev runtimes browser
	$(BIN)/$(PYTEST) -m slow $(SUBJECT) $(ARGS)

test-oldest: .venv-oldest/.dev
	.venv-oldest/bin/$(PYTEST) $(WITHOUT_CONVERTERS) $(or $(SUBJECT),$(ON_OLDEST)) $(ARGS)

# `build` makes the wheel from the sdist, so this tries both.
test-wheel: .venv/.dev
	rm -rf dist
	$(BIN)/python -m build --outdir dist . > /dev/null
	PYTHON=$(PYTHON) bash .ci/try-install "file://$$(echo "$(CURDIR)"/dist/*.whl)"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev $(if $(filter peers,$(BENCHMARK)),.venv-peers/.peers)
	$(if $(filter $(BENCHMARK),$(RACES)),$(WARM_ALLOCATOR)) $(BIN)/python -m benchmarks.$(BENCHMARK) $(ARGS)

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

.venv/.micro: .venv/.base
	$(BIN)/pip install -q -e ".[micro]"
	touch $@

$(RUNTIMES)/vulkan/share/vulkan:
	micromamba create -q -y -p "$(RUNTIMES)/vulkan" -c conda-forge mesa-lavapipe libvulkan-loader

$(RUNTIMES)/node_modules/@litertjs/core:
	npm install --prefix "$(RUNTIMES)" --no-audit --no-fund @litertjs/core@2.5.3

.venv-peers/.peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q $(PEERS)
	touch $@

.venv-oldest/.dev: pyproject.toml
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q -e . $(OLDEST) torch==2.13.0 hypothesis pytest pytest-xdist
	touch $@
