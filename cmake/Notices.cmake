# QuickJS has its notice only at the top of its header.
file(READ "${CORDON_QUICKJS_PREFIX}/include/quickjs/quickjs.h" quickjs_header)
string(FIND "${quickjs_header}" "#ifndef" notice_end)
string(SUBSTRING "${quickjs_header}" 0 ${notice_end} quickjs_notice)
file(WRITE "${PROJECT_BINARY_DIR}/quickjs-notice" "${quickjs_notice}")

# install_notices(FOLDER [DEBIAN-PACKAGE...] [INSTALL OPTION...]): those of what is linked into the
# worker, and of these packages.
function(install_notices folder)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" INSTALL)
  set(where DESTINATION ${folder} ${given_INSTALL})
  install(FILES "${PROJECT_BINARY_DIR}/quickjs-notice" ${where} RENAME quickjs)
  install(FILES "${CORDON_TYPESCRIPT_GRAMMAR}/LICENSE" ${where} RENAME tree-sitter-typescript)
  foreach(package core-js whatwg-url tr46 punycode webidl-conversions @exodus/bytes)
    file(GLOB notice "${CORDON_NODE_MODULES}/${package}/LICENSE*")
    string(REGEX REPLACE "^@(.*)/" "\\1-" name ${package})
    install(FILES ${notice} ${where} RENAME ${name})
  endforeach()
  foreach(package libicu-dev libssl-dev libtree-sitter-dev libseccomp-dev libc6 ${given_UNPARSED_ARGUMENTS})
    install(FILES /usr/share/doc/${package}/copyright ${where} RENAME ${package} OPTIONAL)
  endforeach()
endfunction()
