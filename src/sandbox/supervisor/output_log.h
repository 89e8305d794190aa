/* The start and the end of a command's output, for clients that come late or fall behind. */
#pragma once

#include "sandbox/supervisor/client.h"

enum {
    MAX_LOG_BYTES = 4 * 1024 * 1024
};

/* Each buffer holds a u8 enum answer and a field for each piece. Zero is an empty log. */
struct output_log {
    struct buf head, tail;
    size_t tail_start; /* What comes before this in `tail` has been dropped. */
    struct output_count in_tail, dropped;
};

/* With `is_short_of_memory` it keeps only a little of the end, and adds nothing to the start. */
void output_log_add(struct output_log *log, enum answer type, struct span bytes,
                    bool is_short_of_memory);

/* Frees what it holds, and counts that as dropped. */
void output_log_clear(struct output_log *log);

size_t output_log_size(const struct output_log *log);

/* Sends it all, with an ANSWER_CUT in place of what was dropped. */
void output_log_replay(const struct output_log *log, struct supervisor_client *client);

/* Adds the messages that such a replay sends. */
void output_log_encode(const struct output_log *log, struct buf *out);

/* A replay of only the latest output, which the client has missed. */
void output_log_catch_up(const struct output_log *log, struct supervisor_client *client);

/* Adds up to so many of the last bytes of output. */
void output_log_add_last_words(const struct output_log *log, size_t max_bytes, struct buf *out);

/* The log itself, for another process to go on with. */
void output_log_save(const struct output_log *log, struct buf *out);
bool output_log_load(struct reader *in, struct output_log *out);

void output_count_add(struct output_count *count, enum answer type, size_t len);
