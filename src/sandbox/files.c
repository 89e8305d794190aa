#include "sandbox/files.h"

#include "base/text.h"
#include "base/time.h"

#include <tar.h>

enum {
    MAX_LINE_BYTES = 4096,
    TAR_BLOCK_BYTES = 512,
    /* In GNU's tar format, an entry of this type holds the next one's name. */
    TAR_LONG_NAME = 'L'
};

static const struct span keep_modes = { KEEP_MODES, sizeof(KEEP_MODES) };

struct transfer_progress {
    const struct transfer *transfer;
    struct buf last_line; /* Of its stderr. Any before it was a warning. */
};

static void take_stderr(struct transfer_progress *progress, struct span bytes)
{
    struct buf *line = &progress->last_line;
    for (size_t i = 0; i < bytes.len; i++) {
        if (line->len && line->data[line->len - 1] == '\n') {
            if (progress->transfer->on_warning)
                progress->transfer->on_warning(line->data);
            buf_truncate(line, 0);
        }
        if (line->len < MAX_LINE_BYTES || bytes.data[i] == '\n')
            buf_add_char(line, bytes.data[i]);
    }
}

static int on_event(void *data, const struct exec_event *event, struct error *err)
{
    struct transfer_progress *progress = data;
    const struct transfer *transfer = progress->transfer;
    if (event->type == EXEC_GAP)
        return fail(err, ERR_INTERNAL, "part of the guest's output is missing");
    if (event->type == EXEC_STDOUT && transfer->write)
        return transfer->write(transfer->data, event->bytes, err);
    if (event->type == EXEC_STDERR)
        take_stderr(progress, event->bytes);
    return 0;
}

static int await_event(void *data, int fd)
{
    const struct transfer *transfer = ((struct transfer_progress *)data)->transfer;
    return transfer->wait ? transfer->wait(transfer->data, fd) : 0;
}

static int read_input(void *data, struct span *bytes)
{
    const struct transfer *transfer = ((struct transfer_progress *)data)->transfer;
    return transfer->input.read(transfer->data, bytes);
}

int transfer_run(const struct machine *machine, const struct start *start,
                 const struct transfer *transfer, struct error *err)
{
    auto_exec struct exec exec = NO_EXEC;
    struct transfer_progress progress = { transfer };
    struct exec_spec spec = { *start, transfer->timeout_ms };
    struct exec_handler handler = { on_event, await_event, &progress };
    struct exec_input input = transfer->input;
    if (input.read)
        input.read = read_input;
    int rc = exec_run(machine, &spec, &input, &handler, &exec, err);
    auto_buf struct buf line = progress.last_line;
    int exit_code = rc < 0 ? 0 : ending_exit_code(exec.ending, exec.value);
    if (!exit_code) {
        if (line.len && transfer->on_warning)
            transfer->on_warning(line.data);
        return rc;
    }

    rc = exit_code == EXIT_NO_SUCH_FILE ? ERR_NOT_FOUND : ERR_FILE_FAILED;
    if (exec.ending == ENDING_TIMED_OUT)
        return fail(err, rc, "it took too long");
    if (!line.len)
        return fail(err, rc, "the guest gave up, with exit code %d", exit_code);
    return fail(err, rc, "%.*s", SPAN_ARGS(text_trim_end(buf_span(&line))));
}

int files_read(const struct machine *machine, const char *path, const struct transfer *transfer,
               struct error *err)
{
    struct start start = { TASK_READ_FILE, .arguments = { path, strlen(path) + 1 } };
    return transfer_run(machine, &start, transfer, err);
}

static void add_tar_header(struct buf *out, char type, uint64_t mode, size_t size)
{
    struct {
        char name[100], mode[8], owner[16], size[12], time[12], checksum[8], type, link[100];
        char magic[8], rest[247];
    } header = { "-", .checksum = "        ", .type = type, .magic = "ustar  " };
    snprintf(header.mode, sizeof(header.mode), "%o", (unsigned)mode & 0777);
    snprintf(header.size, sizeof(header.size), "%o", (unsigned)size);
    snprintf(header.time, sizeof(header.time), "%o", (unsigned)(wall_ms() / 1000));
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof(header); i++)
        sum += ((const unsigned char *)&header)[i];
    snprintf(header.checksum, sizeof(header.checksum), "%06o", sum);
    buf_add(out, &header, sizeof(header));
}

static void add_tar_entry(struct buf *out, char type, uint64_t mode, struct span content)
{
    static const char zeros[TAR_BLOCK_BYTES];
    add_tar_header(out, type, mode, content.len);
    buf_add_span(out, content);
    buf_add(out, zeros, -content.len % TAR_BLOCK_BYTES);
}

int files_write(const struct machine *machine, const char *path, const uint64_t *mode,
                const struct transfer *transfer, struct error *err)
{
    static const char end[2 * TAR_BLOCK_BYTES];
    auto_buf struct buf tarball = { 0 };
    add_tar_entry(&tarball, TAR_LONG_NAME, 0, (struct span){ path, strlen(path) + 1 });
    add_tar_entry(&tarball, REGTYPE, mode ? *mode : DEFAULT_FILE_MODE, transfer->input.bytes);
    buf_add(&tarball, end, sizeof(end));
    if (tarball.failed)
        return fail_memory(err);

    struct start start = { TASK_WRITE_FILES, .arguments = mode ? span_of("") : keep_modes };
    struct transfer of_tarball = *transfer;
    of_tarball.input.bytes = buf_span(&tarball);
    return transfer_run(machine, &start, &of_tarball, err);
}

int files_unpack(const struct machine *machine, struct span folder, const struct transfer *transfer,
                 struct error *err)
{
    struct start start = { TASK_WRITE_FILES, .folder = folder, .arguments = keep_modes };
    return transfer_run(machine, &start, transfer, err);
}

int files_make_folder(const struct machine *machine, const char *path, bool makes_parents,
                      const struct transfer *transfer, struct error *err)
{
    auto_buf struct buf arguments = { 0 };
    strings_add(&arguments, path);
    if (makes_parents)
        strings_add(&arguments, "parents");
    if (arguments.failed)
        return fail_memory(err);

    struct start start = { TASK_MAKE_FOLDER, .arguments = buf_span(&arguments) };
    return transfer_run(machine, &start, transfer, err);
}
