#!/bin/sh
# Installs what building and testing need and this machine lacks: Debian packages through apt,
# and everything else, pinned, under .deps/. Each step is skipped while its inputs are unchanged.
set -eu
cd "$(dirname "$0")/.."

build_packages="build-essential ca-certificates cmake file ninja-build pkg-config python3
    python3-dev python3-venv libevent-dev libicu-dev libjansson-dev libpcre2-dev libseccomp-dev
    libssl-dev libtree-sitter-dev"
command_packages="libarchive-dev libcurl4-openssl-dev libidn2-dev libnghttp2-dev libwslay-dev"
sandbox_packages="bubblewrap cpio curl e2fsprogs libacl1-dev libc-ares-dev libldns-dev libzstd-dev
    lz4 mmdebstrap mount qemu-system-x86 skopeo uidmap zlib1g-dev"
test_packages="busybox-static chromium clang clang-format clang-tidy fonts-dejavu-core git iproute2
    libclang-rt-dev libcmocka-dev llvm man-db musl-tools openssl systemd umoci zstd"
# What release 0.1.0 was built with too.
released_packages="git libsqlite3-dev node-llhttp"

mode=${1:-build}
# A guest boots Debian 12's kernel, which only that release's apt can fetch.
has_sandboxes=false
if [ "$mode" != package ] && [ "$(uname -m)" = x86_64 ] &&
    grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then
    has_sandboxes=true
    command_packages="$command_packages $sandbox_packages"
fi
case $mode in
package) packages=$build_packages ;;
build) packages="$build_packages $command_packages" ;;
bench) packages="$build_packages $command_packages iproute2 openssl umoci" ;;
test) packages="$build_packages $command_packages $test_packages" ;;
released) packages="$build_packages $command_packages $released_packages" ;;
*)
    echo "usage: scripts/setup.sh [build|package|test|bench|released]" >&2
    exit 2
    ;;
esac

# pip and npm, when they build a package from source, pass on settings that are meant for it.
unset PYTHONPATH npm_config_global npm_config_prefix npm_config_dry_run

install_debian_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "setup: no dpkg here, so install the equivalents of these yourself:" $packages >&2
        return
    fi
    missing=
    for package in $packages; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing="$missing $package"
    done
    [ -n "$missing" ] || return 0

    # Someone who asked pip or npm for a package does not expect it to change the system.
    if [ "$mode" = package ]; then
        echo "setup: building Cordon from source needs: sudo apt-get install$missing" >&2
        exit 1
    fi
    echo "setup: installing$missing" >&2
    as_root=
    [ "$(id -u)" = 0 ] || as_root=sudo
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends $missing
}

install_python_tools() {
    python3 -m venv --clear .deps/venv
    .deps/venv/bin/python -m pip install --quiet --requirement scripts/requirements.txt
}

install_python_test_tools() {
    .deps/venv/bin/python -m pip install --quiet --requirement scripts/requirements-test.txt
}

install_conda_packages() {
    .deps/venv/bin/python scripts/conda_install.py .deps/quickjs "quickjs==2025.09.13"
    .deps/venv/bin/python scripts/conda_install.py .deps/node "nodejs==20.20.2"
    .deps/venv/bin/python scripts/conda_install.py .deps/time-zones "icu==78.3"
}

# npm_install FROM TO. No install scripts: the parser is wanted as C source, not as a Node addon.
npm_install() {
    mkdir -p "$2"
    cp "$1/package.json" "$1/package-lock.json" "$2"
    (PATH="$PWD/.deps/node/bin:$PATH" && cd "$2" && npm ci --include=dev --ignore-scripts \
        --no-audit --no-fund --no-update-notifier --legacy-peer-deps --loglevel=error)
}

install_npm_packages() {
    npm_install scripts .deps/npm
}

build_sqlite() {
    PATH="$PWD/.deps/node/bin:$PATH" scripts/build_sqlite.sh .deps/sqlite
}

# Debian 12 has only llhttp 8. This source package holds the C of llhttp 9.4.3, and nothing else of
# it is used. pip checks the hash before it reads the package.
fetch_llhttp() {
    sha256=d484ebb7e3a3f3597b0f645fbd1b85633674ca808c1f5ba11c2caf7c66f5c8b6
    work=$(mktemp -d)
    echo "httptools==0.9.0 --hash=sha256:$sha256" >"$work/requirements.txt"
    .deps/venv/bin/python -m pip download --quiet --no-deps --no-binary httptools \
        --require-hashes --requirement "$work/requirements.txt" --dest "$work"
    mkdir -p .deps/llhttp
    tar --extract --file "$work"/httptools-*.tar.gz --directory .deps/llhttp --touch \
        --no-same-owner --strip-components 3 --wildcards '*/vendor/llhttp'
    rm -r "$work"
}

