# Each target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= examples,test,lint
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8

ifneq ($(shell command -v nvidia-smi),)
override EXTRAS := $(EXTRAS),cuda
endif
comma := ,
ifeq ($(filter docs,$(MAKECMDGOALS))$(findstring $(comma)docs,$(comma)$(EXTRAS)),docs)
override EXTRAS := $(EXTRAS),docs
endif
INSTALLED := $(VENV)/installed-$(subst $(comma),-,$(EXTRAS))

.PHONY: demo test test-long test-install test-outside sanitize lint docs bench build clean

demo: build
	$(BIN)/python examples/generate.py

test: build
	$(PYTEST) --dist worksteal

# The cases that `test` leaves out of its samples, a million steps and 10,000 shapes.
test-long: build
	$(PYTEST) --dist worksteal --every-case -m 'not slow and not outside'

# The suite under AddressSanitizer and UBSan, and the thread tests under ThreadSanitizer.
# SANITIZE=short takes a part of the suite.
sanitize: build
	$(BIN)/python .ci/sanitize.py $(SANITIZE)

# Builds a wheel, and uses it outside the checkout.
test-install: $(INSTALLED)
	$(BIN)/python -m pytest -q -m outside tests/test_install.py

# With other programs: mlx-lm and mpirun. It needs EXTRAS=examples,test,reference,mpi.
test-outside: build
	$(PYTEST) --dist loadfile -m outside --ignore=tests/test_install.py

# cython-lint looks for its helpers on the path.
lint: export PATH := $(abspath $(BIN)):$(PATH)
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(shell find nuvec -name '*.pyx' -o -name '*.pxd')
	$(BIN)/mypy

# The manual and the reference as a site. A broken link fails it.
docs: build
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build
	@echo "To read it at http://localhost:8000, run: $(PYTHON) -m http.server -b localhost -d build/site"

bench: build
	$(BIN)/python -m nuvec.bench

# Compiles in place, and only what has changed.
build: $(INSTALLED)
	@echo "Compiling nuvec. The first time takes a few minutes."
	$(BIN)/python setup.py -q build_ext --inplace
	@$(BIN)/python -m compileall -q nuvec

# The dependencies, and a path entry for this folder: pip's editable install would compile twice.
$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nuvec needs Python 3.11 or later: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -c 'import tomllib; t = tomllib.load(open("pyproject.toml", "rb")); p = t["project"]; \
	  extras = [r for e in "$(EXTRAS)".split(",") for r in p["optional-dependencies"][e]]; \
	  print(*t["build-system"]["requires"], *p["dependencies"], *extras, sep="\n")' > $@.txt
	$(BIN)/python -m pip install -q -r $@.txt
	@echo "$(CURDIR)" > "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/nuvec.pth"
	@mv $@.txt $@

clean:
	rm -rf build
	find nuvec -name '*.so' -delete
