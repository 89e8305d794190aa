# Policies, the HTTP layer under them, and the gateway.

# Debian 12 has only the C of an older llhttp, in a package for Node.
if(llhttp_FOUND)
  add_library(llhttp ALIAS PkgConfig::llhttp)
else()
  find_path(llhttp_include llhttp.h PATHS /usr/share/include/llhttp REQUIRED)
  add_library(llhttp STATIC "${llhttp_source}/llhttp.c" "${llhttp_source}/api.c"
              "${llhttp_source}/http.c")
  target_include_directories(llhttp SYSTEM PUBLIC "${llhttp_include}")
  target_compile_definitions(llhttp PUBLIC LLHTTP_STRICT_MODE=1)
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
