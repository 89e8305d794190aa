# The parts of core-js that src/worker/polyfills.c loads, as QuickJS bytecode in C arrays.
set(CORDON_NODE_MODULES "${PROJECT_SOURCE_DIR}/.deps/npm/node_modules" CACHE PATH
    "Holds the npm packages core-js and esbuild")
find_program(node_program node HINTS "${PROJECT_SOURCE_DIR}/.deps/node/bin" REQUIRED)
find_program(qjsc_program qjsc HINTS "${CORDON_QUICKJS_PREFIX}/bin" NO_DEFAULT_PATH REQUIRED)

add_library(polyfills STATIC)

# add_polyfill(NAME PREFIX MODULE...). The result is a function that takes the global object to use.
function(add_polyfill name prefix)
  set(out "${PROJECT_BINARY_DIR}/polyfills/${name}")
  list(TRANSFORM ARGN REPLACE ".+" "require(\"core-js/modules/${prefix}.\\0.js\")\n")
  string(JOIN "" entry ${ARGN})
  file(CONFIGURE OUTPUT "${out}.entry.js" CONTENT "${entry}")
  add_custom_command(
    OUTPUT "${out}.c"
    DEPENDS "${out}.entry.js" "${CORDON_NODE_MODULES}/core-js/package.json"
    WORKING_DIRECTORY "${PROJECT_BINARY_DIR}/polyfills"
    COMMAND "${CMAKE_COMMAND}" -E env "NODE_PATH=${CORDON_NODE_MODULES}"
            "${node_program}" "${CORDON_NODE_MODULES}/esbuild/bin/esbuild" ${name}.entry.js --bundle
            --minify-whitespace --log-level=warning "--banner:js=(function (globalThis, document) {"
            "--footer:js=})" --outfile=${name}.js
    COMMAND "${qjsc_program}" -c -s -N polyfill_${name} -o ${name}.c ${name}.js
    VERBATIM)
  target_sources(polyfills PRIVATE "${out}.c")
endfunction()

add_polyfill(iterators es.iterator chunks concat drop every filter find flat-map for-each from includes
             join map reduce some take to-array windows zip zip-keyed)
add_polyfill(from_async es.array from-async)
add_polyfill(bytes_as_text es.uint8-array from-base64 from-hex set-from-base64 set-from-hex to-base64 to-hex)
