# Policies, the HTTP layer under them, and the gateway.

# Debian 12 has only llhttp 8.
if(llhttp_FOUND)
  add_library(llhttp ALIAS PkgConfig::llhttp)
else()
  add_library(llhttp STATIC ${llhttp_sources})
  target_include_directories(llhttp SYSTEM PUBLIC "${CORDON_LLHTTP_SOURCE}/include")
  target_compile_options(llhttp PRIVATE -w)
endif()

sources_in(http_sources http)
add_library(http STATIC ${http_sources})
target_link_libraries(http PUBLIC base llhttp)

sources_in(policy_sources policy)
add_library(policy STATIC ${policy_sources})
target_link_libraries(policy PUBLIC http PkgConfig::jansson PkgConfig::pcre2 PkgConfig::idn2)

if(guest_kernel)
  pkg_check_modules(gateway_libraries REQUIRED IMPORTED_TARGET libssl>=3 libcrypto libcares ldns zlib)
  sources_in(gateway_sources gateway)
  list(FILTER gateway_sources EXCLUDE REGEX "/main\\.c$")
  add_library(gateway STATIC ${gateway_sources})
  target_link_libraries(gateway PUBLIC policy channel seccomp_static PkgConfig::gateway_libraries)
  add_executable(cordon-gateway src/gateway/main.c)
  target_link_libraries(cordon-gateway PRIVATE gateway)
endif()
