PREFIX ?= /usr/local

SETUP ?= build

# For `make soak`.
SEED ?= 1
KILLS ?= 10000

# For `make check`, which lints what has changed since the merge base with this commit.
BASE =

configure = cmake -S . -G Ninja --log-level=WARNING -B
configure_sanitized = $(configure) build/sanitize -DCORDON_TESTS=ON -DCORDON_SANITIZE=ON -DCMAKE_C_COMPILER=clang
with_node = PATH="$(CURDIR)/.deps/node/bin:$(CURDIR)/.deps/npm/node_modules/.bin:$$PATH"

# Each test has a deadline of its own. These are for a whole suite, in case it is the runner that hangs.
pytest = scripts/deadline.py 3600 .deps/venv/bin/pytest
ctest = scripts/deadline.py 1800 ctest --output-on-failure --no-tests=error
two_at_a_time = --jobs 2 --keep-going --output-sync=line
tidy_parts = $(addprefix test-tidy-,1 2 3 4 5 6 7 8 9 10 11 12)

.PHONY: all native node demo checked test-hardware soak lint format bench fuzz install deb clean
.PHONY: test-backported-qemu test-debian13 test-images test-scripts test-systemd test-upgrade test-pauses
.PHONY: check check-scripts check-lint check-units
.PHONY: test test-sandboxes test-lint test-front-ends test-release test-sanitized $(tidy_parts)

all: build/packages/npm.done build/packages/wheel.done

native:
	@scripts/setup.sh $(SETUP)
	@test -f build/build.ninja || $(configure) build >&2
	@cmake --build build $(if $(filter package,$(SETUP)),--target node-addon) >&2

build/cordon.node build/cordon-worker build/_native.abi3.so: native ;

node: sdk/node/dist/index.js sdk/node/native/cordon.node

# One file for each entry, because Node takes longer to load twenty than a first run takes in all.
# Only the tests install `ai`, so the linter checks the types of its entry.
bundle = esbuild --bundle --packages=external --platform=node --format=esm --target=node20 --log-level=warning
sdk/node/dist/index.js: sdk/node/src/index.ts $(shell find sdk/node/src) sdk/node/tsconfig.json | native
	@rm -rf sdk/node/dist
	@$(with_node) tsc -p sdk/node >&2
	@$(with_node) tsc -p sdk/node/src/ai --noCheck >&2
	@$(with_node) $(bundle) sdk/node/src/ai/index.ts --tsconfig=sdk/node/tsconfig.json --outfile=$(@D)/ai.js
	@$(with_node) $(bundle) sdk/node/src/vercel/index.ts --outfile=$(@D)/vercel.js
	@$(with_node) $(bundle) sdk/node/src/vercel/loader.ts --outfile=$(@D)/vercel-loader.js
	@$(with_node) $(bundle) $< --outfile=$@

sdk/node/native/cordon.node: build/cordon.node build/cordon-worker
	@rm -rf sdk/node/native
	@cmake --install build --component node --prefix sdk/node --strip >/dev/null
	@touch $@

build/packages/npm.done: sdk/node/dist/index.js sdk/node/native/cordon.node sdk/node/package.json sdk/node/README.md
	@mkdir -p $(@D)
	@$(with_node) npm pack ./sdk/node --pack-destination $(@D) --loglevel=error --no-update-notifier >&2
	@touch $@

