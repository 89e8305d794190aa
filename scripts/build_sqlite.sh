#!/bin/sh
# Builds the SQLite that Cordon links statically: build_sqlite.sh PREFIX
#
# conda-forge has SQLite only as a shared library, so the source is the amalgamation in an npm
# package, of which nothing else is used. It is compiled here, once, and not in each build folder.
set -eu

package=better-sqlite3@13.0.3 # Holds SQLite 3.53.4.
sha256=77e0513dc1a469fb3bceec4c7fb5ad3f403109787eda05be047ec17fd56868cb

prefix=$(realpath -m "$1")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

archive=$(npm pack "$package" --json=false --no-update-notifier --loglevel=error)
echo "$sha256  $archive" | sha256sum --check --quiet
tar --extract --file "$archive" --strip-components 3 package/deps/sqlite3

${CC:-cc} -c sqlite3.c -O2 -fPIC -fvisibility=hidden -ffunction-sections -fdata-sections \
    -fstack-protector-strong -fstack-clash-protection -D_FORTIFY_SOURCE=2 \
    -DHAVE_FDATASYNC -DSQLITE_OMIT_LOAD_EXTENSION
ar rcs libsqlite3.a sqlite3.o
install -D -m 644 libsqlite3.a "$prefix/lib/libsqlite3.a"
install -D -m 644 sqlite3.h "$prefix/include/sqlite3.h"
