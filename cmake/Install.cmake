# The folders are fixed, because the program and the library find the worker relative to themselves.
install(TARGETS cordon DESTINATION bin)
install(TARGETS libcordon DESTINATION lib)
install(TARGETS cordon-worker DESTINATION libexec/cordon)
install(FILES include/cordon.h DESTINATION include)
install(FILES docs/cordon.1 DESTINATION share/man/man1)
install(FILES README.md LICENSE DESTINATION share/doc/cordon)
install(DIRECTORY docs DESTINATION share/doc/cordon FILES_MATCHING PATTERN "*.md")

# The notices of what is linked into the worker. QuickJS has its own only at the top of its header.
file(READ "${CORDON_QUICKJS_PREFIX}/include/quickjs/quickjs.h" quickjs_header)
string(FIND "${quickjs_header}" "#ifndef" notice_end)
string(SUBSTRING "${quickjs_header}" 0 ${notice_end} quickjs_notice)
file(WRITE "${PROJECT_BINARY_DIR}/quickjs-notice" "${quickjs_notice}")
set(notices share/doc/cordon/third-party)
install(FILES "${PROJECT_BINARY_DIR}/quickjs-notice" DESTINATION ${notices} RENAME quickjs)
install(FILES "${CORDON_TYPESCRIPT_GRAMMAR}/LICENSE" DESTINATION ${notices}
        RENAME tree-sitter-typescript)
foreach(package libtree-sitter-dev libseccomp-dev libc6)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION ${notices} RENAME ${package} OPTIONAL)
endforeach()

configure_file(cmake/cordon.pc.in cordon.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/cordon.pc" DESTINATION lib/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Cordon authors")
set(CPACK_PACKAGE_DESCRIPTION
    "Runs untrusted JavaScript and TypeScript in a jailed process that reaches only\n\
named host functions, and pauses it until a person approves an action.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION interpreters)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
