/* What the supervisor takes from a guest and from a VMM, and what it refuses. */
#include "channel/message.h"
#include "sandbox/vmm/host.h"
#include "sandbox/vmm/qmp.h"
#include "support/check.h"
#include "support/fake_guest.h"

#include <errno.h>

#define BYTES(text) ((struct span){ text, sizeof(text) - 1 })
#define DONE "\1\0\0\0\0"
#define STARTED "\3\0\0\0\0"
#define OUT "\4\1\0\0\0x"
#define ERR "\5\1\0\0\0x"
#define OUT_END "\6\0\0\0\0"
#define EXIT(how) "\7\2\0\0\0" how

static void replies_are_delivered_only_in_turn(void **state)
{
    const struct {
        enum fake_call call;
        struct span bytes;
        const char *delivered;
        bool is_refused;
    } cases[] = {
        { FAKE_PING, BYTES(DONE), "1" },
        { FAKE_PING, BYTES(DONE DONE), "1" },
        { FAKE_PING, BYTES("\2\3\0\0\0\175no"), "2" },
        { FAKE_START, BYTES(STARTED OUT ERR EXIT("\0\377") OUT), "3457" },
        { FAKE_START, BYTES(STARTED EXIT("\1\11")), "37" },
        { FAKE_CONNECT, BYTES(STARTED OUT OUT_END DONE), "3461" },

        { FAKE_PING, BYTES(STARTED), "", true },
        { FAKE_PING, BYTES("\1\1\0\0\0x"), "", true },
        { FAKE_PING, BYTES("\77\0\0\0\0"), "", true },
        { FAKE_PING, BYTES("\2\3\0\0\0\0no"), "", true },   /* A failure with exit code 0. */
        { FAKE_PING, BYTES("\2\3\0\0\0\174no"), "", true }, /* Or with a timeout's. */
        { FAKE_START, BYTES(DONE), "", true },
        { FAKE_START, BYTES(OUT), "", true },
        { FAKE_START, BYTES(EXIT("\0\0")), "", true },
        { FAKE_START, BYTES(STARTED STARTED), "3", true },
        { FAKE_START, BYTES(STARTED "\4\0\0\0\0"), "3", true },
        { FAKE_START, BYTES(STARTED "\4\0\0\2\0"), "3", true },
        { FAKE_START, BYTES(STARTED EXIT("\3\11")), "3", true },
        { FAKE_START, BYTES(STARTED EXIT("\1\200")), "3", true }, /* 128 + 128 would exit with 0. */
        { FAKE_CONNECT, BYTES(STARTED ERR), "3", true },
        { FAKE_CONNECT, BYTES(STARTED DONE), "3", true },
        { FAKE_CONNECT, BYTES(STARTED OUT_END OUT), "36", true },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct fake_guest fake;
        fake_guest_open(&fake);
        evbuffer_add(stream_output(fake.streams[cases[i].call]), cases[i].bytes.data,
                     cases[i].bytes.len);
        assert_int_equal(fake_guest_settle(&fake), cases[i].is_refused ? -EPROTO : 0);
        assert_string_equal(buf_span(&fake.owners[cases[i].call].types).data, cases[i].delivered);
        fake_guest_close(&fake);
    }
}

static void a_paused_stream_holds_up_no_other(void **state)
{
    static const char piece[65536];
    struct fake_guest fake;
    fake_guest_open(&fake);
    struct fake_owner *owner = &fake.owners[FAKE_START];
    struct evbuffer *output = stream_output(fake.streams[FAKE_START]);
    stream_pause(call_stream(owner->call), true);
    message_add(output, REPLY_STARTED, span_of(""));
    for (int i = 0; i < 100; i++)
        message_add(output, REPLY_STDOUT, (struct span){ piece, sizeof(piece) });
    assert_int_equal(fake_guest_settle(&fake), 0);
    assert_in_range(owner->output_bytes, 1, STREAM_WINDOW_BYTES);

    message_add(stream_output(fake.streams[FAKE_PING]), REPLY_DONE, span_of(""));
    assert_int_equal(fake_guest_settle(&fake), 0);
    assert_null(fake.owners[FAKE_PING].call);

    stream_pause(call_stream(owner->call), false);
    assert_int_equal(fake_guest_settle(&fake), 0);
    assert_int_equal(owner->output_bytes, 100 * sizeof(piece));
    fake_guest_close(&fake);
}

