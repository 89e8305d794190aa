#include "support/fake_worker.h"

#include "base/value_check.h"

#include <stdarg.h>

cordon_run *fake_run(const char *continuation)
{
    static const struct cordon_function functions[] = {
        { .name = "t.plain" },
        { .name = "t.ask", .flags = CORDON_APPROVAL },
        { .name = "t.sync", .flags = CORDON_SYNC },
    };
    struct cordon_run_options options = {
        .source = continuation ? NULL : "",
        .functions = functions,
        .function_count = ARRAY_LEN(functions),
        .module_loader = &(struct cordon_module_loader){ 0 },
        .limits = { .max_result_bytes = 100,
                    .max_host_function_arguments_bytes = 100,
                    .max_console_output_bytes = 50,
                    .max_bridge_requests = 6,
                    .max_value_depth = 4 },
        .secrets = &(struct cordon_secret){ FAKE_SECRET, strlen(FAKE_SECRET) },
        .secret_count = 1,
        .reusable_tokens = true,
        .continuation = continuation,
        .resolutions = &(struct cordon_resolution){ .decision = CORDON_APPROVE },
        .resolution_count = continuation != NULL,
    };
    struct error err;
    cordon_run *run;
    if (run_new(&options, &run, &err) < 0)
        abort();
    run->changed = run_advance;
    run_begin(run, &options);
    return run;
}

void fake_bytes(cordon_run *run, struct span bytes)
{
    buf_add_span(&run->from_worker, bytes);
    run_receive(run);
    run_advance(run);
}

void fake_message(cordon_run *run, enum message_type type, const char *layout, ...)
{
    auto_buf struct buf frame = { 0 };
    size_t start = frame_begin(&frame, type);
    va_list args;
    va_start(args, layout);
    for (; *layout; layout++) {
        if (*layout == 'b')
            buf_add_u8(&frame, (uint8_t)va_arg(args, unsigned));
        else if (*layout == 'w')
            buf_add_u32(&frame, va_arg(args, unsigned));
        else if (*layout == 'q')
            buf_add_u64(&frame, va_arg(args, uint64_t));
        else
            buf_add_field(&frame, span_of(va_arg(args, const char *)));
    }
    va_end(args);
    frame_end(&frame, start);
    fake_bytes(run, buf_span(&frame));
}

static void answer(cordon_call *call)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    struct error err;
    if (value_check(span_of(info->arguments), 5, &err) < 0 || info->arguments_len > 100 ||
        (strcmp(info->name, "t.ask") == 0 && !call->approved))
        abort();
    if (info->index % 3 == 0)
        cordon_call_fail(call, NULL);
    else if (info->index % 5 == 0 && !info->resolution)
        cordon_call_interrupt(call, NULL, 0);
    else
        cordon_call_return_string(call, "answer", CORDON_NUL_TERMINATED);
}

void fake_play(cordon_run *run, struct span input)
{
    fake_message(run, MSG_HELLO, "bw", JAIL_READY, 0);
    struct reader in = { input };
    struct cordon_event event;
    struct span body;
    for (uint8_t len, type;
         read_u8(&in, &len) && read_u8(&in, &type) && read_span(&in, len, &body);) {
        auto_buf struct buf frame = { 0 };
        buf_add_u32(&frame, len);
        buf_add_u8(&frame, type);
        buf_add_span(&frame, body);
        fake_bytes(run, buf_span(&frame));
        while (run_take_event(run, &event))
            if (event.type == CORDON_EVENT_CALL)
                answer(event.call);
    }
    fake_bytes(run, in.rest);
    cordon_run_cancel(run);

    struct error err;
    if (value_check(span_of(cordon_run_json(run)), 3000, &err) < 0)
        abort();
}
