#!/bin/sh
# Runs the Node and Python suites on the real build and under the sanitizers, after `make checked`.
set -eu
cd "$(dirname "$0")/.."

run_suites() {
    build=$1
    shift
    scripts/stage.sh "$build"
    env "$@" .deps/node/bin/node --test --test-timeout=120000 --test-reporter=dot "$build"/stage/node/test/*.test.js
    env "$@" .deps/node22/bin/node --test --test-timeout=120000 --test-reporter=dot \
        $(find "$build"/stage/node/test/ai -name '*.test.js' ! -name types.test.js)
    env "$@" PYTHONPATH="$PWD/$build/stage/python" .deps/venv/bin/python -m pytest sdk/python/tests
}

run_suites build
.deps/node22/bin/node --test --test-reporter=dot build/stage/node/test/ai/types.test.js
# Neither interpreter frees everything at exit, so leaks are left to the soak in `make bench`.
run_suites build/sanitize ASAN_OPTIONS=detect_leaks=0 \
    LD_PRELOAD="$(clang -print-file-name="libclang_rt.asan-$(uname -m).so")"