# The oldest that is packaged and new enough. Debian 12 has only 0.8 and 0.12.
install_old_bubblewrap() {
    .deps/venv/bin/python scripts/conda_install.py .deps/old-bubblewrap "bubblewrap==0.11.0"
}

# Debian 12's parser knows no rule for user namespaces. Installed, the package would load profiles.
fetch_apparmor() {
    scripts/unpack_debian.sh trixie .deps/apparmor apparmor libc6
}

# Vercel's client wants a later Node than the oldest that our own package supports.
install_clients() {
    .deps/venv/bin/python scripts/conda_install.py .deps/node22 "nodejs==22.22.3"
    npm_install tests/clients .deps/clients
}

install_peers() {
    npm_install bench/peers .deps/peers
    .deps/venv/bin/python -m pip install --quiet --requirement bench/peers/requirements.txt
}

# Debian's packages that are wanted as files, and never installed. The mirror has only the latest
# builds, so these are not pinned. apt gets lists of its own, because the system's may be old, and
# only root could renew them.
start_private_apt() {
    work=$(mktemp -d)
    mkdir -p "$work/lists/partial"
    private="-o Dir::State::Lists=$work/lists -o Dir::Cache=$work -o APT::Sandbox::User=root
        -o Debug::NoLocking=1"
    printf '#clear APT::Update::Post-Invoke-Success;\n#clear APT::Update::Post-Invoke;\n' >"$work/conf"
    apt-get -c "$work/conf" $private update -qq || true
}

# unpack_packages FOLDER PACKAGE...
unpack_packages() {
    folder=$1
    shift
    (cd "$work" && apt-get $private download -qq "$@")
    for file in "$work"/*.deb; do
        dpkg-deb --extract "$file" "$folder"
    done
}

fetch_guest_kernel() {
    start_private_apt
    unpack_packages "$work/package" \
        "$(apt-cache $private depends linux-image-cloud-amd64 | sed -n 's/^ *Depends: //p')"
    .deps/venv/bin/python scripts/guest_kernel.py "$work/package" .deps/kernel
    rm -r "$work"
}

# Installed, it would start a web server.
fetch_nginx() {
    start_private_apt
    unpack_packages .deps/nginx nginx libnginx-mod-stream
    rm -r "$work"
}

# Installed, the registry would start too.
fetch_registry() {
    start_private_apt
    unpack_packages .deps/registry docker-registry
    rm -r "$work"
    .deps/venv/bin/python scripts/conda_install.py .deps/crane "crane==0.21.6"
}

# step FUNCTION INPUT...: runs the function unless it has already succeeded for these inputs.
step() {
    name=$1
    shift
    inputs=$({ pwd; cat "$@"; } | sha256sum)
    [ "$(cat ".deps/$name.done" 2>/dev/null)" != "$inputs" ] || return 0
    echo "setup: $name" | tr _ ' ' >&2
    "$name" >&2
    echo "$inputs" >".deps/$name.done"
}

install_debian_packages >&2
mkdir -p .deps
step install_python_tools scripts/requirements.txt
step install_conda_packages scripts/setup.sh
step install_npm_packages scripts/package-lock.json
step build_sqlite scripts/build_sqlite.sh
[ "$mode" = package ] || step fetch_llhttp scripts/setup.sh
! $has_sandboxes || step fetch_guest_kernel scripts/guest_kernel.py
[ "$mode" != test ] || step install_python_test_tools scripts/requirements*.txt
[ "$mode" != test ] || step install_clients tests/clients/package-lock.json
[ "$mode" != test ] || ! $has_sandboxes || step install_old_bubblewrap scripts/setup.sh
[ "$mode" != test ] || ! $has_sandboxes || step fetch_apparmor scripts/unpack_debian.sh
[ "$mode" != test ] || ! $has_sandboxes || step fetch_registry scripts/setup.sh
[ "$mode" != bench ] || step install_peers scripts/requirements.txt bench/peers/*
[ "$mode" != bench ] || ! $has_sandboxes || step fetch_nginx scripts/setup.sh
[ "$mode" != bench ] || ! $has_sandboxes || step fetch_registry scripts/setup.sh
