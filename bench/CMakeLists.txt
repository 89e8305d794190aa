# Linked as the worker is, so that its fork is a fair floor.
add_executable(cordon-bench-floor floor.c measure.c ../src/worker/jail.c)
target_link_libraries(cordon-bench-floor PRIVATE base quickjs seccomp_static)
target_link_options(cordon-bench-floor PRIVATE -static-pie)

add_executable(cordon-bench bench.c measure.c memory.c)
target_link_libraries(cordon-bench PRIVATE base libcordon)
add_dependencies(cordon-bench cordon-worker cordon-bench-floor)
