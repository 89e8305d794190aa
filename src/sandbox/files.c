#include "sandbox/files.h"

#include "base/text.h"
#include "sandbox/file_records.h"

#include <stdio.h>

enum {
    MAX_LINE_BYTES = 4096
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

int task_explain_failure(const struct exec *exec, struct span last_words, struct error *err)
{
    int exit_code = ending_exit_code(exec->ending, exec->value);
    int rc = exit_code == EXIT_NO_SUCH_FILE ? ERR_NOT_FOUND : ERR_FILE_FAILED;
    if (exec->ending == ENDING_TIMED_OUT)
        return fail(err, rc, "it took too long");
    if (!last_words.len)
        return fail(err, rc, "the guest gave up, with exit code %d", exit_code);
    return fail(err, rc, "%.*s", SPAN_ARGS(text_trim_end(last_words)));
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

    return task_explain_failure(&exec, buf_span(&line), err);
}

static int file_task_add_arguments(struct file_task task, struct buf *out, struct error *err)
{
    strings_add(out, task.path);
    if (task.second)
        strings_add(out, task.second);
    return out->failed ? fail_memory(err) : 0;
}

int files_run_task(const struct machine *machine, struct file_task task,
                   const struct transfer *transfer, struct error *err)
{
    auto_buf struct buf arguments = { 0 };
    int rc = file_task_add_arguments(task, &arguments, err);
    if (rc < 0)
        return rc;

    struct start start = { (uint8_t)task.type, .arguments = buf_span(&arguments) };
    return transfer_run(machine, &start, transfer, err);
}

int files_read(const struct machine *machine, const char *path, const struct transfer *transfer,
               struct error *err)
{
    return files_run_task(machine, (struct file_task){ TASK_READ_FILE, path }, transfer, err);
}

int files_write(const struct machine *machine, const char *path, const uint64_t *mode,
                const struct transfer *transfer, struct error *err)
{
    if (!path[0] || path[strlen(path) - 1] == '/')
        return fail(err, ERR_INVALID, "%.300s is the path of a folder", path);

    char octal[8];
    snprintf(octal, sizeof(octal), "%o", mode ? (unsigned)*mode & 0777 : 0);
    struct file_task task = { TASK_WRITE_FILE, path, mode ? octal : NULL };
    return files_run_task(machine, task, transfer, err);
}

int files_unpack(const struct machine *machine, struct span folder, const struct transfer *transfer,
                 struct error *err)
{
    struct start start = { TASK_WRITE_FILES, .folder = folder, .arguments = keep_modes };
    return transfer_run(machine, &start, transfer, err);
}

struct entry_reader {
    const struct transfer *transfer;
    file_entry_fn *visit;
    struct file_records records;
    size_t room_bytes, room_count;
};

static int read_entries(void *data, struct span bytes, struct error *err)
{
    struct entry_reader *reader = data;
    if (bytes.len > reader->room_bytes)
        return fail(err, ERR_TOO_LARGE, "the listing exceeds %d bytes", MAX_LISTING_BYTES);
    reader->room_bytes -= bytes.len;

    int rc = file_records_add(&reader->records, bytes, err);
    while (rc == 0) {
        struct file_entry entry;
        rc = file_records_take_entry(&reader->records, &entry, err);
        if (rc <= 0)
            return rc;
        if (!reader->room_count--)
            return fail(err, ERR_FILE_FAILED, "the guest has described more than one file");
        rc = reader->visit(reader->transfer->data, &entry, err);
    }
    return rc;
}

static int await_entries(void *data, int fd)
{
    const struct transfer *transfer = ((struct entry_reader *)data)->transfer;
    return transfer->wait ? transfer->wait(transfer->data, fd) : 0;
}

int files_describe(const struct machine *machine, struct file_task task, file_entry_fn *visit,
                   const struct transfer *transfer, struct error *err)
{
    bool wants_one = task.type == TASK_DESCRIBE_FILE;
    struct entry_reader reader = { transfer, visit, .room_bytes = MAX_LISTING_BYTES,
                                   .room_count = wants_one ? 1 : SIZE_MAX };
    struct transfer of_records = { .write = read_entries,
                                   .wait = await_entries,
                                   .data = &reader,
                                   .timeout_ms = transfer->timeout_ms };
    int rc = files_run_task(machine, task, &of_records, err);
    file_records_free(&reader.records);
    if (rc == 0 && wants_one && reader.room_count)
        return fail(err, ERR_FILE_FAILED, "the guest has described no file");
    return rc;
}

int files_start_task(const struct machine *machine, struct file_task task, struct exec *out,
                     struct error *err)
{
    auto_buf struct buf arguments = { 0 };
    int rc = file_task_add_arguments(task, &arguments, err);
    if (rc < 0)
        return rc;

    /* Its input stays open, so its supervisor does not take its silence for a stall. */
    struct exec_spec spec = { { (uint8_t)task.type, .arguments = buf_span(&arguments) } };
    return exec_ask_to_start(machine, &spec, out, err);
}
