#!/bin/sh
# Prints $CORDON_DEBIAN_MIRROR, or else the mirror from which this machine gets its own release.
set -eu

. /etc/os-release
own=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $VERSION_CODENAME" |
    head -n 1)
mirror=${CORDON_DEBIAN_MIRROR:-$own}
echo "${mirror:?apt names no mirror, so set CORDON_DEBIAN_MIRROR}"
