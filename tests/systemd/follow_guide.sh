#!/bin/bash
# The deployment guide's commands, in order. scripts/test_systemd.sh runs this in a machine of its own.
set -Eeuo pipefail
source /srv/common.sh
unset -f cordon

# The machine has no network, so only the package's dependencies stay from its making.
dpkg --purge cordon
userdel cordon
mv /var/cache/cordon/v1 /srv/images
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

# With no mirror, an image from outside takes the place of the one that the guide builds.
prepare_for_sandboxes() {
    cp -RT images /var/cache/cordon/v1
    chown -R cordon: /var/cache/cordon
    cordonctl doctor | tee findings || true
    grep -E '^boot +ok ' findings
}

export CORDON_ACCEL=tcg CORDON_GUEST_TIMEOUT=1200
eval "$(grep '^usermod ' deploying.md)"
prepare_for_sandboxes
cordonctl sandbox create kept
cordonctl sandbox exec kept -- /bin/sh -c 'echo important >note'
systemctl start cordon-backup.service
cordonctl sandbox stop kept

# "On a new machine"
systemctl stop cordon.socket cordon
rm -r /var/lib/cordon /var/cache/cordon
eval "$(grep '^install -d .* /var/lib/cordon' deploying.md)"
cordonctl restore - <"$(ls -t /var/backups/cordon/*.tar | sed -n 1p)"
prepare_for_sandboxes
systemctl start cordon.socket cordon
run
cordonctl sandbox exec kept -- /bin/sh -c 'read word <note; [ $word = important ]'
echo "all checks passed"
