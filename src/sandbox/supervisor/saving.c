/* Leaves commands and their output in a file, for those who ask once the machine has ended. */
#include "base/io.h"
#include "blobs/command_logs.h"
#include "protocol/saved_commands.h"
#include "sandbox/supervisor/commands.h"

static void encode_output(const struct kept_command *command, struct buf *out)
{
    output_log_encode(&command->log, out);
    struct span exit = { (const char *)command->exit, sizeof(command->exit) };
    buf_add_u8(out, command->call ? ANSWER_DONE : ANSWER_EXIT);
    buf_add_field(out, command->call ? span_of("") : exit);
}

static int write_record(int fd, const struct kept_command *command)
{
    auto_buf struct buf details = { 0 };
    auto_buf struct buf output = { 0 };
    command_encode_details(command, &details);
    encode_output(command, &output);

    auto_buf struct buf head = { 0 };
    buf_add_u32(&head, (uint32_t)details.len);
    buf_add_u32(&head, (uint32_t)output.len);
    buf_add_span(&head, buf_span(&details));
    if (head.failed || details.failed || output.failed)
        return -ENOMEM;

    int rc = io_write(fd, buf_span(&head));
    if (rc < 0)
        return rc;
    return io_write(fd, buf_span(&output));
}

static int create_file(void)
{
    auto_paths struct paths paths;
    struct error ignored;
    int rc = paths_open_home(&paths, &ignored);
    if (rc < 0)
        return rc;
    return command_log_create(&paths, supervisor.id);
}

void commands_save(void)
{
    auto_close int fd = -1;
    const struct kept_command *command;
    TAILQ_FOREACH(command, &commands, link) {
        if (!(command->flags & START_SAVED) || !command->has_started)
            continue;
        if (fd < 0)
            fd = create_file();
        if (fd < 0 || write_record(fd, command) < 0)
            return;
    }
}
