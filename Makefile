PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
KERNELS := .venv/.kernels
KERNEL_SOURCES := foldstat/core/compilation.py foldstat/core/intrinsics.pxd \
	$(shell grep -rl --include='*.py' '^import cython' foldstat/core mappers reducers)
FOLDSTAT := $(BIN)/foldstat

.PHONY: install demo test test-slow test-cluster batch lint docs bench lock

install: $(KERNELS)

$(READY): pyproject.toml requirements.lock
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c requirements.lock -e '.[dev,models]'
	$(BIN)/python -m compileall -q foldstat jobs mappers reducers
	touch $@ $(KERNELS)

# Compiles again after a kernel is edited. The first build is pip's, above.
$(KERNELS): $(KERNEL_SOURCES) | $(READY)
	if [ -n "$$(find $(KERNEL_SOURCES) -newer $@ 2>&1)" ]; then \
		command -v cc >/dev/null || $(BIN)/python -m pip install --quiet ziglang; \
		$(BIN)/python setup.py --quiet build_ext --inplace; \
	fi
	touch $@

demo: $(KERNELS)
	$(FOLDSTAT) donor-totals data_samples/fec/itcont.txt --top 10 --format table
	$(FOLDSTAT) medicare-percentiles data_samples/medicare --format table \
		--where "code = 'X0001' and place = 'O'"
	$(FOLDSTAT) brfss-correlation data_samples/brfss/LLCP2016.ASC.gz --format table
	$(FOLDSTAT) regression data_samples/brfss/LLCP2016.ASC.gz --format table \
		--formula 'genhlth ~ income + education + bmi'

test: $(KERNELS)
	$(BIN)/pytest -q -n auto --dist worksteal -m 'not cluster and not slow'

test-slow: $(KERNELS)
	$(BIN)/pytest -q -n auto --dist worksteal -m 'slow and not cluster'

test-cluster: $(KERNELS)
	tests/cluster/run

batch: $(KERNELS)
	$(FOLDSTAT) batch data_samples/nightly.toml

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p foldstat
	$(BIN)/lint-imports

docs: $(KERNELS)
	$(BIN)/python docs/make_reference.py

bench: $(KERNELS)
	$(BIN)/python -m pip install --quiet -c requirements.lock mlxtend
	$(BIN)/python benchmarks/run.py $(ARGS)

# Needs uv. Takes the latest release of each library, and names no index.
lock:
	uv pip compile --quiet --universal --upgrade --all-extras --python-version 3.15 --no-header \
		--no-annotate pyproject.toml -o requirements.lock
