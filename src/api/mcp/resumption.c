#include "api/mcp/resumption.h"

#include "base/base64.h"
#include "base/json.h"
#include "base/time.h"
#include "base/value_check.h"
#include "protocol/mcp.h"

#include <inttypes.h>

void resumption_add_id(const struct mcp_call *call, bool is_last, struct buf *out)
{
    static atomic_uint_fast64_t event_count;
    if (!call->handle[0] || version_is_stateless(call->client.version))
        return;
    auto_buf struct buf state = { 0 };
    if (!is_last) {
        buf_add_char(&state, '{');
        json_add_raw_member(&state, "id", call->id.json);
        json_add_raw_member(&state, "name", field_of(&call->params, "name").json);
        json_add_text_member(&state, "handle", call->handle);
        json_add_count_member(&state, "startedMs",
                              wall_ms() - (monotonic_us() - call->started_us) / 1000);
        buf_add_char(&state, '}');
    }
    buf_printf(out, "id: %" PRIu64 "-%" PRIuFAST64 ".", wall_ms(), ++event_count);
    base64_encode(out, buf_span(&state), BASE64_URL);
    buf_add_char(out, '\n');
    out->failed |= state.failed;
}

bool resumption_read_id(struct span id, struct buf *request, uint64_t *elapsed_ms)
{
    auto_buf struct buf text = { 0 };
    struct span serial;
    struct error ignored;
    if (!span_cut(&id, '.', &serial) || !base64_decode(&text, id, BASE64_URL) ||
        value_check_plain(buf_span(&text), 1, &ignored) < 0)
        return false;
    struct field state = { buf_span(&text) };
    if (!field_is_set(MEMBER(&state, "id")) || !field_is_set(MEMBER(&state, "handle")))
        return false;

    uint64_t now_ms = wall_ms(), started_ms = now_ms;
    field_number(MEMBER(&state, "startedMs"), 0, now_ms, &started_ms, &ignored);
    *elapsed_ms = now_ms - started_ms;

    buf_add_str(request, "{\"jsonrpc\":\"2.0\",\"method\":\"tools/call\"");
    json_add_raw_member(request, "id", field_of(&state, "id").json);
    json_add_raw_member(request, "params", span_of("{"));
    json_add_raw_member(request, "name", field_of(&state, "name").json);
    json_add_raw_member(request, "arguments", span_of("{"));
    json_add_raw_member(request, "handle", field_of(&state, "handle").json);
    buf_add_str(request, "}}}");
    return true;
}
