/* What any client may ask about a command, and input for one that has no client of its own. */
#include "sandbox/supervisor/commands.h"

#include <inttypes.h>

void command_encode_details(const struct kept_command *command, struct buf *out)
{
    details_encode(out,
                   &(struct details){ command->id, command->exit[0], command->exit[1],
                                      command->started_ms, command->ended_ms,
                                      buf_span(&command->folder), buf_span(&command->arguments) });
}

void command_describe(const struct kept_command *command, struct supervisor_client *client)
{
    auto_buf struct buf body = { 0 };
    command_encode_details(command, &body);
    client_answer(client, ANSWER_DETAILS, buf_span(&body));
}

bool commands_describe(struct supervisor_client *client, struct reader *in)
{
    uint32_t id;
    uint8_t waits;
    if (!read_u32(in, &id) || !read_u8(in, &waits))
        return false;
    struct kept_command *command = id ? command_find(id, client) : NULL;
    if (command && waits)
        command_watch(command, client);
    if (id && (!command || waits))
        return true;
    TAILQ_FOREACH(command, &commands, link)
        if (command->is_program && (!id || command->id == id))
            command_describe(command, client);
    client_done(client);
    return true;
}

static void feed(struct kept_command *command, struct span bytes, bool closes,
                 struct supervisor_client *client)
{
    struct stream *stream = call_stream(command->call);
    bool is_taken = !bytes.len || !stream_is_full(stream);
    if (is_taken && evbuffer_add(stream_output(stream), bytes.data, bytes.len) < 0)
        supervisor_end(FAILURE_OURS, "its supervisor ran out of memory");
    command->fed_bytes += is_taken ? bytes.len : 0;
    if (is_taken && closes && !command->has_all_input) {
        command->has_all_input = true;
        stream_end(stream);
    }
    auto_buf struct buf body = { 0 };
    buf_add_u8(&body, is_taken);
    buf_add_u64(&body, command->fed_bytes);
    client_finish(client, ANSWER_DONE, buf_span(&body));
}

bool commands_feed(struct supervisor_client *client, struct reader *in)
{
    struct feed it;
    if (!read_u32(in, &it.id) || !read_u64(in, &it.offset) || !read_u8(in, &it.closes))
        return false;
    struct kept_command *command = command_find(it.id, client);
    if (!command)
        return true;
    uint64_t offset = it.offset == FEED_AT_END ? command->fed_bytes : it.offset;
    it.bytes = span_skip(in->rest,
                         MIN(command->fed_bytes - MIN(offset, command->fed_bytes), in->rest.len));
    if (!command->call)
        client_fail(client, FAILURE_NO_COMMAND, "the command has ended");
    else if (!(command->flags & START_FED))
        client_fail(client, FAILURE_NO_INPUT, "the command was started without an input");
    else if (command->has_all_input && it.bytes.len)
        client_fail(client, FAILURE_NO_INPUT, "the command's input has been closed");
    else if (offset > command->fed_bytes)
        client_fail(client, FAILURE_REFUSED, "the command has had only %" PRIu64 " bytes",
                    command->fed_bytes);
    else
        feed(command, it.bytes, it.closes, client);
    return true;
}
