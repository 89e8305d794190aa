#!/bin/sh
# Runs cordon-bench-gateway in a folder and a network of its own, where its ports are free.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
export CORDON_HOME="$root/build/bench/home" CORDON_CACHE="${CORDON_CACHE:-$root/build/bench/cache}"
PATH="$root/build:$root/.deps/nginx/usr/sbin:$PATH:/usr/sbin"

# The image is built while there is still a mirror to reach.
cordon exec -- true
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
cd "$folder"
cp "$root/bench/gateway/nginx.conf" "$root/bench/gateway/policy.json" \
    "$root/.deps/nginx/usr/lib/nginx/modules/ngx_stream_module.so" .
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
    -subj /CN=origin -addext subjectAltName=DNS:origin,IP:10.77.0.1,IP:10.77.0.2 2>/dev/null

as_user=
[ "$(id -u)" = 0 ] || as_user="--map-current-user --keep-caps"
SSL_CERT_FILE=$folder/cert.pem no_proxy='*' NO_PROXY='*' unshare --net $as_user sh -ec '
    ip link set lo up
    ip address add 10.77.0.1/24 dev lo
    exec setpriv --inh-caps=-all --ambient-caps=-all "$@"' sh cordon-bench-gateway "$@"
