/*
 * The file in which a supervisor leaves its commands when its machine ends. Each record has a u32
 * length of its details, a u32 length of its output, the details, and then the output. That is the
 * messages which answer an ASK_ATTACH. A record that the file cuts short counts as absent.
 */
#pragma once

enum {
    SAVED_HEADER_BYTES = 8
};
