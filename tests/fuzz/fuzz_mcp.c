/* A client's message, and a server's result. Whatever comes in, valid JSON goes out. */
#include "api/mcp/mcp.h"
#include "api/mcp/plain.h"
#include "base/value_check.h"
#include "fuzz/fuzz.h"
#include "tools/link.h"
#include "tools/link/client.h"
#include "tools/link/events.h"

static int open_no_machine(struct mcp_call *call, const char *name, bool starts,
                           struct machine *out)
{
    return fail(&call->err, ERR_NOT_RUNNING, "no machine");
}

static void check_event(void *data, struct span type, struct span text)
{
    must(type.len && text.len);
}

static void read_as_stream(struct span text)
{
    auto_with(events_free) struct events events = { .on_event = check_event };
    events_read(&events, (struct span){ text.data, text.len / 2 }, 1024);
    events_read(&events, span_skip(text, text.len / 2), 1024);
    must(!strpbrk(buf_span(&events.last_id).data, "\r\n"));
}

static void read_as_value(struct span text)
{
    auto_buf struct buf plain = { 0 };
    struct error err;
    if (value_check(text, MAX_MCP_DEPTH, &err) < 0)
        return;
    plain_add(&plain, text);
    must(!plain.len || value_check_plain(buf_span(&plain), 2000, &err) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct mcp_transport transport = { .open_machine = open_no_machine };
    /* The service refuses this caller everything, before it would need a store. */
    static const struct caller nobody;
    auto_buf struct buf text = { 0 };
    auto_buf struct buf value = { 0 };
    auto_with(mcp_end) struct mcp_call call = { { &transport, NULL, &nobody, &nobody, "scope",
                                                  .has_sandboxes = true,
                                                  .version = "2025-03-26" } };
    struct error err;
    buf_add(&text, data, size);
    if (mcp_begin(&call, buf_span(&text)))
        mcp_work(&call);
    must(!call.response.len ||
         value_check_plain(buf_span(&call.response), MAX_MCP_DEPTH, &err) == 0);
    read_as_stream(buf_span(&text));
    read_as_value(buf_span(&text));
    /* It stands for its own schema too. */
    struct field result = { buf_span(&text) };
    if (value_check_plain(buf_span(&text), MAX_MCP_DEPTH, &err) == 0 &&
        result_read(&result, &result, &value) == LINK_VALUE && value.len)
        must(value_check(buf_span(&value), 1000, &err) == 0);
    return 0;
}
