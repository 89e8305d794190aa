#!/bin/bash
# The deployment guide's commands, in order. scripts/test_systemd.sh runs this in a machine of its own.
set -Eeuo pipefail
exec >/dev/console 2>&1
export SYSTEMD_COLORS=0 SYSTEMD_PAGER= DEBIAN_FRONTEND=noninteractive
trap 'echo "failed at line $LINENO: $BASH_COMMAND"; journalctl --no-pager -n 40 -u "cordon*"' ERR

# The machine has no network, so only the package's dependencies stay from its making.
dpkg --purge cordon
userdel cordon
rm -rf /var/lib/cordon /var/cache/cordon
cd /srv
mv cordon.deb cordon_0_amd64.deb
systemctl set-environment CORDON_ACCEL=tcg

awk '/^```$/ { is_command = 0 } is_command { print } /make test-systemd runs it/ { getline; is_command = 1 }' \
    deploying.md >commands
source ./commands

run() {
    curl -fsS --cacert /etc/cordon/cert.pem -H "Authorization: Bearer $key" \
        https://localhost:7070/v1/runs -d '{"source": "return 6 * 7"}' | grep '"value":42'
}

run
systemctl restart --no-block cordon
run
curl -fsS http://127.0.0.1:7072/metrics >metrics
grep '^cordon_tenant_runs_total{tenant="acme"} 3$' metrics
for metric in $(sed -n '/^## Alerts/,$p' deploying.md | grep -o 'cordon_[a-z_]*'); do
    grep "^# TYPE $metric " metrics
done
systemctl is-active cordon-backup.timer
echo "all checks passed"
