# The system's ICU, linked statically with its data, so that a worker opens no file.
set(CORDON_TIME_ZONES "${PROJECT_SOURCE_DIR}/.deps/time-zones/lib/libicudata.so" CACHE FILEPATH
    "The data library of an ICU with recent time zones and currencies")
pkg_check_modules(icu REQUIRED icu-i18n>=72)
string(REGEX MATCH "^[0-9]+" icu_major "${icu_VERSION}")
find_program(python_program python3 REQUIRED)
foreach(part i18n uc data)
  find_library(icu_${part}_archive libicu${part}.a HINTS ${icu_LIBDIR} REQUIRED)
endforeach()

add_custom_command(
  OUTPUT icu.dat
  DEPENDS scripts/icu_data.py "${CORDON_TIME_ZONES}" "${icu_data_archive}"
  COMMAND "${python_program}" "${PROJECT_SOURCE_DIR}/scripts/icu_data.py" "${icu_data_archive}"
          "${CORDON_TIME_ZONES}" ${icu_major} icu.dat
  VERBATIM)
file(CONFIGURE OUTPUT icu_data.c CONTENT [[
__asm__(".section .rodata; .balign 16; .globl icudt@icu_major@_dat; icudt@icu_major@_dat:"
        ".incbin \"icu.dat\"; .text");
]])
set_source_files_properties(icu_data.c PROPERTIES OBJECT_DEPENDS "${PROJECT_BINARY_DIR}/icu.dat")
add_library(icu_data STATIC icu_data.c icu.dat)

add_library(icu INTERFACE)
target_link_libraries(icu INTERFACE "${icu_i18n_archive}" "${icu_uc_archive}" icu_data stdc++ m)
target_include_directories(icu SYSTEM INTERFACE ${icu_INCLUDE_DIRS})
