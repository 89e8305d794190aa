# The folders are fixed, because the program and the library find the worker relative to themselves.
install(TARGETS cordon DESTINATION bin)
install(TARGETS libcordon DESTINATION lib)
install(TARGETS cordon-worker cordon-server cordon-backup cordon-http cordon-link cordon-reaper
        DESTINATION libexec/cordon)
if(guest_kernel)
  install(TARGETS cordon-supervisor cordon-gateway cordon-service DESTINATION libexec/cordon)
  install(FILES "${PROJECT_BINARY_DIR}/cordon-kernel" "${PROJECT_BINARY_DIR}/cordon-initrd"
          DESTINATION libexec/cordon)
  install(FILES "${CORDON_GUEST_KERNEL}/copyright" DESTINATION share/doc/cordon/third-party
          RENAME linux)
  # Not in /etc/apparmor.d, where AppArmor 3 would fail on it. postinst copies it for AppArmor 4.
  install(FILES cmake/package/cordon.apparmor DESTINATION share/cordon/apparmor RENAME cordon)
  set(guest_packages libacl1-dev libarchive-dev libevent-dev libnghttp2-dev libzstd-dev zlib1g-dev)
  # An image is made of Debian's packages, whose keys Ubuntu does not have by default.
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS
      "bubblewrap (>= 0.9), ca-certificates, curl, debian-archive-keyring, e2fsprogs, \
mmdebstrap, mount, qemu-system-x86 (>= 1:7.2), skopeo, uidmap")
endif()
if(NOT llhttp_FOUND)
  install(FILES "${CORDON_LLHTTP_SOURCE}/LICENSE" DESTINATION share/doc/cordon/third-party
          RENAME llhttp)
endif()
install(FILES cmake/package/cordon.service cmake/package/cordon.socket
              cmake/package/cordon-cgroup.service DESTINATION lib/systemd/system)
install(FILES cmake/package/cordon.sysusers DESTINATION lib/sysusers.d RENAME cordon.conf)
install(FILES docs/openapi.json DESTINATION share/doc/cordon/docs)
install(FILES include/cordon.h DESTINATION include)
install(FILES docs/cordon.1 DESTINATION share/man/man1)
install(FILES CHANGELOG.md README.md SECURITY.md LICENSE DESTINATION share/doc/cordon)
install(DIRECTORY docs DESTINATION share/doc/cordon FILES_MATCHING PATTERN "*.md" PATTERN "*.png")

install_notices(share/doc/cordon/third-party ${guest_packages})

configure_file(cmake/cordon.pc.in cordon.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/cordon.pc" DESTINATION lib/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Cordon authors")
set(CPACK_PACKAGE_DESCRIPTION
    "Runs untrusted JavaScript and TypeScript in a jailed process that reaches only\n\
named host functions, and pauses it until a person approves an action.\n\
Runs any Linux program in a microVM.")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND "${PROJECT_SOURCE_DIR}/cmake/package/")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION interpreters)
# Debian 13 and Ubuntu 24.04 renamed some of these libraries, and provide Debian 12's names too.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
