# What the scripts in this folder share. Each runs in a machine of its own.
exec >/dev/console 2>&1
export SYSTEMD_COLORS=0 SYSTEMD_PAGER= DEBIAN_FRONTEND=noninteractive
trap 'echo "failed at line $LINENO: $BASH_COMMAND"; journalctl --no-pager -n 40 -u "cordon*"' ERR

cordon() {
    setpriv --reuid cordon --regid cordon --init-groups env CORDON_ACCEL=tcg \
        CORDON_GUEST_TIMEOUT=1200 CORDON_HOME=/var/lib/cordon CORDON_CACHE=/var/cache/cordon \
        cordon "$@"
}

await_server() {
    curl --silent --fail --retry 120 --retry-delay 1 --retry-connrefused --output /dev/null \
        http://127.0.0.1:7070/healthz
}

api() {
    curl --silent --show-error --fail-with-body --header "Authorization: Bearer $key" \
        --header 'Content-Type: application/json' --data "$2" "http://127.0.0.1:7070$1"
}

configure_for_emulation() {
    chown -R cordon: /var/cache/cordon
    cat >/etc/default/cordon <<END
CORDON_OPTIONS=--allow-emulation --pool 0
CORDON_ACCEL=tcg
CORDON_GUEST_TIMEOUT=1200
END
}
