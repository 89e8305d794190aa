#include "tools/link/failures.h"

#include "base/text.h"

#include <fnmatch.h>

/* Left out are those that a proxy gives when it stops waiting, such as 408 and 499, and all 5xx. */
static const long refusing_statuses[] = { 307, 308, 400, 401, 402, 403, 404, 405, 406, 407,
                                          410, 411, 413, 414, 415, 421, 422, 426, 429, 431 };

static const char *const refusing_codes[] = {
    "-32700", /* Parse error */
    "-32600", /* Invalid request */
    "-32601", /* Method not found */
    "-32602", /* Invalid params, or an unknown tool */
    "-32020", /* The headers do not match the body */
    "-32021", /* The client lacks a capability */
    "-32022", /* Unsupported protocol version */
    "-32042", /* The user must first visit a URL */
};

/*
 * The SDKs report these with "isError" or as invalid params, as if the tool had refused. The first
 * pattern that matches decides.
 */
static const struct {
    const char *pattern;
    bool is_lost;
} messages[] = {
    /* The result did not fit its schema, or could not be encoded. */
    { "*Output validation error*", true },
    { "*Invalid tools/call result*", true },
    { "*Invalid structured content*", true },
    { "*does not match the tool's output schema*", true },
    { "*has an output schema but*", true },
    { "*Unexpected return type from tool*", true },
    { "*Unable to serialize*", true },
    { "*Could not serialize*", true },
    { "*is not JSON serializable*", true },
    { "*Do not know how to serialize*", true },
    { "*Converting circular structure to JSON*", true },
    { "*Error serializing to JSON: *", true },
    { "*structured_content must be a dict or None*", true },
    { "*Tool result contains a non-finite float*", true },
    { "* validation error* for CallToolResult\n*", true },
    { "* validation error* for ToolResult\n*", true },
    /* TypeScript's SDKs look into a handler's result, and trip over one that is no object. */
    { "Cannot use 'in' operator to search for 'content' in *", true },
    { "Cannot read properties of * (reading 'content')", true },
    { "Cannot read properties of * (reading 'isError')", true },
    { "Cannot read properties of * (reading 'resultType')", true },
    /* FastMCP has stopped waiting for the tool, or for a request that the tool made. */
    { "*Tool '*' execution timed out after *", true },
    { "*Upstream request timed out, please retry*", true },
    { "*HTTP request timed out (*", true },
    /* A proxy passes on the failure of its own request. */
    { "*MCP error -3200[01]:*", true },
    { "*MCP error -32603:*", true },
    { "*Timed out while waiting for response*", true },
    { "*Request 'tools/call' timed out*", true },
    { "Request timed out", true },
    { "Connection closed", true },
    /* Python's SDK checks the arguments before the call, and the result after it. */
    { "Error executing tool *: * validation error* for *Arguments\n*", false },
    { "Error executing tool *: * validation error* for *", true },
    { "Invalid request parameters", true },
    /* With no reason, it is that SDK's word for a crash and for a result that it cannot send. */
    { "Error executing tool *: *", false },
    { "Error executing tool *", true },
    /* So it is FastMCP's, for a timeout too, if that is told to hide the details of errors. */
    { "Error calling tool '*': *", false },
    { "Error calling tool '*'", true },
};

enum {
    /* Those words come early, and matching a long text would be slow. */
    MAX_MATCHED_BYTES = 512
};

bool status_is_refusal(long status)
{
    for (size_t i = 0; i < ARRAY_LEN(refusing_statuses); i++)
        if (status == refusing_statuses[i])
            return true;
    return false;
}

bool message_tells_of_lost_result(const char *message)
{
    char start[MAX_MATCHED_BYTES + 1] = "";
    struct span part = utf8_cut(span_of(message), MAX_MATCHED_BYTES);
    memcpy(start, part.data, part.len);
    for (size_t i = 0; i < ARRAY_LEN(messages); i++)
        if (fnmatch(messages[i].pattern, start, 0) == 0)
            return messages[i].is_lost;
    return false;
}

bool error_is_refusal(const struct field *error)
{
    auto_buf struct buf message = { 0 };
    if (field_text(MEMBER(error, "message"), SIZE_MAX, &message, &(struct error){ 0 }) < 0 ||
        message_tells_of_lost_result(buf_span(&message).data))
        return false;
    struct span code = field_of(error, "code").json;
    for (size_t i = 0; i < ARRAY_LEN(refusing_codes); i++)
        if (span_is(code, refusing_codes[i]))
            return true;
    return false;
}
