PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PACKAGE_TREE := build/lint
# Tests that ask for the oldest server by themselves are left to `make test`.
ON_THE_OLDEST_SERVER := -m 'not both_servers' tests/bus \
	$(addprefix tests/system/service/test_,backup.py client.py requests.py startup.py triggers.py triggers_streams.py)

.PHONY: compiled demo docs test test-oldest lint format simulate faults bench bench-peers clean

demo: .venv/installed
	"$(BIN)/callboard" demo $(or $(ARGS),--for 20s)

# Where the oldest server cannot be had, the tests that need it are skipped.
test: compiled
	server=$$(scripts/get-nats-server) && CALLBOARD_OLDEST_NATS_SERVER=$$(scripts/get-nats-server oldest) \
		CALLBOARD_NATS_SERVER=$$server "$(BIN)/pytest" -q -n auto --dist loadfile --no-loadscope-reorder $(ARGS)

test-oldest: compiled
	server=$$(scripts/get-nats-server oldest) && CALLBOARD_NATS_SERVER=$$server "$(BIN)/pytest" -q $(ON_THE_OLDEST_SERVER)

# The source folders are one package only once installed, so mypy and import-linter get a tree of links to them.
lint: .venv/installed-dev
	"$(BIN)/ruff" check --extend-exclude build
	"$(BIN)/ruff" format --check --exclude build --exclude '*.md'
	rm -rf $(PACKAGE_TREE)/callboard
	mkdir -p $(PACKAGE_TREE)/callboard
	cd $(PACKAGE_TREE)/callboard && ln -s ../../../app/* $(addprefix ../../../,activities actors bus spec) .
	cd $(PACKAGE_TREE) && "$(BIN)/mypy" --config-file ../../pyproject.toml -p callboard
	cd $(PACKAGE_TREE) && "$(BIN)/lint-imports" --config ../../pyproject.toml --no-cache

docs: .venv/installed-dev
	"$(BIN)/mkdocs" build

format: .venv/installed-dev
	"$(BIN)/ruff" check --extend-exclude build --select I --fix
	"$(BIN)/ruff" format --exclude build --exclude '*.md'

simulate: .venv/installed-dev
	PYTHONPATH=tests "$(BIN)/python" -m system.simulator $(or $(ARGS),0 10000)

faults: .venv/installed-dev
	server=$$(scripts/get-nats-server) && CALLBOARD_NATS_SERVER=$$server PYTHONPATH=tests "$(BIN)/python" -m system.faults $(ARGS)

bench: compiled
	server=$$(scripts/get-nats-server) && CALLBOARD_NATS_SERVER=$$server "$(BIN)/python" bench/scale.py $(ARGS)

bench-peers: compiled
	server=$$(scripts/get-nats-server) && CALLBOARD_NATS_SERVER=$$server "$(BIN)/python" bench/compare.py $(ARGS)

# Where PYTHONDONTWRITEBYTECODE is set, each of the tests' many processes would compile the source again.
compiled: .venv/installed-dev
	"$(BIN)/python" -m compileall -q activities actors app bus spec tests/conftest.py tests/support

clean:
	rm -rf .venv .callboard-demo build dist *.egg-info

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed; name one with PYTHON=python3.12" >&2; exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || \
		{ echo "This Python cannot make environments; on Debian or Ubuntu: apt install python3-venv" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | .venv/bin/pip
	"$(BIN)/python" -m pip install -q --disable-pip-version-check -e .
	touch $@

.venv/installed-dev: pyproject.toml | .venv/bin/pip
	"$(BIN)/python" -m pip install -q --disable-pip-version-check -e '.[dev]'
	touch $@ .venv/installed
