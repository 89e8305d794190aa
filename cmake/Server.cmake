# Tools, the service and its APIs. Programs of their own keep libcurl out of every command's start.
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

# Of these two libraries, each program takes only the objects that it refers to.
sources_in(service_sources service service/*)
add_library(service STATIC ${service_sources})
target_link_libraries(service PUBLIC post tools sandbox store)
add_executable(cordon-service src/cli/service/main.c)
target_link_libraries(cordon-service PRIVATE service)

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

# Each folder NAME under src/api defines NAME_api.
sources_in(adapter_sources api/*)
list(TRANSFORM adapter_sources REPLACE ".*/([^/]+)/[^/]+$" "\\1_api" OUTPUT_VARIABLE api_names)
list(REMOVE_DUPLICATES api_names)
list(JOIN api_names ", " api_list)
list(JOIN api_names ", &" api_addresses)
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/apis.c" CONTENT "#include \"api/api.h\"
extern const struct api ${api_list};
const struct api *const apis[] = { &${api_addresses}, NULL };
")

pkg_check_modules(ssl REQUIRED IMPORTED_TARGET libssl>=3)
sources_in(api_sources api)
add_library(api STATIC ${api_sources} ${adapter_sources} "${PROJECT_BINARY_DIR}/apis.c"
            "${PROJECT_BINARY_DIR}/embedded.c")
target_link_libraries(api PUBLIC service PkgConfig::ssl "${wslay_library}")

sources_in(server_sources server cli/server)
# A package's server gives the notices that the command gives.
set(notice_sources src/cli/action.c src/cli/say.c src/cli/table.c src/cli/sandbox/held_prompt.c
    src/cli/sandbox/network_log.c)
add_executable(cordon-server ${server_sources} ${notice_sources} src/cli/flags.c)
target_link_libraries(cordon-server PRIVATE api script)

# Only this program refers to blobs/tar.c, and so only it loads libarchive.
find_library(archive_library archive REQUIRED)
target_link_libraries(sandbox PUBLIC "${archive_library}")
add_executable(cordon-backup src/cli/backup/main.c src/cli/flags.c)
target_link_libraries(cordon-backup PRIVATE service script)
