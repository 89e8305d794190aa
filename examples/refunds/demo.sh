#!/bin/sh
# Pauses a run on two refunds, and finishes it in another process: demo.sh [PATH-OF-CORDON]
set -eu
cordon=$(realpath "$(command -v "${1:-cordon}")")
cd "$(dirname "$0")"

CORDON_HOME=$(mktemp -d)
trap 'rm -r "$CORDON_HOME"' EXIT
export CORDON_HOME REFUNDS_LOG="$CORDON_HOME/refunds.log"

echo '$ cordon run refunds.ts --tools tools.json'
token=$("$cordon" run refunds.ts --tools tools.json --no-prompt) || [ $? = 75 ]

echo
echo '$ cordon resume TOKEN --tools tools.json --approve all'
"$cordon" resume "$token" --tools tools.json --approve all

echo
echo '$ cordon resume TOKEN --tools tools.json --approve all    # again, by mistake'
"$cordon" resume "$token" --tools tools.json --approve all

echo
echo 'The refunds that were made:'
cat "$REFUNDS_LOG"
