#!/bin/sh
# Packs a guest's first process with the kernel's modules: initrd.sh PROGRAM MODULES OUTPUT
set -eu
root=$(mktemp -d)
trap 'rm -r "$root"' EXIT
strip -o "$root/init" "$1"
cp -R "$2" "$root/modules"
chmod -R a+rX "$root"
(cd "$root" && find . | sort | cpio --create --format=newc --owner=0:0 --reproducible --quiet) >"$3.new"
mv "$3.new" "$3"
