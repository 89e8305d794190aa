# Each package is one module that holds the library, with the worker beside it. OpenSSL goes in
# too, and hidden: a slim image has none, and Node exports an OpenSSL of its own.
sources_in(tree_sources tree)
add_library(bridge OBJECT bridge/bridge.c bridge/context.c bridge/draft.c bridge/events.c
            bridge/host_copy.c bridge/openssl.c ${tree_sources})
target_include_directories(bridge PUBLIC .)

function(add_package_module target component folder)
  add_library(${target} MODULE ${ARGN} $<TARGET_OBJECTS:script>)
  target_link_libraries(${target} PRIVATE bridge store "${crypto_archive}")
  # Never unloaded: OpenSSL leaves a destructor with each thread that has used it.
  target_link_options(${target} PRIVATE -Wl,-z,nodelete,--gc-sections
                      "-Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
  set_target_properties(${target} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
  add_dependencies(${target} cordon-worker)

  set(where COMPONENT ${component} EXCLUDE_FROM_ALL)
  install(TARGETS ${target} cordon-worker DESTINATION ${folder} ${where})
  install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" DESTINATION ${folder} ${where})
  install_notices(${folder}/third-party INSTALL ${where})
endfunction()

if(NOT SKBUILD)
  set(CORDON_NODE_INCLUDE "${PROJECT_SOURCE_DIR}/.deps/node/include/node" CACHE PATH "Holds node_api.h")
  find_path(uv_include uv.h HINTS "${CORDON_NODE_INCLUDE}" "${CORDON_NODE_INCLUDE}/..")
  add_package_module(node-addon node native node/addon/addon.c node/addon/channel.c node/addon/copies.c
                     node/addon/schemas.c node/addon/tokens.c $<TARGET_OBJECTS:schema_objects>)
  find_library(pcre2_archive libpcre2-8.a REQUIRED)
  target_link_libraries(node-addon PRIVATE "${pcre2_archive}")
  install(FILES /usr/share/doc/libpcre2-dev/copyright DESTINATION native/third-party RENAME libpcre2-dev
          COMPONENT node EXCLUDE_FROM_ALL OPTIONAL)
  target_include_directories(node-addon SYSTEM PRIVATE "${CORDON_NODE_INCLUDE}")
  target_compile_options(node-addon PRIVATE "SHELL:-idirafter ${uv_include}")
  target_compile_definitions(node-addon PRIVATE NAPI_VERSION=8)
  set_target_properties(node-addon PROPERTIES OUTPUT_NAME cordon SUFFIX .node)
endif()

find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(Python_FOUND OR SKBUILD)
  add_package_module(python-module python cordon python/native/module.c)
  target_link_libraries(python-module PRIVATE Python::Module)
  target_compile_definitions(python-module PRIVATE Py_LIMITED_API=0x030a0000)
  set_target_properties(python-module PROPERTIES OUTPUT_NAME _native SUFFIX .abi3.so)
endif()
