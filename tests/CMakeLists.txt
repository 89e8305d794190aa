pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
include_directories(.)
add_compile_definitions("TESTS_DIR=\"${CMAKE_CURRENT_SOURCE_DIR}\""
                        "BUILD_DIR=\"${PROJECT_BINARY_DIR}\"")

function(add_cmocka_test source)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE PkgConfig::cmocka ${ARGN})
  add_dependencies(${name} cordon-worker)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

add_library(fake_worker STATIC support/fake_worker.c)
target_link_libraries(fake_worker PUBLIC base)

add_cmocka_test(unit/test_text.c base)
add_cmocka_test(unit/test_value_check.c script)
add_cmocka_test(unit/test_token.c script)
add_cmocka_test(unit/test_protocol.c script fake_worker)
add_cmocka_test(unit/test_typescript.c engine)

add_library(fake_guest STATIC support/fake_guest.c support/tree_yard.c ../src/sandbox/supervisor/call.c)
target_link_libraries(fake_guest PUBLIC sandbox)
add_cmocka_test(unit/test_guest_channel.c fake_guest)
add_cmocka_test(unit/test_tree.c fake_guest)

add_cmocka_test(unit/test_policy.c policy)
add_cmocka_test(unit/test_decide.c policy)
add_cmocka_test(unit/test_ceiling.c policy)
if(guest_kernel)
  add_cmocka_test(unit/test_http.c gateway)
  add_cmocka_test(unit/test_mask.c gateway)
endif()

# For pytest to run, since it needs an image.
add_executable(test_warm_pool sandbox/test_warm_pool.c)
target_link_libraries(test_warm_pool PRIVATE sandbox PkgConfig::cmocka)

# These see only cordon.h and the shared library, as an application does.
add_library(harness STATIC support/harness.c)
target_link_libraries(harness PUBLIC base PkgConfig::cmocka PkgConfig::jansson)
foreach(name calls modules resume store runtime replay_property)
  add_cmocka_test(api/test_${name}.c harness libcordon)
endforeach()
target_link_libraries(test_runtime PRIVATE pthread)

add_cmocka_test(api/test_allocation.c harness script)
target_link_options(test_allocation PRIVATE
                    -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=strdup)

if(NOT CORDON_SANITIZE)
  # The real zygote and filter, around a session that misbehaves on request.
  add_executable(probe-worker support/probe_worker.c ../src/worker/channel.c)
  target_link_libraries(probe-worker PRIVATE zygote base)
  add_cmocka_test(api/test_jail.c harness libcordon)
  add_dependencies(test_jail probe-worker)

  add_library(crash-at MODULE support/crash_at.c)
  set_target_properties(crash-at PROPERTIES PREFIX "" C_VISIBILITY_PRESET default
                        LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
  add_executable(without-syscall support/without_syscall.c)
  target_link_libraries(without-syscall PRIVATE seccomp_static)

  if(guest_kernel)
    add_executable(probe-vmm support/probe_vmm.c)
    add_executable(probe-gateway support/probe_gateway.c)
    target_link_libraries(probe-gateway PRIVATE gateway)
    add_executable(probe-cgroup support/probe_cgroup.c ../src/sandbox/vmm/cgroup.c)
    target_link_libraries(probe-cgroup PRIVATE guest_support)
  endif()
  return()
endif()

function(add_fuzzer name)
  add_executable(fuzz_${name} fuzz/fuzz_${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_test(NAME fuzz_${name} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/fuzz/run.sh"
                                     $<TARGET_FILE:fuzz_${name}> ${name})
endfunction()

add_fuzzer(value script engine)
add_fuzzer(protocol script fake_worker)
add_fuzzer(ledger script fake_worker)
add_fuzzer(token script)
add_fuzzer(tools_file tools script)
add_fuzzer(typescript engine)
add_fuzzer(guest_channel fake_guest)
add_fuzzer(tree fake_guest)
add_fuzzer(monitor sandbox)
add_fuzzer(context script)
target_sources(fuzz_context PRIVATE ../sdk/bridge/context.c)
target_include_directories(fuzz_context PRIVATE ../sdk)
add_fuzzer(http http)
add_fuzzer(fields script PkgConfig::jansson)
add_fuzzer(policy policy)
if(guest_kernel)
  add_fuzzer(dns gateway)
  target_link_options(fuzz_dns PRIVATE -Wl,--wrap=message_send,--wrap=limits_admit)
  add_fuzzer(hello gateway)
  add_fuzzer(websocket gateway)
endif()
