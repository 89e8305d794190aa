#!/bin/sh
# Pauses a run on two refunds, kills Cordon while it makes them, and finishes the run without
# refunding twice: demo.sh [PATH-OF-CORDON]
set -eu
cordon=$(realpath "$(command -v "${1:-cordon}")")
cd "$(dirname "$0")"

# So that the demo leaves nothing in your own state folder.
CORDON_HOME=$(mktemp -d)
trap 'rm -r "$CORDON_HOME"' EXIT
export CORDON_HOME REFUNDS_LOG="$CORDON_HOME/refunds.log"
: >"$REFUNDS_LOG"
# With no terminal to ask on, a run pauses and prints its token.
exec </dev/null

echo '# 1. The script pauses, because refunds need approval.'
echo '$ cordon run refunds.ts --tools tools.json'
token=$("$cordon" run refunds.ts --tools tools.json) || [ $? = 75 ]

echo
echo '# 2. Both are approved and paid, but Cordon is killed before the answers come.'
echo '$ cordon resume TOKEN --tools tools.json --approve all'
REFUNDS_DELAY=60 "$cordon" resume "$token" --tools tools.json --approve all &
until [ "$(wc -l <"$REFUNDS_LOG")" -eq 2 ]; do
    kill -0 $!
    sleep 0.1
done
echo "\$ kill -9 $!"
kill -9 $!
wait $! 2>/dev/null || true

echo
echo '# 3. The same command again repeats nothing. It asks what became of the two calls.'
echo '$ cordon resume TOKEN --tools tools.json --approve all'
token=$("$cordon" resume "$token" --tools tools.json --approve all) || [ $? = 75 ]

echo
echo "# 4. The payment service's log has both keys, so the calls get a result, and the run finishes."
echo "\$ cordon resume TOKEN --tools tools.json --resolve 'all={\"paid\": true}'"
"$cordon" resume "$token" --tools tools.json --resolve 'all={"paid": true}'

echo
echo 'The refunds that were made:'
cat "$REFUNDS_LOG"
