/*
 * The host's side of a worker's socket. The worker is hostile: a message counts only in its turn
 * and within its size, which is known from the header before the body is kept. A worker chooses no
 * error code and no call id, and each of its values is checked here, once.
 */
#include "base/text.h"
#include "base/time.h"
#include "base/value_check.h"
#include "protocol/worker.h"
#include "script/limits.h"
#include "script/pool.h"
#include "script/run.h"

#include <errno.h>

/* Room for a message's fixed fields, and for the bytes that show that the console overflowed. */
enum {
    FIXED_BYTES = 32,
    CONSOLE_SLACK_BYTES = 8
};

static void end_message(cordon_run *run, size_t body_start, enum run_phase phase)
{
    frame_end(&run->to_worker, body_start);
    if (run->to_worker.failed)
        run_out_of_memory(run);
    else
        run->phase = phase;
}

void run_send_start(cordon_run *run)
{
    const struct spec *spec = &run->ledger.spec;
    struct buf *out = &run->to_worker;
    size_t start = frame_begin(out, MSG_START);
    buf_add_u32(out, run->limits.memory_limit_bytes);
    buf_add_u32(out, limits_stack_bytes(&run->limits));
    buf_add_u32(out, run->limits.max_result_bytes);
    buf_add_u32(out, run->limits.max_console_output_bytes);
    buf_add_u32(out, run->limits.max_host_function_arguments_bytes);
    buf_add_u32(out, run->limits.max_value_depth);
    buf_add_u32(out, spec->limits.timeout_ms);
    buf_add(out, spec->seed, WIRE_SEED_BYTES);
    buf_add_u64(out, spec->started_ms);
    buf_add_u8(out, spec->version);
    buf_add_u8(out, spec->language);
    buf_add_u8(out, spec->source_type);
    buf_add_u8(out, spec->loader);
    buf_add_u8(out, run->is_metered);
    buf_add_field(out, spec->file_name);
    buf_add_field(out, spec->source);
    buf_add_field(out, spec->input);
    buf_add_field(out, spec->functions);
    buf_add_field(out, spec->locale);
    buf_add_field(out, spec->time_zone);
    run->deadline_us = monotonic_us() + (uint64_t)run->limits.timeout_ms * 1000;
    end_message(run, start, RUN_GREETING);
}

void run_send_event(cordon_run *run, const struct record *record)
{
    const cordon_call *call = ledger_call(&run->ledger, record->call);
    bool rejected = call && call->outcome->type == RECORD_REJECTED;
    struct buf *out = &run->to_worker;
    enum message_type answer = rejected ? MSG_REJECT : MSG_FULFIL;
    size_t start = frame_begin(out, call ? answer : MSG_TIMER);
    buf_add_u64(out, record->moment.wall_ms);
    buf_add_u64(out, record->moment.turn_end_us);
    if (call) {
        buf_add_u32(out, call->index);
        buf_add_field(out, call->outcome->text[rejected ? TEXT_CODE : TEXT_VALUE]);
    }
    if (rejected) {
        buf_add_field(out, call->outcome->text[TEXT_MESSAGE]);
        buf_add_field(out, call->outcome->text[TEXT_ERROR_NAME]);
    }
    run->ending = ENDING_NONE;
    run->answered_call = call;
    end_message(run, start, RUN_BUSY);
}

/* A handler returns false if its message is malformed. */

static bool on_hello(cordon_run *run, struct reader *in)
{
    uint8_t step;
    uint32_t errno_value;
    if (!read_u8(in, &step) || !read_u32(in, &errno_value) || !reader_done(in))
        return false;
    struct error err;
    if (step == JAIL_READY)
        run->phase = RUN_BUSY;
    else if (jail_fail(&err, step, (int)(errno_value & 0xfff)) < 0)
        run_stop(run, CODE_ERROR, err.message);
    return true;
}

static bool is_value(cordon_run *run, struct span json, size_t max_bytes, uint32_t max_depth)
{
    struct error err;
    int rc = json.len > max_bytes ? -EMSGSIZE : value_check(json, max_depth, &err);
    if (rc == -ENOMEM)
        run_out_of_memory(run);
    return rc == 0;
}