/* Sends the same frame until the host refuses, and returns how many it took. */
static int flood(struct fake_guest *fake, struct span frame)
{
    struct evbuffer *unread;
    int count = 0;
    while (count < 1000000 && channel_receive(fake->host, frame, &fake->err) == 0 &&
           channel_output(fake->host, &unread, &fake->err) == 0)
        count++;
    return count;
}

static void a_guest_that_ignores_the_window_is_refused(void **state)
{
    /* DATA of 16,384 bytes on stream 3, which is one reply. */
    static char frame[9 + 16384] = "\0\100\0\0\0\0\0\0\3\4\373\77\0\0";
    struct fake_guest fake;
    fake_guest_open(&fake);
    message_add(stream_output(fake.streams[FAKE_START]), REPLY_STARTED, span_of(""));
    assert_int_equal(fake_guest_settle(&fake), 0);
    stream_pause(call_stream(fake.owners[FAKE_START].call), true);
    flood(&fake, (struct span){ frame, sizeof(frame) });
    assert_in_range(fake.owners[FAKE_START].output_bytes, STREAM_WINDOW_BYTES / 2,
                    STREAM_WINDOW_BYTES);
    fake_guest_close(&fake);
}

static void a_guest_that_asks_and_never_reads_is_refused(void **state)
{
    struct fake_guest fake;
    fake_guest_open(&fake);
    assert_in_range(flood(&fake, BYTES("\0\0\10\6\0\0\0\0\0"
                                       "12345678")),
                    1, 20000);
    fake_guest_close(&fake);
}

static void a_guest_cannot_open_a_stream(void **state)
{
    const struct span frames[] = { BYTES("\0\0\0\1\4\0\0\0\2"),
                                   BYTES("\0\0\4\5\4\0\0\0\3\0\0\0\2") };
    for (size_t i = 0; i < ARRAY_LEN(frames); i++) {
        struct fake_guest fake;
        fake_guest_open(&fake);
        assert_int_equal(flood(&fake, frames[i]), 0);
        fake_guest_close(&fake);
    }
}

static size_t accepted_count;

static void count_stream(struct stream *stream)
{
    accepted_count++;
}

static void a_guest_that_may_open_streams_has_a_limit(void **state)
{
    struct channel *guest = channel_new(NULL), *gateway = channel_new(count_stream);
    struct evbuffer *output;
    struct error err = { "" };
    for (int rc = 0; rc == 0 && accepted_count < 100000;) {
        assert_non_null(channel_open(guest));
        for (int turn = 0; turn < 2 && rc == 0; turn++) {
            assert_int_equal(channel_output(turn ? gateway : guest, &output, &err), 0);
            struct span bytes = { (char *)evbuffer_pullup(output, -1),
                                  evbuffer_get_length(output) };
            rc = channel_receive(turn ? guest : gateway, bytes, &err);
            evbuffer_drain(output, bytes.len);
        }
    }
    assert_int_equal(accepted_count, 8192);
    assert_string_equal(err.message, "too many streams");
    channel_free(guest);
    channel_free(gateway);
}

static void thousands_of_requests_are_no_attack(void **state)
{
    struct fake_guest fake;
    fake_guest_open(&fake);
    for (int i = 0; i < 5000; i++) {
        fake_guest_ping(&fake);
        assert_non_null(fake.streams[FAKE_PING]);
        message_add(stream_output(fake.streams[FAKE_PING]), REPLY_DONE, span_of(""));
        assert_int_equal(fake_guest_settle(&fake), 0);
        assert_null(fake.owners[FAKE_PING].call);
    }
    fake_guest_close(&fake);
}

