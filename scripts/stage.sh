#!/bin/sh
# Lays out both packages around the modules of one build, for tests and benchmarks: stage.sh BUILD
set -eu
cd "$(dirname "$0")/.."
stage=$1/stage
rm -rf "$stage"
mkdir -p "$stage/node" "$stage/python"
cp -R sdk/node/package.json sdk/node/dist sdk/node/test examples/ai-sdk "$stage/node"
ln -s "$PWD/.deps/clients/node_modules" "$stage/node"
cp -R sdk/python/src/cordon "$stage/python"
for package in node python; do
    cmake --install "$1" --component $package --prefix "$stage/$package" >/dev/null
done