static bool is_request(cordon_run *run, const struct record *request)
{
    struct span name = request->text[TEXT_NAME], arguments = request->text[TEXT_ARGUMENTS];
    if (name.len == 0 || name.len > WIRE_MAX_NAME_BYTES || !text_is_plain(name))
        return false;
    if (arguments.len && (!span_starts(arguments, "[") ||
                          !is_value(run, arguments, run->limits.max_host_function_arguments_bytes,
                                    run->limits.max_value_depth + 1)))
        return false;

    uint8_t loader = run->ledger.spec.loader;
    const struct function *function = functions_find(&run->functions, name);
    switch (request->kind) {
    case CALL_ASYNC:
    case CALL_SYNC:
        return !function || (request->kind == CALL_SYNC) == !!(function->flags & CORDON_SYNC);
    case CALL_RESOLVE:
        return loader == LOADER_RESOLVES && span_is(name, "import");
    case CALL_LOAD:
        return loader != LOADER_NONE && span_is(name, "import");
    default:
        return false;
    }
}

static void add_call(cordon_run *run, const struct record *request)
{
    if (run->calls_seen > run->limits.max_bridge_requests) {
        run_fail(run, CODE_BRIDGE_LIMIT,
                 "The script exceeded the %u bridge request limit (maxBridgeRequests).",
                 run->limits.max_bridge_requests);
    } else if (run_record(run, request)) {
        cordon_call *call = ledger_call(&run->ledger, run->calls_seen);
        run_adopt_call(run, call);
        call_screen(call);
    }
}

static bool on_call(cordon_run *run, struct reader *in)
{
    struct record request = { .type = RECORD_CALL };
    uint32_t line = 0;
    if (!read_u8(in, &request.kind) || !read_field(in, &request.text[TEXT_NAME]) ||
        !read_field(in, &request.text[TEXT_ARGUMENTS]) ||
        !(reader_done(in) || read_u32(in, &line)) || !reader_done(in) || !is_request(run, &request))
        return false;

    run->calls_seen++;
    const struct record *expected = run_replay_next(run);
    if (!expected)
        add_call(run, &request);
    else if (expected->type != RECORD_CALL)
        run_diverge(run, "made a call that it had not made before");
    else if (expected->kind != request.kind ||
             !span_equal(expected->text[TEXT_NAME], request.text[TEXT_NAME]) ||
             !span_equal(expected->text[TEXT_ARGUMENTS], request.text[TEXT_ARGUMENTS]))
        run_diverge(run, "made a call with another function or other arguments");
    else
        run->replay_at++;
    if (run->phase == RUN_ENDED)
        return true;

    ledger_call(&run->ledger, run->calls_seen)->line = line;
    if (request.kind != CALL_ASYNC) {
        run_link_retries(run);
        run->phase = RUN_BLOCKED;
    }
    return true;
}

static void keep_log(cordon_run *run, const char *level, struct span text)
{
    struct cordon_log log = { level, span_copy(text), text.len };
    if (log.text)
        buf_add(&run->logs, &log, sizeof(log));
    if (!log.text || run->logs.failed) {
        free((char *)log.text);
        run_out_of_memory(run);
    }
}

void run_warn(cordon_run *run, struct span text)
{
    if (text.len >= run->limits.max_console_output_bytes - run->console_bytes)
        return;
    run->console_bytes += text.len + 1;
    keep_log(run, "warn", text);
}

static bool on_log(cordon_run *run, struct reader *in)
{
    static const char *const levels[LOG_LEVEL_COUNT] = { WIRE_LOG_LEVEL_NAMES };
    size_t limit = run->limits.max_console_output_bytes;
    uint8_t level;
    struct span raw;
    if (!read_u8(in, &level) || level >= LOG_LEVEL_COUNT || !read_field(in, &raw) ||
        !reader_done(in) || (run->console_wire_bytes += raw.len + 1) > limit + CONSOLE_SLACK_BYTES)
        return false;

    auto_buf struct buf text = { 0 };
    text_add_clean(&text, raw);
    size_t room = limit - run->console_bytes;
    run->console_bytes += MIN(room, text.len + 1);
    run->result.logs_truncated |= text.len >= room;
    /* What came before the last pause was in that attempt's result. */
    if (text.failed)
        run_out_of_memory(run);
    else if (room && run->replay_at >= run->ledger.last_pause_end)
        keep_log(run, levels[level], utf8_cut(buf_span(&text), room - 1));
    /* An attempt that was cut off had no result, but it had its events. */
    if (run->replay_at < run->replay_end)
        run->logs_told = buf_count(&run->logs, struct cordon_log);
    return true;
}

static void end_turn(cordon_run *run)
{
    /* A turn that came early ends no sooner than it was due. */
    run->turn_end_us = MAX(run_clock_us(run), run->delay_end_us);
    run_link_retries(run);
    run->phase = RUN_IDLE;
}

