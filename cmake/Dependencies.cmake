find_package(PkgConfig REQUIRED)
pkg_check_modules(crypto REQUIRED IMPORTED_TARGET libcrypto>=3)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(event REQUIRED IMPORTED_TARGET libevent_core)
find_library(crypto_archive libcrypto.a REQUIRED)
find_library(seccomp_archive libseccomp.a REQUIRED)
find_library(tree_sitter_archive libtree-sitter.a REQUIRED)

set(quickjs_archive "${CORDON_QUICKJS_PREFIX}/lib/quickjs/libquickjs.a")
set(grammar "${CORDON_TYPESCRIPT_GRAMMAR}/typescript/src")
foreach(needed "${quickjs_archive}" "${grammar}/parser.c")
  if(NOT EXISTS "${needed}")
    message(FATAL_ERROR "${needed} is missing: run scripts/setup.sh, or set "
                        "CORDON_QUICKJS_PREFIX and CORDON_TYPESCRIPT_GRAMMAR")
  endif()
endforeach()

add_library(seccomp_static INTERFACE)
target_link_libraries(seccomp_static INTERFACE "${seccomp_archive}")

add_library(quickjs INTERFACE)
target_include_directories(quickjs SYSTEM INTERFACE "${CORDON_QUICKJS_PREFIX}/include/quickjs")
target_link_libraries(quickjs INTERFACE "${quickjs_archive}" m)

add_library(typescript_grammar STATIC "${grammar}/parser.c" "${grammar}/scanner.c")
target_include_directories(typescript_grammar PRIVATE "${grammar}")
target_link_libraries(typescript_grammar PUBLIC "${tree_sitter_archive}")
# Debian 13's libtree-sitter-dev has no tree_sitter/parser.h, so the grammar's own is the fallback.
target_compile_options(typescript_grammar INTERFACE "-idirafter${grammar}")
