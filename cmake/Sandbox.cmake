# The sandbox tier: the client of a machine, the supervisor, and what a guest boots.
sources_in(stream_sources channel)
add_library(channel STATIC ${stream_sources})
target_link_libraries(channel PUBLIC base PkgConfig::event PkgConfig::nghttp2)

set(CORDON_GUEST_KERNEL "${PROJECT_SOURCE_DIR}/.deps/kernel" CACHE PATH
    "What scripts/guest_kernel.py wrote")
file(GLOB guest_kernel CONFIGURE_DEPENDS "${CORDON_GUEST_KERNEL}/vmlinux")
include(cmake/Gateway.cmake)

# QEMU loads this, so it is never sanitized. The supervisor carries it, to copy into each jail.
add_library(preload MODULE src/preload/memory.c)
target_include_directories(preload PRIVATE src)
target_compile_options(preload PRIVATE -fno-sanitize=all)
target_link_options(preload PRIVATE -fno-sanitize=all -s)
set(preload_file "${PROJECT_BINARY_DIR}/libpreload.so")
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/preload_library.c" CONTENT [[
__asm__(".pushsection .rodata; .globl preload_library, preload_library_end;"
        ".hidden preload_library, preload_library_end;"
        "preload_library: .incbin \"@preload_file@\"; preload_library_end: .popsection");
]] @ONLY)
set_source_files_properties("${PROJECT_BINARY_DIR}/preload_library.c" PROPERTIES
                            OBJECT_DEPENDS "${preload_file}")

sources_in(tree_sources tree)
sources_in(sandbox_sources blobs image sandbox sandbox/vmm)
add_library(sandbox STATIC ${sandbox_sources} ${tree_sources}
            "${PROJECT_BINARY_DIR}/preload_library.c")
add_dependencies(sandbox preload)
target_link_libraries(sandbox PUBLIC channel policy seccomp_static PkgConfig::crypto)

# Without a guest's kernel the commands are still there, and say what is missing.
if(NOT guest_kernel)
  return()
endif()

sources_in(supervisor_sources sandbox/supervisor)
add_executable(cordon-supervisor ${supervisor_sources})
target_link_libraries(cordon-supervisor PRIVATE sandbox)

foreach(library archive acl z zstd nghttp2 event_core)
  find_library(${library}_archive lib${library}.a REQUIRED)
  list(APPEND guest_libraries "${${library}_archive}")
endforeach()

# A program that links this is static, since it runs before any image, and so is never sanitized.
add_library(guest_support STATIC ${base_sources} ${stream_sources} ${tree_sources})
target_compile_options(guest_support PUBLIC -fno-sanitize=all -ffunction-sections)
target_link_libraries(guest_support PUBLIC ${guest_libraries})
target_link_options(guest_support PUBLIC -fno-sanitize=all -static -Wl,--gc-sections)
# libevent refers to these, which would need shared libraries, in code that is never called.
foreach(symbol getaddrinfo getprotobynumber getservbyname)
  target_link_options(guest_support PUBLIC -Wl,--wrap=${symbol},--defsym=__wrap_${symbol}=abort)
endforeach()

# add_initrd(FILE PROGRAM)
function(add_initrd file program)
  add_custom_command(OUTPUT "${PROJECT_BINARY_DIR}/${file}"
                     DEPENDS ${program} "${guest_kernel}" "${PROJECT_SOURCE_DIR}/scripts/initrd.sh"
                     COMMAND "${PROJECT_SOURCE_DIR}/scripts/initrd.sh" $<TARGET_FILE:${program}>
                             "${CORDON_GUEST_KERNEL}/modules" "${PROJECT_BINARY_DIR}/${file}")
  add_custom_target(${file}-file DEPENDS "${PROJECT_BINARY_DIR}/${file}")
endfunction()

sources_in(agent_sources guest)
add_executable(cordon-agent ${agent_sources})
target_link_libraries(cordon-agent PRIVATE guest_support)
add_initrd(cordon-initrd cordon-agent)

add_custom_command(OUTPUT cordon-kernel DEPENDS "${guest_kernel}"
                   COMMAND "${CMAKE_COMMAND}" -E copy "${guest_kernel}" cordon-kernel)
add_custom_target(guest ALL DEPENDS cordon-kernel)
add_dependencies(guest cordon-initrd-file cordon-supervisor cordon-gateway cordon-service)
