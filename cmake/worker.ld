/*
 * Each worker faults in every page that it touches. So all that most runs never use is kept apart
 * from the engine and libc, which then share fewer pages.
 */
SECTIONS {
  .text.rare : { *libicu*.a:(.text .text.*) *libstdc++.a:(.text .text.*) *libcrypto.a:(.text .text.*) }
} INSERT AFTER .fini;
SECTIONS {
  .rodata.rare : { *libicu*.a:(.rodata .rodata.*) *libpolyfills.a:(.rodata .rodata.*) }
} INSERT AFTER .eh_frame;
SECTIONS {
  .bss.rare : { *libicu*.a:(.bss .bss.*) *libstdc++.a:(.bss .bss.*) }
} INSERT AFTER .bss;
