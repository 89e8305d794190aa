#!/bin/bash
# This package over release 0.1.0's, and then a reboot, both with sandboxes running.
# scripts/test_systemd.sh runs this at each of the machine's two boots.
set -Eeuo pipefail
source /srv/common.sh

# Prints the path of its session.
create_sandbox() {
    local size='"resources": {"vcpus": 1, "memory": 512}'
    local policy='"networkPolicy": {"allow": ["a.test"]}'
    api /v3/sandboxes "{\"name\": \"$1\", \"timeout\": 1800000, $size, $policy}" | tee /dev/console |
        grep -o -m 1 '"ses_[0-9a-f]*"' | sed -n '1 { s/"//g; s|^|/v2/sandboxes/sessions/|p }'
}

in_session() {
    api "$1/cmd" "{\"command\": \"/bin/sh\", \"args\": [\"-c\", \"$2\"], \"wait\": true}" |
        grep '"exitCode":0'
}

upgrade() {
    dpkg --purge cordon
    dpkg --install /srv/released.deb
    configure_for_emulation
    systemctl daemon-reload
    systemctl start cordon
    await_server
    key=$(cordon key create --tenant acme --role admin)
    old=$(create_sandbox old)
    in_session "$old" 'echo before >note'

    dpkg --install /srv/cordon.deb
    await_server
    journalctl -u cordon | grep '"event":"upgrade".*keeps running'
    in_session "$old" 'read word <note; [ $word = before ]'
    new=$(create_sandbox new)
    test "$(cat /sys/fs/cgroup/system.slice/cordon.service/cordon-*/pids.max)" = 129
    echo "ok: an upgrade from the release"
}

leave_files_unsynced() {
    systemctl enable cordon
    in_session "$new" 'echo important >note'
    echo "$key" >/srv/key
    echo "the machine must boot again"
}

check_files() {
    systemctl start cordon
    await_server
    key=$(cat /srv/key)
    id=$(cordon sandbox ls | awk '/ new / { print $1 }')
    cordon sandbox ls --json | grep -o "\"name\":\"$id\"[^}]*" |
        grep '"stopReason":"its supervisor got SIGTERM"'
    cordon sandbox exec "$id" -- /bin/sh -c 'read word <note; [ $word = important ]'
    echo "ok: a reboot"
    echo "all checks passed"
}

if [ -e /srv/key ]; then
    check_files
else
    upgrade
    leave_files_unsynced
fi
