#!/bin/sh
# Unpacks packages of another Debian suite, without their dependencies, and installs nothing:
# unpack_debian.sh SUITE FOLDER PACKAGE...
#
# apt checks their signatures. The mirror has only the latest builds, so they are not pinned.
set -eu

suite=$1
folder=$2
shift 2
mirror=$("$(dirname "$0")/debian_mirror.sh")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
mkdir -p "$work/lists/partial" "$folder"

keyring=/usr/share/keyrings/debian-archive-keyring.gpg
echo "deb [signed-by=$keyring] $mirror $suite main" >"$work/sources.list"
cat >"$work/conf" <<END
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke;
Dir::Etc::SourceList "$work/sources.list";
Dir::Etc::SourceParts "-";
Dir::State::Lists "$work/lists";
Dir::State::Status "/dev/null";
Dir::Cache "$work";
APT::Sandbox::User "root";
Debug::NoLocking "true";
END

apt-get -c "$work/conf" update -qq --error-on=any
(cd "$work" && apt-get -c conf download -qq "$@")
for file in "$work"/*.deb; do
    dpkg-deb --extract "$file" "$folder"
done
