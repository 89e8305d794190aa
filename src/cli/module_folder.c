#include "cli/module_folder.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

int module_folder_open(struct module_folder *folder, const char *path, struct error *err)
{
    if (!(folder->path = realpath(path, NULL)) ||
        (folder->fd = open(folder->path, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return fail_errno(err, -errno, "--modules: cannot open %s", path);
    folder->loader = (struct cordon_module_loader){ .identity = folder->path, .data = folder };
    return 0;
}

void module_folder_free(struct module_folder *folder)
{
    close_fd(&folder->fd);
    free(folder->path);
}

char *module_folder_name_of(const struct module_folder *folder, const char *path)
{
    auto_free char *real = folder->path ? realpath(path, NULL) : NULL;
    if (!real || !span_starts(span_of(real), folder->path) || real[strlen(folder->path)] != '/')
        return NULL;
    return strdup(real + strlen(folder->path) + 1);
}

/* A syntax error would quote from any other file, such as a key that lies beside the code. */
static bool is_module_name(const char *name)
{
    static const char *const endings[] = { ".js", ".mjs", ".ts", ".mts", ".json" };
    for (size_t i = 0; i < ARRAY_LEN(endings); i++)
        if (span_is(span_of(strrchr(name, '.')), endings[i]))
            return true;
    return false;
}

static int read_module(const struct cordon_call_info *call, struct buf *source, struct error *err)
{
    const struct module_folder *folder = call->function_data;
    const char *name = call->specifier;
    if (!is_module_name(name))
        return fail(err, ERR_INVALID,
                    "cannot import %s: a module ends in .js, .mjs, .ts, .mts or .json", name);

    struct open_how how = { .flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY,
                            .resolve = RESOLVE_BENEATH };
    auto_close int fd = (int)syscall(SYS_openat2, folder->fd, name, &how, sizeof(how));
    if (fd < 0 && errno == EXDEV)
        return fail(err, -EXDEV, "cannot import %s: it is outside the modules folder", name);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(err, -errno, "cannot import %s", name);
    if (!S_ISREG(status.st_mode))
        return fail(err, ERR_INVALID, "cannot import %s: it is not a file", name);
    return file_read_fd(fd, name, call->max_output_bytes, source, err);
}

void module_folder_answer(cordon_call *call)
{
    auto_buf struct buf source = { 0 };
    struct error err;
    if (read_module(cordon_call_info(call), &source, &err) < 0)
        cordon_call_fail(call, &(struct cordon_failure){ .public_message = err.message });
    else
        cordon_call_return_string(call, source.data, source.len);
}
