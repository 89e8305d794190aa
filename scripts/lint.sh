#!/bin/sh
# Runs every linter and type checker, after `make checked`.
#   --changed [BASE]  only for what differs from the merge base with BASE, or with the upstream
#                     branch, or else from HEAD
#   --no-tidy         without clang-tidy, which takes nearly all the time
#   --fix             only formats
set -eu
cd "$(dirname "$0")/.."
PATH="$PWD/.deps/venv/bin:$PWD/.deps/node/bin:$PWD/.deps/npm/node_modules/.bin:$PATH"

mode=${1:-}
c_files=$(find bench include sdk src tests -name '*.[ch]' | sort)

case $mode in
'' | --no-tidy) ;;
--changed)
    base=${2:-$(git rev-parse --quiet --verify '@{upstream}' 2>/dev/null || echo HEAD)}
    base=$(git merge-base HEAD "$base")
    changed=$(git diff --name-only --no-renames "$base" && git ls-files --others --exclude-standard)
    c_files=$(echo "$c_files" | grep -Fx "$changed" || true)
    ;;
--fix)
    clang-format -i $c_files
    ruff check --fix-only --quiet
    ruff format --quiet
    biome check --write --linter-enabled=false
    exit
    ;;
*)
    echo "usage: scripts/lint.sh [--changed [BASE] | --no-tidy | --fix]" >&2
    exit 2
    ;;
esac

# A change in one file can break the types of another, so these languages are checked whole.
is_wanted() {
    [ "$mode" != --changed ] || echo "$changed" | grep -Eq "\.($1)\$"
}

if is_wanted 'py|pyi|toml'; then
    ruff check --quiet
    ruff format --check --quiet
    mypy
fi

if is_wanted 'js|mjs|ts|mts|json|css'; then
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
fi

scripts/check_includes.py
if [ -n "$c_files" ]; then
    clang-format --dry-run --Werror $c_files
    scripts/check_c_style.py $c_files
    case $mode in
    '') scripts/tidy.py ;;
    --changed) scripts/tidy.py $c_files ;;
    esac
fi
