PYTHON ?= python3
BIN := .venv/bin

.PHONY: study test lint bench driver

study: .venv/.base driver
	$(BIN)/tuner study clip-f16-8m

# The tests start Python hundreds of times, and under $PYTHONDONTWRITEBYTECODE each would compile tuner anew.
# A file's tests stay in one process, and files in their order, because neighbours share servers and browsers.
# xdist's own count of cores leaves out hyperthreads, and ignores which cores this process may use.
test: .venv/.dev tests/js/node_modules .venv/lavapipe
	scripts/apt-install libvulkan1 mesa-vulkan-drivers libegl1 libgl1-mesa-dri postgresql pgbouncer gcc g++ \
		chromium chromium-headless-shell
	$(BIN)/python -m compileall -q tuner kernels migrations benchmarks
	$(BIN)/pytest --numprocesses $$(OMP_NUM_THREADS= nproc) --maxprocesses 8 --dist loadfile --no-loadscope-reorder

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.ort tests/js/node_modules driver
	NODE_PATH=$(CURDIR)/tests/js/node_modules $(BIN)/python -m benchmarks.kernels $(ARGS)

# Mesa's software driver, only where the machine has no adapter of its own.
driver: .venv/.base
	@$(BIN)/tuner adapters 2>/dev/null | grep -Eq 'Vulkan|Metal|D3D12' \
		|| scripts/apt-install libvulkan1 mesa-vulkan-drivers

$(BIN)/pip:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/apt-install python3-venv
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/.ort: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[ort]'
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

tests/js/node_modules: tests/js/package.json
	@command -v npm >/dev/null || scripts/apt-install nodejs npm
	cd tests/js && npm install --no-audit --no-fund --no-package-lock
	@touch $@

# Dawn needs a newer lavapipe than Debian 12's. Without micromamba, its tests skip.
.venv/lavapipe: | $(BIN)/pip
	@if command -v micromamba >/dev/null; then micromamba create --yes --quiet --prefix $(CURDIR)/$@ \
		--channel conda-forge --override-channels 'mesa-lavapipe>=26'; fi