build/packages/wheel.done: build/_native.abi3.so build/cordon-worker $(wildcard sdk/python/*.* sdk/python/src/cordon/*.*)
	@.deps/venv/bin/python -m pip wheel ./sdk/python --quiet --no-build-isolation --no-deps \
		--disable-pip-version-check --wheel-dir $(@D) --config-settings build-dir=$(CURDIR)/build/wheel >&2
	@touch $@

demo: native
	@examples/refunds/demo.sh build/cordon

# Both builds with their tests: the real one, and one under the sanitizers.
checked:
	@scripts/setup.sh test
	@$(configure) build -DCORDON_TESTS=ON
	@$(configure_sanitized)
	cmake --build build
	cmake --build build/sanitize
	@$(MAKE) --no-print-directory all

# The real build only, and no guests: ctest's test_* programs, and the script and server tests.
check:
	@scripts/setup.sh test
	@$(configure) build -DCORDON_TESTS=ON
	@$(configure_sanitized)
	@$(MAKE) --no-print-directory node
	@$(MAKE) --no-print-directory $(two_at_a_time) check-scripts check-lint check-units

check-scripts:
	$(pytest) tests/e2e -m quick --release-only

check-lint:
	scripts/lint.sh --changed $(BASE)

check-units:
	$(ctest) --test-dir build -R ^test_

# A queue for two cores, with one core for each target: the guests' tests are far slower if they must
# share theirs. The linters report first, then come the longest, and clang-tidy's parts fill the gap.
test: checked
	@$(MAKE) --no-print-directory $(two_at_a_time) \
		test-sandboxes test-lint test-front-ends test-release test-sanitized $(tidy_parts)

test-sandboxes:
	$(pytest) tests/sandbox

test-lint:
	scripts/lint.sh --no-tidy

# These cannot overlap, because they share build/stage, which the first two lay out anew.
test-front-ends:
	scripts/test_packages.sh
	$(pytest) tests/e2e
	$(pytest) tests/faults

test-release:
	$(ctest) --test-dir build

test-sanitized:
	$(ctest) --test-dir build/sanitize

$(tidy_parts): test-tidy-%:
	scripts/tidy.py --jobs 1 --part $* $(words $(tidy_parts))

# It builds release 0.1.0, and so needs the repository's history.
test-upgrade: checked
	$(pytest) tests/sandbox/from_release.py

test-pauses: checked
	$(pytest) tests/sandbox/long_pauses.py

# Builds of Dockerfiles, tenants' jobs, the runtimes, Docker and Chromium. They need the mirrors.
test-images: checked
	scripts/deadline.py 14400 .deps/venv/bin/pytest tests/sandbox/slow_*.py

test-hardware:
	@scripts/test_hardware.sh

test-backported-qemu: checked
	scripts/test_backported_qemu.sh

test-debian13:
	scripts/test_debian13.sh

# What test-debian13 runs in its root: the real build, with no guests and no linters.
test-scripts:
	@scripts/setup.sh test
	@$(configure) build -DCORDON_TESTS=ON
	@$(MAKE) --no-print-directory node
	@$(MAKE) --no-print-directory $(two_at_a_time) check-scripts check-units

test-systemd: native
	scripts/test_systemd.sh bookworm check.sh
	scripts/test_systemd.sh trixie check.sh
	scripts/test_systemd.sh bookworm follow_guide.sh
	scripts/test_systemd.sh bookworm upgrade_and_reboot.sh

# A kill takes about a tenth of a second, and the deadline allows five times that.
soak:
	@scripts/setup.sh test
	@$(configure) build -DCORDON_TESTS=ON
	@$(MAKE) --no-print-directory node
	@scripts/stage.sh build
	@PYTHONPATH=tests:tests/support scripts/deadline.py $$((600 + $(KILLS) / 2)) \
		.deps/venv/bin/python tests/faults/soak.py --seed $(SEED) --kills $(KILLS)

lint: checked
	scripts/lint.sh

format:
	@scripts/setup.sh test
	scripts/lint.sh --fix

fuzz: checked
	CORDON_FUZZ_SECONDS=300 ctest --test-dir build/sanitize --output-on-failure -j 2 -R ^fuzz_

bench: node
	@scripts/setup.sh bench
	@cmake --build build --target cordon-bench >&2
	@scripts/stage.sh build
	@bench/run.sh

# It builds only if nothing is built, so that `make && sudo make install` leaves root no files here.
install: $(if $(wildcard build/cordon),,native)
	cmake --install build --prefix $(PREFIX) --strip
	@if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig; fi

deb: native
	cd build && cpack

clean:
	rm -rf build sdk/node/dist sdk/node/native
