cmake_minimum_required(VERSION 3.22)

file(STRINGS include/cordon.h version_line REGEX "^#define CORDON_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(cordon VERSION ${version} LANGUAGES C
        DESCRIPTION "A runtime for code that AI agents write")
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(FATAL_ERROR "Cordon needs Linux: its jail is made of seccomp and pidfds")
endif()

set(CORDON_QUICKJS_PREFIX "${PROJECT_SOURCE_DIR}/.deps/quickjs" CACHE PATH
    "Holds include/quickjs/quickjs.h and lib/quickjs/libquickjs.a")
set(CORDON_TYPESCRIPT_GRAMMAR "${PROJECT_SOURCE_DIR}/.deps/npm/node_modules/tree-sitter-typescript"
    CACHE PATH "The npm package tree-sitter-typescript")
option(CORDON_TESTS "Build the tests" OFF)
option(CORDON_SANITIZE "Build with ASan and UBSan, and with the tests the fuzzers; needs Clang" OFF)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
add_compile_options(-fstack-protector-strong -fstack-clash-protection
                    "-ffile-prefix-map=${PROJECT_SOURCE_DIR}=.")
add_link_options(-Wl,-z,relro,-z,now,--as-needed)
if(CORDON_SANITIZE)
  add_compile_definitions(CORDON_SANITIZE)
  add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
else()
  add_compile_options($<$<NOT:$<CONFIG:Debug>>:-D_FORTIFY_SOURCE=2>)
endif()

# pip has no Makefile in front of it.
if(SKBUILD)
  execute_process(COMMAND "${PROJECT_SOURCE_DIR}/scripts/setup.sh" package COMMAND_ERROR_IS_FATAL ANY)
endif()
include(cmake/Dependencies.cmake)
include(cmake/Icu.cmake)
include(cmake/Polyfills.cmake)
include(cmake/Sqlite.cmake)

# What follows is our own code. Callbacks have fixed signatures, so unused parameters are normal.
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes
                    -Wformat=2 -Wno-format-nonliteral -Wvla -Wno-unused-parameter
                    -Wno-missing-field-initializers $<$<BOOL:${CORDON_TESTS}>:-Werror>
                    $<$<BOOL:${CORDON_SANITIZE}>:-fsanitize=fuzzer-no-link>)
include_directories(include src)

function(sources_in out)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/src/")
  list(TRANSFORM ARGN APPEND "/*.c")
  file(GLOB found CONFIGURE_DEPENDS ${ARGN})
  set(${out} ${found} PARENT_SCOPE)
endfunction()

sources_in(base_sources base)
add_library(base STATIC ${base_sources})

sources_in(store_sources store)
add_library(store STATIC ${store_sources})
target_link_libraries(store PUBLIC base PRIVATE sqlite)

# Objects, because the Node addon takes them too, with a PCRE2 of its own.
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
sources_in(schema_sources schema)
add_library(schema_objects OBJECT ${schema_sources})
target_include_directories(schema_objects SYSTEM PRIVATE ${pcre2_INCLUDE_DIRS})
add_library(schema STATIC $<TARGET_OBJECTS:schema_objects>)
target_link_libraries(schema PUBLIC base PkgConfig::pcre2)

sources_in(script_sources script)
add_library(script OBJECT ${script_sources})
target_link_libraries(script PUBLIC store PkgConfig::crypto)

add_library(libcordon SHARED)
target_link_libraries(libcordon PRIVATE script)
set_target_properties(libcordon PROPERTIES OUTPUT_NAME cordon VERSION ${PROJECT_VERSION} SOVERSION 0)

# A build of only a package does without these, and so without the command.
pkg_check_modules(nghttp2 IMPORTED_TARGET libnghttp2)
pkg_check_modules(idn2 IMPORTED_TARGET libidn2)
pkg_check_modules(llhttp IMPORTED_TARGET libllhttp>=9)
set(CORDON_LLHTTP_SOURCE "${PROJECT_SOURCE_DIR}/.deps/llhttp" CACHE PATH
    "Holds include/llhttp.h and src/llhttp.c of llhttp 9, for a system that has no libllhttp 9")
file(GLOB llhttp_sources CONFIGURE_DEPENDS "${CORDON_LLHTTP_SOURCE}/src/*.c")
pkg_check_modules(curl IMPORTED_TARGET libcurl>=7.85)
find_library(wslay_library wslay)
if(nghttp2_FOUND AND idn2_FOUND AND (llhttp_FOUND OR llhttp_sources)
   AND curl_FOUND AND wslay_library)
  include(cmake/Sandbox.cmake)
  include(cmake/Server.cmake)
  sources_in(cli_sources cli cli/mcp cli/sandbox cli/tenancy)
  add_executable(cordon ${cli_sources})
  target_link_libraries(cordon PRIVATE api script)
  add_dependencies(cordon cordon-worker cordon-http cordon-link cordon-reaper cordon-server
                   cordon-backup)
endif()

sources_in(engine_sources worker worker/typescript)
list(FILTER engine_sources EXCLUDE REGEX "/(zygote|jail)\\.c$")
add_library(engine STATIC ${engine_sources})
target_link_libraries(engine PUBLIC base quickjs typescript_grammar)

# Objects, since only the linker's wrapping refers to some of them.
sources_in(globals_sources worker/globals worker/intl)
add_library(globals OBJECT ${globals_sources})
target_link_libraries(globals PUBLIC engine polyfills icu "${crypto_archive}")
foreach(symbol dlopen localtime_r lre_compile lre_exec lre_get_groupnames stat uprv_getUTCtime_${icu_major} vsnprintf)
  target_link_options(globals INTERFACE -Wl,--wrap=${symbol})
endforeach()

# The zygote and its jail, around whatever provides worker/run.h. It is static because a fork
# then has less to copy, except under the sanitizers, which cannot be.
add_library(zygote OBJECT src/worker/zygote.c src/worker/jail.c)
target_link_libraries(zygote PUBLIC seccomp_static)
target_link_options(zygote INTERFACE $<$<NOT:$<BOOL:${CORDON_SANITIZE}>>:-static-pie>)

add_executable(cordon-worker)
target_link_libraries(cordon-worker PRIVATE zygote globals)
target_link_options(cordon-worker PRIVATE -Wl,--wrap=gettimeofday,--gc-sections
                    "SHELL:-T \"${PROJECT_SOURCE_DIR}/cmake/worker.ld\"")
set_target_properties(cordon-worker PROPERTIES LINK_DEPENDS "${PROJECT_SOURCE_DIR}/cmake/worker.ld")

include(cmake/Notices.cmake)
add_subdirectory(sdk)
if(NOT CORDON_SANITIZE AND TARGET cordon)
  include(cmake/Install.cmake)
  add_subdirectory(bench EXCLUDE_FROM_ALL)
endif()
if(CORDON_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
