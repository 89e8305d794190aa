#include "sandbox/supervisor/output_log.h"

#include "channel/message.h"

enum {
    MAX_HEAD_BYTES = MAX_LOG_BYTES / 2,
    /* Two of the largest pieces. */
    MIN_TAIL_BYTES = 256 * 1024,
    /* The tail is moved to the front of its buffer only once this much has been dropped there. */
    MAX_SLACK_BYTES = 256 * 1024
};

struct piece {
    uint8_t type;
    struct span bytes;
};

static bool read_piece(struct reader *in, struct piece *out)
{
    return read_u8(in, &out->type) && read_field(in, &out->bytes);
}

static bool add_piece(struct buf *pieces, enum answer type, struct span bytes)
{
    if (!buf_reserve(pieces, MESSAGE_HEADER_BYTES + bytes.len))
        return false;
    buf_add_u8(pieces, (uint8_t)type);
    buf_add_field(pieces, bytes);
    return true;
}

static struct span tail_of(const struct output_log *log)
{
    return span_skip(buf_span(&log->tail), log->tail_start);
}

void output_count_add(struct output_count *count, enum answer type, size_t len)
{
    count->all_bytes += len;
    count->stderr_bytes += type == ANSWER_STDERR ? len : 0;
}

static void count_off(struct output_count *count, const struct piece *piece)
{
    count->all_bytes -= piece->bytes.len;
    count->stderr_bytes -= piece->type == ANSWER_STDERR ? piece->bytes.len : 0;
}

static void trim_tail(struct output_log *log, size_t max_bytes)
{
    struct reader in = { tail_of(log) };
    for (struct piece piece; in.rest.len > max_bytes && read_piece(&in, &piece);) {
        count_off(&log->in_tail, &piece);
        output_count_add(&log->dropped, piece.type, piece.bytes.len);
    }
    log->tail_start = log->tail.len - in.rest.len;
    if (log->tail_start > MAX_SLACK_BYTES) {
        buf_drop_front(&log->tail, log->tail_start);
        log->tail_start = 0;
    }
}

void output_log_add(struct output_log *log, enum answer type, struct span bytes,
                    bool is_short_of_memory)
{
    bool is_head_open = !log->tail.len && !log->dropped.all_bytes && !is_short_of_memory;
    bool fits_head = log->head.len + MESSAGE_HEADER_BYTES + bytes.len <= MAX_HEAD_BYTES;
    if (is_head_open && fits_head && add_piece(&log->head, type, bytes))
        return;

    if (add_piece(&log->tail, type, bytes)) {
        output_count_add(&log->in_tail, type, bytes.len);
        /* It stays as long as it was, since a shorter tail would give no memory back. */
        size_t tight_bytes =
            MAX(tail_of(log).len - bytes.len - MESSAGE_HEADER_BYTES, (size_t)MIN_TAIL_BYTES);
        trim_tail(log, is_short_of_memory ? tight_bytes : MAX_LOG_BYTES - log->head.len);
    } else {
        trim_tail(log, 0);
        output_count_add(&log->dropped, type, bytes.len);
    }
}

void output_log_clear(struct output_log *log)
{
    struct reader in = { buf_span(&log->head) };
    for (struct piece piece; read_piece(&in, &piece);)
        output_count_add(&log->dropped, piece.type, piece.bytes.len);
    trim_tail(log, 0);
    buf_free(&log->head);
    buf_free(&log->tail);
    log->tail_start = 0;
}

size_t output_log_size(const struct output_log *log)
{
    return log->head.len + log->tail.len;
}

static void send_pieces(struct supervisor_client *client, struct span pieces)
{
    struct reader in = { pieces };
    for (struct piece piece; read_piece(&in, &piece);)
        client_answer(client, piece.type, piece.bytes);
}

static void send_cut(struct supervisor_client *client, struct output_count count)
{
    uint64_t body[] = { htole64(count.all_bytes), htole64(count.stderr_bytes) };
    if (count.all_bytes)
        client_answer(client, ANSWER_CUT, (struct span){ (const char *)body, sizeof(body) });
}

void output_log_replay(const struct output_log *log, struct supervisor_client *client)
{
    send_pieces(client, buf_span(&log->head));
    send_cut(client, log->dropped);
    send_pieces(client, tail_of(log));
}

/* A piece has the form of a message. */
void output_log_encode(const struct output_log *log, struct buf *out)
{
    buf_add_span(out, buf_span(&log->head));
    if (log->dropped.all_bytes) {
        buf_add_u8(out, ANSWER_CUT);
        buf_add_u32(out, 2 * sizeof(uint64_t));
        buf_add_u64(out, log->dropped.all_bytes);
        buf_add_u64(out, log->dropped.stderr_bytes);
    }
    buf_add_span(out, tail_of(log));
}

void output_log_catch_up(const struct output_log *log, struct supervisor_client *client)
{
    struct output_count missed = client->missed, at_hand = log->in_tail;
    if (!missed.all_bytes)
        return;

    struct reader in = { tail_of(log) };
    for (struct piece piece; at_hand.all_bytes > missed.all_bytes && read_piece(&in, &piece);)
        count_off(&at_hand, &piece);
    send_cut(client, (struct output_count){ missed.all_bytes - at_hand.all_bytes,
                                            missed.stderr_bytes - at_hand.stderr_bytes });
    send_pieces(client, in.rest);
    client->missed = (struct output_count){ 0 };
}

void output_log_add_last_words(const struct output_log *log, size_t max_bytes, struct buf *out)
{
    struct reader in = { log->tail.len ? tail_of(log) : buf_span(&log->head) };
    for (struct piece piece; read_piece(&in, &piece);) {
        buf_add_span(out, piece.bytes);
        buf_drop_front(out, out->len - MIN(out->len, max_bytes));
    }
}

void output_log_save(const struct output_log *log, struct buf *out)
{
    buf_add_field(out, buf_span(&log->head));
    buf_add_field(out, tail_of(log));
    buf_add_u64(out, log->in_tail.all_bytes);
    buf_add_u64(out, log->in_tail.stderr_bytes);
    buf_add_u64(out, log->dropped.all_bytes);
    buf_add_u64(out, log->dropped.stderr_bytes);
}

bool output_log_load(struct reader *in, struct output_log *out)
{
    return read_field_into(in, &out->head) && read_field_into(in, &out->tail) &&
           read_u64(in, &out->in_tail.all_bytes) && read_u64(in, &out->in_tail.stderr_bytes) &&
           read_u64(in, &out->dropped.all_bytes) && read_u64(in, &out->dropped.stderr_bytes);
}