static bool on_idle(cordon_run *run, struct reader *in)
{
    uint64_t due_us, delay_us;
    if (!read_u64(in, &due_us) || !read_u64(in, &delay_us) || !reader_done(in))
        return false;
    end_turn(run);
    run->timer_due_us = MIN(due_us, time_add(run->turn_end_us, delay_us));
    return true;
}

/* The call that a message is about, or NULL if the message is malformed. */
static cordon_call *read_call_and_byte(cordon_run *run, struct reader *in, uint8_t *byte)
{
    uint32_t index;
    if (!read_u32(in, &index) || !read_u8(in, byte) || !reader_done(in) || index > run->calls_seen)
        return NULL;
    return ledger_call(&run->ledger, index);
}

static bool on_give_up(cordon_run *run, struct reader *in)
{
    uint8_t given_up;
    cordon_call *call = read_call_and_byte(run, in, &given_up);
    if (!call || given_up > 1)
        return false;
    call_set_given_up(call, given_up);
    return true;
}

static bool on_waiting(cordon_run *run, struct reader *in)
{
    uint8_t waiting;
    cordon_call *call = read_call_and_byte(run, in, &waiting);
    if (!call || waiting >= WAITING_COUNT)
        return false;
    call_set_waiting(call, waiting);
    return true;
}

static bool on_delay(cordon_run *run, struct reader *in)
{
    return read_u64(in, &run->delay_end_us) && reader_done(in);
}

static bool on_ending(cordon_run *run, struct reader *in)
{
    uint8_t ending;
    if (!read_u8(in, &ending) || !reader_done(in) || ending == ENDING_NONE ||
        ending >= ENDING_COUNT)
        return false;
    end_turn(run);
    run->ending = ending;
    run->delay_end_us = 0;
    run->timer_due_us = NEVER;
    return true;
}

static bool on_return(cordon_run *run, struct reader *in)
{
    struct span value;
    if (!read_field(in, &value) || !reader_done(in) ||
        !is_value(run, value, run->limits.max_result_bytes, run->limits.max_value_depth))
        return false;
    if (run_replay_next(run))
        run_diverge(run, "returned early");
    else if (run->ledger.spec.version >= 3 && run_has_unknown_outcome(run))
        return false; /* It had to send MSG_ENDING, which pauses the run. */
    else
        run_complete(run, value);
    return true;
}

static void fail_with_thrown(cordon_run *run, struct record failure, struct span frames)
{
    auto_buf struct buf name = { 0 };
    auto_buf struct buf message = { 0 };
    auto_buf struct buf stack = { 0 };
    text_add_clean(&name, failure.text[TEXT_ERROR_NAME]);
    text_add_clean(&message, failure.text[TEXT_MESSAGE]);
    if (!name.len)
        buf_add_str(&name, "Error");
    /* On one line, so that a message cannot pass for frames. */
    text_add_visible(&stack, buf_span(&name), false);
    buf_add_str(&stack, ": ");
    text_add_visible(&stack, buf_span(&message), false);
    text_add_visible(&stack, frames, true);

    failure.text[TEXT_ERROR_NAME] = buf_span(&name);
    failure.text[TEXT_MESSAGE] = buf_span(&message);
    failure.text[TEXT_STACK] = buf_span(&stack);
    if (name.failed || message.failed || stack.failed)
        run_out_of_memory(run);
    else if (run_replay_next(run))
        run_diverge(run, "threw an error");
    else
        run_fail_with(run, &failure);
}

static bool on_throw(cordon_run *run, struct reader *in)
{
    static const char *const codes[THROW_REASON_COUNT] = {
        [THROW_SCRIPT] = CODE_USER_SOURCE,
        [THROW_SERIALIZATION] = CODE_SERIALIZATION,
        [THROW_DETACHED] = CODE_DETACHED,
        [THROW_OPTION] = CODE_ERROR,
    };
    struct record failure = { .type = RECORD_FAILED };
    uint8_t reason;
    uint32_t index;
    struct span frames, *details = &failure.text[TEXT_DETAILS];
    if (!read_u8(in, &reason) || reason >= THROW_REASON_COUNT || !read_u32(in, &index) ||
        !read_field(in, &failure.text[TEXT_ERROR_NAME]) ||
        !read_field(in, &failure.text[TEXT_MESSAGE]) || !read_field(in, &frames) ||
        !read_field(in, details) || !reader_done(in) ||
        (details->len &&
         !is_value(run, *details, WIRE_MAX_ERROR_TEXT_BYTES, run->limits.max_value_depth)))
        return false;

    failure.text[TEXT_CODE] = span_of(codes[reason]);
    if (reason == THROW_CALL) {
        const cordon_call *call = ledger_call(&run->ledger, index);
        if (!call || call->state != CALL_DELIVERED || call->outcome->type != RECORD_REJECTED)
            return false;
        for (size_t i = TEXT_CODE; i <= TEXT_ERROR_NAME; i++)
            failure.text[i] = call->outcome->text[i];
        failure.call = index;
    }
    /* Only under a script's own code can an application tell that the details are the script's. */
    if (reason != THROW_SCRIPT)
        *details = span_of("");
    fail_with_thrown(run, failure, frames);
    return true;
}