/* Carries at most `max_bytes`, and returns the receiver's verdict. */
static int carry(struct channel *from, struct channel *to, size_t max_bytes, struct error *err)
{
    struct evbuffer *output;
    assert_int_equal(channel_output(from, &output, err), 0);
    struct span bytes = { (char *)evbuffer_pullup(output, -1),
                          MIN(evbuffer_get_length(output), max_bytes) };
    int rc = channel_receive(to, bytes, err);
    evbuffer_drain(output, bytes.len);
    return rc;
}

static void the_version_is_checked_on_every_connection(void **state)
{
    for (uint32_t version = 0; version <= 4; version++) {
        struct channel *host = channel_new_versioned(NULL, 2, 3);
        struct channel *first = channel_new_versioned(count_stream, 3, 3);
        struct channel *second = channel_new_versioned(count_stream, version, version);
        struct error err;
        assert_int_equal(carry(first, host, SIZE_MAX, &err), 0);
        channel_restart(host);
        bool is_spoken = version == 2 || version == 3;
        assert_int_equal(carry(second, host, SIZE_MAX, &err), is_spoken ? 0 : -EPROTONOSUPPORT);
        if (version == 4)
            assert_string_equal(err.message, "it speaks version 4, and only 2 to 3 are supported");
        channel_free(host);
        channel_free(first);
        channel_free(second);
    }
}

static struct stream *echo_stream;
static size_t end_count;

static void echo(void *owner, struct span bytes)
{
    evbuffer_add(stream_output(echo_stream), bytes.data, bytes.len);
}

static void count_end(void *owner)
{
    end_count++;
}

static void accept_echo(struct stream *stream)
{
    static const struct stream_handler handler = { echo, count_end };
    assert_null(echo_stream);
    echo_stream = stream;
    stream_own(stream, &handler, NULL);
}

static void collect(void *received, struct span bytes)
{
    buf_add_span(received, bytes);
}

static void a_stream_survives_a_cut_at_any_byte(void **state)
{
    static const struct stream_handler handler = { collect };
    static uint32_t words[1024 * 1024];
    for (uint32_t i = 0; i < ARRAY_LEN(words); i++)
        words[i] = i;
    struct channel *host = channel_new_versioned(NULL, 1, 1);
    struct channel *guest = channel_new_versioned(accept_echo, 1, 1);
    auto_buf struct buf received = { 0 };
    struct error err;
    struct stream *stream = channel_open_with_id(host, 7);
    stream_own(stream, &handler, &received);
    evbuffer_add(stream_output(stream), words, sizeof(words));
    stream_end(stream);
    /* First at each byte of the opening frames, and then far into large ones. */
    for (size_t cut = 0; received.len < sizeof(words); cut += cut < 200 ? 1 : 9973) {
        assert_in_range(cut, 0, sizeof(words));
        for (int turn = 0; turn < 2; turn++) {
            assert_int_equal(carry(host, guest, cut, &err), 0);
            assert_int_equal(carry(guest, host, cut / 2, &err), 0);
        }
        channel_restart(host);
        channel_restart(guest);
    }
    assert_int_equal(received.len, sizeof(words));
    assert_memory_equal(received.data, words, sizeof(words));
    assert_int_equal(end_count, 1);
    channel_free(host);
    channel_free(guest);
}

static void only_what_the_host_attaches_again_is_kept(void **state)
{
    struct fake_guest fake;
    fake_guest_open(&fake);
    message_add(stream_output(fake.streams[FAKE_START]), REPLY_STARTED, span_of(""));
    call_close(take_pointer(&fake.owners[FAKE_PING].call));
    fake_guest_reconnect(&fake);
    message_add(stream_output(fake.streams[FAKE_START]), REPLY_EXIT, BYTES("\0\5"));
    assert_string_equal(buf_span(&fake.owners[FAKE_CONNECT].types).data, "2");
    assert_null(fake.streams[FAKE_CONNECT]);

    assert_int_equal(fake_guest_settle(&fake), 0);
    assert_string_equal(buf_span(&fake.owners[FAKE_START].types).data, "37");
    assert_non_null(fake.streams[FAKE_PING]);
    channel_close_detached(fake.guest);
    assert_null(fake.streams[FAKE_PING]);
    fake_guest_close(&fake);
}

