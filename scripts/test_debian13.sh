#!/bin/sh
# Builds the last commit in a new Debian 13 root, and runs the unit and script tests there.
# Arguments replace test-scripts as what make is given. It needs root, or subordinate ids.
set -eu
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
trap 'exit 1' INT TERM
chmod 755 "$work"
git archive --prefix cordon/ --output "$work/source.tar" HEAD

# The root reaches the package registries as this machine does.
for path in /etc/hosts /etc/pip.conf /usr/local/share/ca-certificates; do
    [ ! -e "$path" ] || echo "${path#/}"
done | tar --create --file "$work/settings.tar" --dereference --directory / --files-from -

export CORDON_MAKE_ARGUMENTS="${*:-test-scripts}"
bundle=/etc/ssl/certs/ca-certificates.crt
# mmdebstrap gives its hooks an APT_CONFIG and a TMPDIR that mean nothing inside the root.
mmdebstrap --mode=unshare --variant=apt --format=null --include=ca-certificates,make \
    --setup-hook="tar-in $work/settings.tar /" \
    --customize-hook="tar-in $work/source.tar /srv" \
    --customize-hook='chroot "$1" env -i PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 \
        ${http_proxy:+http_proxy="$http_proxy"} ${https_proxy:+https_proxy="$https_proxy"} \
        '"SSL_CERT_FILE=$bundle PIP_CERT=$bundle NODE_EXTRA_CA_CERTS=$bundle"' \
        make --directory /srv/cordon $CORDON_MAKE_ARGUMENTS' \
    --verbose trixie /dev/null "$(scripts/debian_mirror.sh)"
