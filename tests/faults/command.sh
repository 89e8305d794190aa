#!/bin/sh
# The tool of journal.py, as a command.
IFS='"' read -r _ _ _ id _ _ _ ending _
[ ! -e "tried/$id" ] || ending=succeeds
: >"tried/$id"
try="$id $$ $CORDON_IDEMPOTENCY_KEY"

echo "begin $try" >>journal
case $ending in
refuses) ;;
"slow before") setsid --wait sh -c "sleep 0.15; echo effect $try >>journal" ;;
*) echo "effect $try" >>journal ;;
esac
[ "$ending" != "slow after" ] || sleep 0.15
echo "end $try" >>journal

ulimit -c 0
case $ending in
refuses)
    echo '{"error": {"message": "the till is closed"}}'
    exit 1
    ;;
SIGSEGV) kill -SEGV $$ ;;
SIGABRT) kill -ABRT $$ ;;
"137 through a wrapper")
    sh -c 'kill -9 $$'
    exit $?
    ;;
"log line before JSON") echo "connected to the till" ;;
esac
echo "{\"receipt\": \"$$\"}"
