# The parts of npm's packages that src/worker/globals/polyfills.c loads, as QuickJS bytecode in C arrays.
set(CORDON_NODE_MODULES "${PROJECT_SOURCE_DIR}/.deps/npm/node_modules" CACHE PATH
    "Holds the npm packages core-js, whatwg-url and esbuild")
find_program(node_program node HINTS "${PROJECT_SOURCE_DIR}/.deps/node/bin" REQUIRED)
find_program(qjsc_program qjsc HINTS "${CORDON_QUICKJS_PREFIX}/bin" NO_DEFAULT_PATH REQUIRED)

add_library(polyfills STATIC)

# add_bundle(NAME ENTRY [ESBUILD OPTION]...). The result is a function that takes the global object to use,
# and a `require` for what is external. With an empty ENTRY, NAME.entry.js is already there.
function(add_bundle name entry)
  set(out "${PROJECT_BINARY_DIR}/polyfills/${name}")
  if(entry)
    file(CONFIGURE OUTPUT "${out}.entry.js" CONTENT "${entry}")
  endif()
  add_custom_command(
    OUTPUT "${out}.c"
    DEPENDS "${out}.entry.js" "${CORDON_NODE_MODULES}/.package-lock.json"
    WORKING_DIRECTORY "${PROJECT_BINARY_DIR}/polyfills"
    COMMAND "${CMAKE_COMMAND}" -E env "NODE_PATH=${CORDON_NODE_MODULES}"
            "${node_program}" "${CORDON_NODE_MODULES}/esbuild/bin/esbuild" ${name}.entry.js --bundle
            --minify-whitespace --log-level=warning --platform=neutral --format=iife --main-fields=main
            "--banner:js=(function (globalThis, require, document) {" "--footer:js=})" --outfile=${name}.js ${ARGN}
    COMMAND "${qjsc_program}" -c -s -N polyfill_${name} -o ${name}.c ${name}.js
    VERBATIM)
  target_sources(polyfills PRIVATE "${out}.c")
endfunction()

# add_core_js(NAME PREFIX MODULE...)
function(add_core_js name prefix)
  list(TRANSFORM ARGN REPLACE ".+" "require(\"core-js/modules/${prefix}.\\0.js\")\n")
  string(JOIN "" entry ${ARGN})
  add_bundle(${name} "${entry}")
endfunction()

add_core_js(iterators es.iterator chunks concat drop every filter find flat-map for-each from includes
            join map reduce some take to-array windows zip zip-keyed)
add_core_js(from_async es.array from-async)
add_bundle(clone "require(\"core-js/modules/web.structured-clone.js\")" --external:*/classof)
add_bundle(encoding "import { TextDecoder, TextEncoder } from \"@exodus/bytes/encoding.js\"
           globalThis.TextDecoder = TextDecoder, globalThis.TextEncoder = TextEncoder" --keep-names)
# URL is always in UTF-8, and needs no tables for other encodings. As it loads, it looks at a class
# that scripts do not have.
file(CONFIGURE OUTPUT polyfills/absent.js
     CONTENT "export class SharedArrayBuffer { get byteLength() { throw this } get growable() {} }")
configure_file(src/worker/globals/url.js polyfills/url.entry.js COPYONLY)
add_bundle(url "" --keep-names --alias:@exodus/bytes/encoding.js=@exodus/bytes/encoding-lite.js
           --inject:./absent.js --define:TextDecoder=globalThis.TextDecoder --define:TextEncoder=globalThis.TextEncoder)
