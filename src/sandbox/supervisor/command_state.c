/* Commands across a pause or a fork. Copies of files end with their clients, and are left out. */
#include "base/time.h"
#include "sandbox/supervisor/commands.h"

/* Time does not pass for it while it is saved. Zero is no timeout. */
static uint64_t time_left_ms(const struct kept_command *command)
{
    if (!command->deadline_us)
        return 0;

    uint64_t now_us = monotonic_us();
    return (command->deadline_us - MIN(command->deadline_us, now_us)) / 1000 + 1;
}

static void encode_command(const struct kept_command *command, struct buf *out)
{
    /* It has lost its starter, so any client may give it the rest of its input. */
    uint8_t flags = command->flags | START_SURVIVES | (command->has_all_input ? 0 : START_FED);
    if (command->starter && !(flags & START_DETACHED))
        flags |= START_AWAITS_STARTER;
    buf_add_u32(out, command->id);
    buf_add_u8(out, flags);
    buf_add_u64(out, command->started_ms);
    buf_add_u64(out, command->ended_ms);
    buf_add_field(out, buf_span(&command->arguments));
    buf_add_field(out, buf_span(&command->folder));
    buf_add_u8(out, command->is_service);
    buf_add_u8(out, command->has_started);
    buf_add_u8(out, command->has_all_input);
    buf_add_u8(out, command->timed_out);
    buf_add(out, command->exit, sizeof(command->exit));
    buf_add_u64(out, command->fed_bytes);
    output_log_save(&command->log, out);
    buf_add_u8(out, command->call != NULL);
    if (!command->call)
        return;

    buf_add_u64(out, time_left_ms(command));
    call_encode(command->call, out);
}

void commands_encode(struct buf *out)
{
    buf_add_u32(out, commands_last_id);
    const struct kept_command *command;
    TAILQ_FOREACH(command, &commands, link) {
        if (command->is_program) {
            buf_add_u8(out, true);
            encode_command(command, out);
        }
    }
    buf_add_u8(out, false);
}

static bool decode_record(struct reader *in, struct kept_command *out)
{
    return read_u32(in, &out->id) && read_u8(in, &out->flags) && read_u64(in, &out->started_ms) &&
           read_u64(in, &out->ended_ms) && read_field_into(in, &out->arguments) &&
           read_field_into(in, &out->folder) && read_bool(in, &out->is_service) &&
           read_bool(in, &out->has_started) && read_bool(in, &out->has_all_input) &&
           read_bool(in, &out->timed_out) && read_bytes(in, out->exit, sizeof(out->exit)) &&
           read_u64(in, &out->fed_bytes) && output_log_load(in, &out->log);
}

static bool decode_command(struct reader *in)
{
    struct kept_command *command = calloc(1, sizeof(*command));
    if (!command)
        return false;

    command->is_program = true;
    bool is_running, is_whole = decode_record(in, command) && read_bool(in, &is_running);
    command_remember(command);
    if (!is_whole || !is_running)
        return is_whole;

    uint64_t timeout_ms;
    return read_u64(in, &timeout_ms) && command_resume(command, timeout_ms, in);
}

bool commands_decode(struct reader *in)
{
    bool has_more;
    if (!read_u32(in, &commands_last_id))
        return false;

    while (read_bool(in, &has_more)) {
        if (!has_more)
            return true;
        if (!decode_command(in))
            return false;
    }
    return false;
}
