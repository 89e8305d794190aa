# Tools, tenants and the server. The three programs keep libcurl out of the start of every command.
sources_in(tools_sources tools)
add_library(tools STATIC ${tools_sources})
target_link_libraries(tools PUBLIC channel policy schema PkgConfig::event)

add_library(post STATIC src/tools/http/post.c)
target_link_libraries(post PUBLIC tools sandbox PkgConfig::curl)
add_executable(cordon-http src/tools/http/main.c)
target_link_libraries(cordon-http PRIVATE post)
# Static, since it starts before every command.
add_executable(cordon-reaper src/tools/reaper/main.c)
target_link_options(cordon-reaper PRIVATE $<$<NOT:$<BOOL:${CORDON_SANITIZE}>>:-static-pie>)
sources_in(link_sources tools/link)
add_executable(cordon-link ${link_sources})
target_link_libraries(cordon-link PRIVATE post script)

sources_in(mcp_sources mcp)
add_library(mcp STATIC ${mcp_sources})
target_link_libraries(mcp PUBLIC tools sandbox)

# The part of the server that `cordon mcp` shares, to keep its runs in the same inbox.
set(journal_sources threads runs/attempt runs/journal runs/order)
list(TRANSFORM journal_sources REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/server/\\0.c")
add_library(journal STATIC ${journal_sources})
target_link_libraries(journal PUBLIC tools store)

sources_in(tenancy_sources tenancy)
add_library(tenancy STATIC ${tenancy_sources})
target_link_libraries(tenancy PUBLIC store PkgConfig::crypto)

file(GLOB page_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/web/*.ts")
add_custom_command(
  OUTPUT "${PROJECT_BINARY_DIR}/page.js"
  DEPENDS ${page_sources}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/web"
  COMMAND "${node_program}" "${CORDON_NODE_MODULES}/esbuild/bin/esbuild" main.ts --bundle
          --format=esm --target=es2022 --log-level=warning "--outfile=${PROJECT_BINARY_DIR}/page.js"
  VERBATIM)

set(embedded_names page script style icon openapi)
set(embedded_files "${PROJECT_SOURCE_DIR}/web/index.html" "${PROJECT_BINARY_DIR}/page.js"
    "${PROJECT_SOURCE_DIR}/web/page.css" "${PROJECT_SOURCE_DIR}/web/icon.svg"
    "${PROJECT_SOURCE_DIR}/docs/openapi.json")
set(embedded_source "")
foreach(name path IN ZIP_LISTS embedded_names embedded_files)
  string(APPEND embedded_source "__asm__(\".pushsection .rodata; .globl embedded_${name};"
         " embedded_${name}: .incbin \\\"${path}\\\"; .byte 0; .popsection\");\n")
endforeach()
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/embedded.c" CONTENT "${embedded_source}")
set_source_files_properties("${PROJECT_BINARY_DIR}/embedded.c" PROPERTIES
                            OBJECT_DEPENDS "${embedded_files}")

pkg_check_modules(ssl REQUIRED IMPORTED_TARGET libssl>=3)
sources_in(server_sources server server/mcp server/piston server/runs server/sandboxes)
list(REMOVE_ITEM server_sources ${journal_sources})
add_library(server STATIC ${server_sources} "${PROJECT_BINARY_DIR}/embedded.c")
target_link_libraries(server PUBLIC journal mcp post tenancy sandbox PkgConfig::ssl "${wslay_library}")
add_executable(cordon-server src/cli/server/main.c src/cli/flags.c)
target_link_libraries(cordon-server PRIVATE server script)
