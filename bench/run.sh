#!/bin/sh
# Every benchmark, after `make bench` has built them. It fails if any of them misses a target.
cd "$(dirname "$0")/.." || exit
status=0

section() {
    printf '\n## %s\n\n' "$1"
    shift
    "$@" || status=1
}

node=.deps/node/bin/node
python="env PYTHONPATH=build/stage/python .deps/venv/bin/python"
section "C" build/cordon-bench
section "Intl and the web's globals" build/cordon-bench-globals
section "Sandboxes" env CORDON_HOME=build/bench/home CORDON_CACHE=build/bench/cache \
    build/cordon-bench-sandbox
rm -rf build/bench/live
section "Pauses and forks" env CORDON_HOME=build/bench/live CORDON_CACHE=build/bench/cache \
    .deps/venv/bin/python bench/live/pauses.py
section "Images" env CORDON_HOME=build/bench/home CORDON_CACHE=build/bench/cache \
    PYTHONPATH=tests/sandbox .deps/venv/bin/python bench/images/measure.py
section "Gateway" bench/gateway/run.sh
rm -rf build/bench/served && mkdir -p build/bench/served
section "Server" env CORDON_HOME=build/bench/served CORDON_CACHE="$PWD/build/bench/cache" \
    build/cordon-bench-server
rm -rf build/bench/node
section "Node" env CORDON_HOME=build/bench/node $node bench/node/compare.js
section "Python" $python bench/python/compare.py
section "Soak: Node" $node --expose-gc bench/node/soak.js
section "Soak: Python" $python bench/python/soak.py
exit $status
