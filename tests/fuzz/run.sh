#!/bin/sh
# run.sh FUZZER NAME: a short run from a fixed seed, or with CORDON_FUZZ_SECONDS a long random one.
# What it finds goes under the current folder, so the committed corpus stays as it is.
set -eu
here=$(dirname "$0")
found="found-$2"
if [ -n "${CORDON_FUZZ_SECONDS:-}" ]; then
    budget="-max_total_time=$CORDON_FUZZ_SECONDS"
else
    budget="-seed=1 -runs=10000 -max_total_time=5"
    rm -rf "$found"
fi
mkdir -p "$found"
exec "$here/../../scripts/deadline.py" $((${CORDON_FUZZ_SECONDS:-5} + 120)) \
    "$1" $budget -max_len=2048 -timeout=20 -dict="$here/words.dict" "$found" "$here/corpus/$2"
