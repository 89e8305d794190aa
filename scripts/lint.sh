#!/bin/sh
# Runs every linter and type checker, after `make checked`. With --fix it only formats.
set -eu
cd "$(dirname "$0")/.."
PATH="$PWD/.deps/venv/bin:$PWD/.deps/node/bin:$PWD/.deps/npm/node_modules/.bin:$PATH"

c_files=$(find bench include sdk src tests -name '*.[ch]' | sort)

if [ "${1:-}" = --fix ]; then
    clang-format -i $c_files
    ruff check --fix-only --quiet
    ruff format --quiet
    biome check --write --linter-enabled=false
    exit
fi

clang-format --dry-run --Werror $c_files
ruff check --quiet
ruff format --check --quiet
mypy
biome ci --error-on-warnings
tsc -p sdk/node --noEmit --emitDeclarationOnly false
tsc -p sdk/node/src/ai --noEmit --emitDeclarationOnly false
tsc -p web

# An example is the body of an async function, so it is checked inside one.
wrapped=$(mktemp -d)
trap 'rm -r "$wrapped"' EXIT
cp examples/refunds/orders.d.ts "$wrapped"
{
    echo 'export async function main() {'
    cat examples/refunds/refunds.ts
    echo '}'
} >"$wrapped/refunds.ts"
(cd "$wrapped" && biome lint --error-on-warnings && tsc --strict --noEmit --lib es2023,dom ./*.ts)

# The fuzzers are only in the sanitizer build, and the probes and the benchmark only in the other.
# With the analyser's usual budget for each function, this alone would take ten minutes.
tidy() {
    xargs -P "${LINT_JOBS:-2}" -n 8 clang-tidy --quiet -p "$1" --extra-arg=-fno-caret-diagnostics \
        --extra-arg=-Xclang --extra-arg=-analyzer-config --extra-arg=-Xclang --extra-arg=max-nodes=5000
}
echo "$c_files" | grep '\.c$' | grep -v ^tests/fuzz/ | tidy build
echo "$c_files" | grep '^tests/fuzz/.*\.c$' | tidy build/sanitize
