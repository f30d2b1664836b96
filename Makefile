PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CORE_TESTS := $(addprefix tests/, _utils metrics calibrators serving predictions runs audit monitor \
	test_conformal.py test_label_shift.py test_sklearn.py test_unfamiliar.py)

.PHONY: quickstart test test-core test-slow test-lowest lint benchmark accelerator-report check-methods install constraints

quickstart: install
	$(BIN)/calib-jax train --config=quickstart/autolabel

test: install
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow'

# In the light install, which has no JAX. `make test` also runs the cases that skip here.
test-core: $(VENV)-core/.installed
	$(VENV)-core/bin/pytest -n 2 --dist worksteal -m 'not slow' -rfE $(CORE_TESTS)

test-slow: install
	$(BIN)/pytest -m slow

# Needs uv. Run it after changing a lower bound in setup.py, or using a dependency's newer API.
test-lowest:
	uv venv --clear $(VENV)-lowest
	uv pip install --python $(VENV)-lowest --resolution lowest-direct --editable .
	uv pip install --python $(VENV)-lowest pytest pytest-xdist hypothesis scikit-learn huggingface_hub onnx onnxruntime \
		gcp-storage-emulator gcsfs
	$(VENV)-lowest/bin/pytest -n 2 --dist worksteal -m 'not slow'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy calib_jax baselines configs benchmarks scripts
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[benchmark]'
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.metrics_speed
	$(BIN)/python -m benchmarks.startup

# Flags go in FLAGS, as in FLAGS=--seconds=1200. Without PyTorch, those rows are left out.
accelerator-report: install
	$(BIN)/python -m benchmarks.accelerator $(FLAGS)

check-methods: install
	$(BIN)/python -m benchmarks.check_methods

install: $(VENV)/.installed

$(VENV)/.installed: setup.py constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("calib_jax needs Python 3.11 or later: run make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

$(VENV)-core/.installed: requirements/audit.txt constraints.txt
	$(PYTHON) -m venv --clear $(VENV)-core
	$(VENV)-core/bin/python -m pip install --quiet --constraint constraints.txt \
		--requirement requirements/audit.txt hypothesis pytest pytest-xdist scikit-learn
	touch $@

# Needs uv. One file serves every supported Python.
constraints:
	uv pip compile setup.py --extra dev --universal --python-version 3.11 --no-annotate \
		--custom-compile-command 'make constraints' --output-file constraints.txt
