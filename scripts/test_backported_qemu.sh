#!/bin/sh
# Runs the sandbox suite on the QEMU of bookworm-backports, which is unpacked and not installed.
# Arguments replace tests/sandbox as what pytest is given.
set -eu
cd "$(dirname "$0")/.."

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
trap 'exit 1' INT TERM
scripts/unpack_debian.sh bookworm-backports "$folder" \
    qemu-system-x86 qemu-system-common qemu-system-data seabios
# The VMM may be another user's.
chmod 755 "$folder"

export CORDON_QEMU="$folder/usr/bin/qemu-system-x86_64"
"$CORDON_QEMU" --version
[ $# -gt 0 ] || set -- tests/sandbox
scripts/deadline.py 3600 .deps/venv/bin/pytest "$@"
