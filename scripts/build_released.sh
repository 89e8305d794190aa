#!/bin/sh
# Builds release 0.1.0 and its package in build/released/build, from the repository's history.
set -eu
cd "$(dirname "$0")/.."

commit=fd4286f
source=build/released
scripts/setup.sh released
if [ ! -e $source/build/cordon ]; then
    mkdir -p $source
    git archive $commit | tar -x -C $source
    ln -sfn "$PWD/.deps" $source/.deps
    cmake -G Ninja -S $source -B $source/build
fi
cmake --build $source/build
cd $source/build && cpack
