# Linked as the worker is, so that its fork is a fair floor.
add_executable(cordon-bench-floor floor.c measure.c ../src/worker/jail.c)
target_link_libraries(cordon-bench-floor PRIVATE base quickjs seccomp_static)
target_link_options(cordon-bench-floor PRIVATE -static-pie)

add_executable(cordon-bench bench.c measure.c memory.c)
target_link_libraries(cordon-bench PRIVATE base libcordon)
add_dependencies(cordon-bench cordon-worker cordon-bench-floor cordon-bench-globals)

add_executable(cordon-bench-worker no_globals.c)
target_link_libraries(cordon-bench-worker PRIVATE zygote engine)
target_link_options(cordon-bench-worker PRIVATE -Wl,--wrap=gettimeofday,--gc-sections)
add_executable(cordon-bench-globals globals.c measure.c)
target_link_libraries(cordon-bench-globals PRIVATE base libcordon)
add_dependencies(cordon-bench-globals cordon-worker cordon-bench-worker)

if(guest_kernel)
  add_executable(bare-guest sandbox/bare_guest.c ../src/guest/machine.c ../src/guest/port.c
                 ../src/guest/root.c ../src/guest/vercel_folder.c)
  target_link_libraries(bare-guest PRIVATE guest_support)
  add_initrd(bare-initrd bare-guest)

  add_executable(cordon-bench-sandbox sandbox/bench.c sandbox/bare.c measure.c)
  target_link_libraries(cordon-bench-sandbox PRIVATE service)
  add_dependencies(cordon-bench-sandbox guest bare-initrd-file)

  add_executable(cordon-bench-gateway gateway/bench.c gateway/client.c gateway/origin.c measure.c)
  target_link_libraries(cordon-bench-gateway PRIVATE gateway)

  file(GLOB server_parts CONFIGURE_DEPENDS server/*.c)
  add_executable(cordon-bench-server ${server_parts} sandbox/bare.c measure.c)
  target_link_libraries(cordon-bench-server PRIVATE service libcordon)
  add_dependencies(cordon-bench-server cordon guest bare-initrd-file)
  add_dependencies(cordon-bench cordon-bench-sandbox cordon-bench-gateway cordon-bench-server)
endif()