static bool on_out_of_memory(cordon_run *run, struct reader *in)
{
    run_fail(run, CODE_MEMORY_LIMIT,
             "The script exceeded the %u byte memory limit (memoryLimitBytes).",
             run->limits.memory_limit_bytes);
    return true;
}

#define IN(phase) (1u << (phase))
#define NO_LIMIT SIZE_MAX
#define LIMIT(name) offsetof(struct cordon_limits, name)

/* A message may be `max_bytes` long, plus the run's `limit`. Whatever is not here is refused. */
static const struct worker_rule {
    unsigned phases;
    size_t max_bytes;
    size_t limit;
    bool (*handle)(cordon_run *run, struct reader *in);
} rules[MSG_TYPE_COUNT] = {
    [MSG_HELLO] = { IN(RUN_GREETING), FIXED_BYTES, NO_LIMIT, on_hello },
    [MSG_CALL] = { IN(RUN_BUSY), FIXED_BYTES + WIRE_MAX_NAME_BYTES,
                   LIMIT(max_host_function_arguments_bytes), on_call },
    [MSG_LOG] = { IN(RUN_BUSY), FIXED_BYTES, LIMIT(max_console_output_bytes), on_log },
    [MSG_IDLE] = { IN(RUN_BUSY), FIXED_BYTES, NO_LIMIT, on_idle },
    [MSG_RETURN] = { IN(RUN_BUSY), FIXED_BYTES, LIMIT(max_result_bytes), on_return },
    [MSG_THROW] = { IN(RUN_BUSY), FIXED_BYTES + WIRE_MAX_NAME_BYTES + 3 * WIRE_MAX_ERROR_TEXT_BYTES,
                    NO_LIMIT, on_throw },
    [MSG_OUT_OF_MEMORY] = { IN(RUN_GREETING) | IN(RUN_BUSY), 0, NO_LIMIT, on_out_of_memory },
    [MSG_GIVE_UP] = { IN(RUN_BUSY), FIXED_BYTES, NO_LIMIT, on_give_up },
    [MSG_DELAY] = { IN(RUN_BUSY), FIXED_BYTES, NO_LIMIT, on_delay },
    [MSG_ENDING] = { IN(RUN_BUSY), FIXED_BYTES, NO_LIMIT, on_ending },
    [MSG_WAITING] = { IN(RUN_BUSY), FIXED_BYTES, NO_LIMIT, on_waiting },
};

static const struct worker_rule *rule_for(const cordon_run *run, uint8_t type, uint32_t len)
{
    if (type >= MSG_TYPE_COUNT || !(rules[type].phases & IN(run->phase)))
        return NULL;
    uint32_t limit = 0;
    if (rules[type].limit != NO_LIMIT)
        memcpy(&limit, (const char *)&run->limits + rules[type].limit, sizeof(limit));
    return len <= rules[type].max_bytes + limit ? &rules[type] : NULL;
}

void run_receive(cordon_run *run)
{
    struct reader rest = { buf_span(&run->from_worker) };
    while (run->phase != RUN_ENDED) {
        struct reader in = rest, body;
        uint32_t len;
        uint8_t type;
        if (!read_u32(&in, &len) || !read_u8(&in, &type))
            break;
        const struct worker_rule *rule = rule_for(run, type, len);
        if (rule && !read_span(&in, len, &body.rest))
            break;
        if (!rule || !rule->handle(run, &body))
            run_fail(run, CODE_PROTOCOL, "The worker sent a message that breaks the protocol.");
        rest = in;
    }
    buf_drop_front(&run->from_worker, run->from_worker.len - rest.rest.len);
}
