#!/bin/sh
# Runs the Node and Python suites on the real build and under the sanitizers, after `make checked`.
set -eu
cd "$(dirname "$0")/.."

# The runners time each test. The outer deadline is for a runner that hangs, and it kills strays.
limited="scripts/deadline.py 900 env"
node_test="--test --test-timeout=120000 --test-reporter=dot"

run_suites() {
    build=$1
    shift
    scripts/stage.sh "$build"
    $limited "$@" .deps/node/bin/node $node_test "$build"/stage/node/test/*.test.js
    $limited "$@" .deps/node22/bin/node $node_test \
        $(find "$build"/stage/node/test/ai -name '*.test.js' ! -name types.test.js)
    $limited "$@" PYTHONPATH="$PWD/$build/stage/python" \
        .deps/venv/bin/python -m pytest sdk/python/tests
}

run_suites build
$limited .deps/node22/bin/node $node_test build/stage/node/test/ai/types.test.js
# Neither interpreter frees everything at exit, so leaks are left to the soak in `make bench`.
run_suites build/sanitize ASAN_OPTIONS=detect_leaks=0 \
    LD_PRELOAD="$(clang -print-file-name="libclang_rt.asan-$(uname -m).so")"
