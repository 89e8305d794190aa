# SQLite, linked statically and hidden, so that an application's own copy shares nothing with it.
set(CORDON_SQLITE_PREFIX "${PROJECT_SOURCE_DIR}/.deps/sqlite" CACHE PATH
    "Holds include/sqlite3.h and a position-independent lib/libsqlite3.a")

set(sqlite_header "${CORDON_SQLITE_PREFIX}/include/sqlite3.h")
find_library(sqlite_static libsqlite3.a PATHS "${CORDON_SQLITE_PREFIX}" PATH_SUFFIXES lib lib64
             "lib/${CMAKE_LIBRARY_ARCHITECTURE}" NO_DEFAULT_PATH NO_CACHE)
if(NOT sqlite_static OR NOT EXISTS "${sqlite_header}")
  message(FATAL_ERROR "SQLite is missing from ${CORDON_SQLITE_PREFIX}: run scripts/setup.sh, "
                      "or set CORDON_SQLITE_PREFIX")
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${sqlite_header}")
file(STRINGS "${sqlite_header}" sqlite_version_line REGEX "^#define SQLITE_VERSION ")
string(REGEX MATCH "[0-9.]+" sqlite_version "${sqlite_version_line}")
if(NOT sqlite_version VERSION_GREATER_EQUAL 3.51.3)
  message(FATAL_ERROR "SQLite ${sqlite_version} is too old. Cordon needs 3.51.3 or later, which "
                      "fixes the WAL-reset bug (https://sqlite.org/wal.html#walresetbug): run "
                      "scripts/setup.sh, or set CORDON_SQLITE_PREFIX")
endif()

add_library(sqlite INTERFACE)
target_include_directories(sqlite SYSTEM INTERFACE "${CORDON_SQLITE_PREFIX}/include")
target_link_libraries(sqlite INTERFACE "${sqlite_static}" m -Wl,--exclude-libs,libsqlite3.a)
