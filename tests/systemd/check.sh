#!/bin/bash
# The unit, around a real sandbox. scripts/test_systemd.sh runs this in a machine of its own.
set -Eeuo pipefail
source /srv/common.sh

unit=/sys/fs/cgroup/system.slice/cordon.service
limit=$(((2 * 512 + 256) << 20))

server_pid() {
    systemctl show --value --property MainPID cordon
}

check_server_and_sandbox() {
    await_server
    test "$(cat "/proc/$(server_pid)/cgroup")" = 0::/system.slice/cordon.service/server
    test "$(cat "$group/memory.max")" = $limit
    test "$(cat "$group/cpu.max")" = "100000 100000"
    test "$(cat "$group/pids.max")" = 129
    test "$(cat "$group/cgroup.procs")" = "$vmm_pids"
    echo "ok: $1, and the VMM is charged $(($(cat "$group/memory.current") >> 20)) MiB"
}

systemctl --version | sed -n 1p
test "$(systemctl show --value --property UnitFileState cordon.service)" = disabled
test "$(systemctl show --value --property UnitFileState cordon.socket)" = disabled
systemd-analyze verify --man=no cordon.service cordon.socket cordon-cgroup.service
if [ -e /etc/apparmor.d/abi/4.0 ]; then
    systemctl start apparmor
    grep '^cordon-gateway ' /sys/kernel/security/apparmor/profiles
else
    test ! -e /etc/apparmor.d/cordon
fi

configure_for_emulation
systemctl start cordon
await_server
key=$(cordon key create --tenant acme --role admin)
api /v3/sandboxes '{"timeout": 1800000, "resources": {"vcpus": 1, "memory": 512}}' >/dev/null
group=$(echo $unit/cordon-*)
vmm_pids=$(cat "$group/cgroup.procs")
test -n "$vmm_pids"
check_server_and_sandbox "a start"
echo "the VMM's AppArmor profile: $(cat "/proc/${vmm_pids##*$'\n'}/attr/apparmor/current")"

findings=$(cordon doctor || true)
for check in scripts jail gateway boot; do
    grep -E "^$check +ok " <<<"$findings"
done

systemctl start cordon
check_server_and_sandbox "a start of what is running"

systemctl restart cordon
check_server_and_sandbox "a restart"

systemctl stop cordon
test "$(cat "$group/memory.max")" = $limit
systemctl daemon-reload
systemctl start cordon
check_server_and_sandbox "a stop and a start"

old_pid=$(server_pid)
kill -KILL "$old_pid"
while [[ $(server_pid) =~ ^(0|$old_pid)$ ]]; do sleep 1; done
check_server_and_sandbox "a crash"

old_pid=$(server_pid)
dpkg --install /srv/cordon.deb
test "$(server_pid)" != "$old_pid"
check_server_and_sandbox "an upgrade"

old_pid=$(server_pid)
(
    echo 0 >"$group/cgroup.procs"
    echo 1M >"$group/memory.max"
    exec tail /dev/zero
) || true
grep '^oom_kill [1-9]' $unit/memory.events
sleep 5
test "$(server_pid)" = "$old_pid"
await_server
echo "ok: the server outlives a kill for memory in a VMM's group"

systemctl reload cordon
until journalctl -u cordon | grep '"event":"reloaded"'; do sleep 1; done
test "$(server_pid)" = "$old_pid"
echo "ok: a reload"

systemctl restart cordon
await_server
dpkg --remove cordon
test ! -e /etc/apparmor.d/cordon
test "$(server_pid)" = 0
echo "all checks passed"
