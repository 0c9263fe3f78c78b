PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint pretrained benchmarks constraints

demo: .venv/core
	$(BIN)/ctxdask demo --out demo

test: .venv/test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(TESTS)

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With this installed, `make test` also runs the real pretrained networks.
pretrained: .venv/pretrained

benchmarks: .venv/benchmarks
	$(BIN)/python -m benchmarks

constraints:
	uv pip compile --universal --python-version 3.11 --extra test --extra benchmarks --extra s3 --extra sftp \
		--no-header --no-annotate pyproject.toml --output-file constraints.txt

.venv/core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

# tidecv is an oracle. It asks for OpenCV and seaborn, which only its figures need.
.venv/test .venv/benchmarks: .venv/%: .venv/core
	$(INSTALL) --editable '.[$*]'
	$(INSTALL) --no-deps tidecv==1.0.1 appdirs==1.4.4
	touch $@

.venv/pretrained: .venv/core
	$(INSTALL) --constraint constraints-pretrained.txt --editable '.[pretrained]'
	touch $@
