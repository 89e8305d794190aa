PREFIX ?= /usr/local

configure = cmake -S . -G Ninja --log-level=WARNING -B

.PHONY: all demo test lint format bench fuzz install deb clean checked

all:
	@scripts/setup.sh
	@test -f build/build.ninja || $(configure) build >&2
	@cmake --build build >&2

demo: all
	@examples/refunds/demo.sh build/cordon

# Both builds with their tests: the real one, and one under the sanitizers.
checked:
	@scripts/setup.sh test
	@$(configure) build -DCORDON_TESTS=ON
	@$(configure) build/sanitize -DCORDON_TESTS=ON -DCORDON_SANITIZE=ON -DCMAKE_C_COMPILER=clang
	cmake --build build
	cmake --build build/sanitize

test: lint
	ctest --test-dir build --output-on-failure --no-tests=error -j 2
	ctest --test-dir build/sanitize --output-on-failure --no-tests=error -j 2
	.deps/venv/bin/pytest

lint: checked
	scripts/lint.sh

format:
	@scripts/setup.sh test
	scripts/lint.sh --fix

fuzz: checked
	CORDON_FUZZ_SECONDS=300 ctest --test-dir build/sanitize --output-on-failure -j 2 -R ^fuzz_

bench: all
	@cmake --build build --target cordon-bench >&2
	@build/cordon-bench

# It builds only if nothing is built, so that `make && sudo make install` leaves root no files here.
install: $(if $(wildcard build/cordon),,all)
	cmake --install build --prefix $(PREFIX) --strip
	@if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig; fi

deb: all
	cd build && cpack

clean:
	rm -rf build