static void a_guest_cannot_ask_for_bytes_that_were_never_sent(void **state)
{
    struct fake_guest fake;
    struct evbuffer *output;
    fake_guest_open(&fake);
    fake_guest_reconnect(&fake);
    assert_int_equal(channel_output(fake.host, &output, &fake.err), 0);
    assert_int_equal(carry(fake.guest, fake.host, SIZE_MAX, &fake.err), 0);
    /* HEADERS on stream 1, which say that 255 bytes have arrived. */
    struct span frame = BYTES("\0\0\24\1\4\0\0\0\1\0\1s\20"
                              "\0\0\0\0\0\0\0\0\377\0\0\0\0\0\0\0");
    assert_int_equal(channel_receive(fake.host, frame, &fake.err), -EPROTO);
    assert_string_equal(fake.err.message, "a stream was attached at an impossible offset");
    fake_guest_close(&fake);
}

static void the_monitors_lines(void **state)
{
    const struct {
        const char *line;
        int meaning;
    } cases[] = {
        { "{\"return\": {}}\r", QMP_RETURNED },
        { "{\"event\": \"MIGRATION\", \"data\": {\"status\": \"active\"}}", QMP_NOTHING },
        { "{\"event\": \"MIGRATION\", \"data\": {\"status\": \"completed\"}}", QMP_MIGRATED },
        { "{\"event\": \"MIGRATION\", \"data\": {\"status\": \"failed\"}}", -EIO },
        { "{\"event\": \"BLOCK_IO_ERROR\", \"data\": {\"action\": \"report\"}}", QMP_NOTHING },
        { "{\"event\": \"BLOCK_IO_ERROR\", \"data\": {\"action\": \"stop\", \"nospace\": true}}",
          -ENOSPC },
        { "{\"event\": 1, \"data\": []}", QMP_NOTHING },
        { "{\"error\": 1, \"return\": {}}", -EIO },
        { "[]", -EPROTO },
    };
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_int_equal(qmp_interpret(span_of(cases[i].line), &err), cases[i].meaning);
}

static void kvm_needs_the_cpus_own_flag(void **state)
{
    assert_true(host_cpu_virtualises("processor\t: 0\nflags\t\t: fpu vmx sse\nbugs\t:\n"));
    assert_true(host_cpu_virtualises("processor\t: 0\nflags\t\t: fpu svm\nbugs\t:\n"));
    assert_false(
        host_cpu_virtualises("processor\t: 0\nflags\t\t: svm_lock hypervisor\nvmx flags\t: a\n"));
    assert_false(host_cpu_virtualises("model name\t: vmx svm\n"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replies_are_delivered_only_in_turn),
        cmocka_unit_test(a_paused_stream_holds_up_no_other),
        cmocka_unit_test(a_guest_that_ignores_the_window_is_refused),
        cmocka_unit_test(a_guest_that_asks_and_never_reads_is_refused),
        cmocka_unit_test(a_guest_cannot_open_a_stream),
        cmocka_unit_test(a_guest_that_may_open_streams_has_a_limit),
        cmocka_unit_test(thousands_of_requests_are_no_attack),
        cmocka_unit_test(the_version_is_checked_on_every_connection),
        cmocka_unit_test(a_stream_survives_a_cut_at_any_byte),
        cmocka_unit_test(only_what_the_host_attaches_again_is_kept),
        cmocka_unit_test(a_guest_cannot_ask_for_bytes_that_were_never_sent),
        cmocka_unit_test(the_monitors_lines),
        cmocka_unit_test(kvm_needs_the_cpus_own_flag),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
