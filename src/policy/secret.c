#include "policy/secret.h"

#include "base/file.h"
#include "base/io.h"
#include "base/locate.h"
#include "base/process.h"
#include "base/text.h"
#include "base/time.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/stat.h>

enum {
    COMMAND_SECONDS = 30
};

static void add_path(struct buf *out, const char *folder, const char *path)
{
    buf_printf(out, "%s%s%s", path[0] == '/' ? "" : folder, path[0] == '/' ? "" : "/", path);
}

static int read_file(const char *folder, const char *name, struct buf *out, struct error *err)
{
    auto_buf struct buf path = { 0 };
    struct stat info;
    add_path(&path, folder, name);
    if (path.failed)
        return fail_memory(err);
    if (stat(path.data, &info) == 0 && !S_ISREG(info.st_mode))
        return fail(err, -EIO, "%s is not a regular file, so it could not be read again",
                    path.data);
    return file_read_text(path.data, MAX_SECRET_BYTES, out, err);
}

static int enter_folder(const void *folder)
{
    return chdir(folder) < 0 ? -errno : 0;
}

/* Its errors are dropped, since they may quote what it was given or what it made. */
static pid_t start_command(struct span command, const char *folder, int output_fd,
                           struct error *err)
{
    const char *name = command.data;
    auto_buf struct buf path = { 0 };
    auto_free char *program = NULL;
    add_path(&path, folder, name);
    if (path.failed || locate_program(strchr(name, '/') ? path.data : name, &program) < 0)
        return fail(err, -ENOENT, "there is no program %.200s", name);
    auto_words struct words words = { 0 };
    buf_add_span(&words.text, command);
    int fds[] = { -1, output_fd, -1 };
    return process_spawn(&(struct launch){ program, words_finish(&words), environ, fds,
                                           ARRAY_LEN(fds), SIGKILL, enter_folder, folder },
                         err);
}

static int read_output(int fd, uint64_t deadline_us, struct buf *out)
{
    char *room = buf_reserve(out, MAX_SECRET_BYTES + 1);
    if (!room)
        return -ENOMEM;
    for (ssize_t count = 1; count > 0 && out->len <= MAX_SECRET_BYTES;) {
        int rc = io_wait(fd, POLLIN, deadline_us);
        if (rc < 0)
            return rc;
        count = read(fd, room + out->len, MAX_SECRET_BYTES + 1 - out->len);
        if (count < 0)
            return -errno;
        buf_commit(out, (size_t)count);
    }
    return out->len > MAX_SECRET_BYTES ? -EFBIG : 0;
}

static int run_command(struct span command, const char *folder, struct buf *out, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, -errno, "cannot start its command");
    auto_close int output_fd = ends[0];
    pid_t pid = start_command(command, folder, ends[1], err);
    close(ends[1]);
    if (pid < 0)
        return pid;
    uint64_t deadline_us = monotonic_us() + COMMAND_SECONDS * UINT64_C(1000000);
    auto_close int pidfd = pidfd_open(pid, 0);
    int rc = pidfd < 0 ? -errno : read_output(output_fd, deadline_us, out);
    if (rc == 0)
        rc = io_wait(pidfd, POLLIN, deadline_us);
    if (rc < 0)
        kill(-pid, SIGKILL);
    int code = process_wait(pid);
    if (rc == -ETIMEDOUT)
        return fail(err, rc, "its command took more than %d seconds", COMMAND_SECONDS);
    if (rc < 0 && rc != -EFBIG)
        return fail_errno(err, rc, "cannot read its command's output");
    if (rc == 0 && code)
        return fail(err, -EIO, "its command exited with code %d (run it to see why)", code);
    return 0;
}

static int fetch(const struct source *source, const char *folder, struct buf *out,
                 struct error *err)
{
    if (source->kind == SOURCE_FILE)
        return read_file(folder, source->text, out, err);
    if (source->kind == SOURCE_COMMAND)
        return run_command(source->command, folder, out, err);
    const char *value = source->kind == SOURCE_ENV ? getenv(source->text) : source->text;
    if (!value)
        return fail(err, -ENOENT, "the variable %.100s is not set", source->text);
    buf_add_str(out, value);
    return out->failed ? fail_memory(err) : 0;
}

int secret_resolve(const struct source *source, const char *folder, struct buf *out,
                   struct error *err)
{
    auto_buf struct buf text = { 0 };
    int rc = fetch(source, folder, &text, err);
    struct span value = text_trim(text_skip_bom(buf_span(&text)));
    if (rc == 0 && text.len > MAX_SECRET_BYTES)
        rc = fail(err, -EFBIG, "its value is longer than %d bytes", MAX_SECRET_BYTES);
    else if (rc == 0 && !value.len && source->kind != SOURCE_LITERAL)
        rc = fail(err, -ENODATA, "its value is empty");
    else if (rc == 0 && !http_is_value(value))
        rc = fail(err, -EILSEQ, "its value has several lines, or a control character");
    if (rc < 0)
        return fail(err, -ENOKEY, "%.200s: %s", source->key, err->message);
    buf_add_span(out, value);
    return out->failed ? fail_memory(err) : 0;
}
