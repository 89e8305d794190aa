#include "guest/task.h"

#include "base/file.h"
#include "base/folder.h"
#include "base/io.h"
#include "base/process.h"
#include "guest/image_settings.h"
#include "guest/network.h"
#include "guest/vercel_folder.h"
#include "tree/tree.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>

static const char *const default_environment[] = {
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LANG=C.UTF-8",
    /* Or Python holds back what it prints to a pipe, and a timeout's kill loses that. */
    "PYTHONUNBUFFERED=1",
};

static _Noreturn void refuse(int status_fd, enum failure failure, const struct error *err)
{
    dprintf(status_fd, "%c%.*s", failure, MAX_REASON_BYTES, err->message);
    _exit((int)failure);
}

static int take_streams(const struct start *start, const int streams[3], struct error *err)
{
    signal(SIGPIPE, SIG_DFL);
    signal(SIGCHLD, SIG_DFL);
    setsid();
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (dup2(streams[fd], fd) < 0)
            return fail_errno(err, -errno, "connect the streams");
    if (start->terminal.rows && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)
        return fail_errno(err, -errno, "take the terminal");
    return 0;
}

static void export_all(struct span variables)
{
    for (const char *variable; (variable = strings_next(&variables));)
        putenv((char *)variable);
}

static bool is_from_sudo(struct span variables)
{
    for (const char *variable; (variable = strings_next(&variables));)
        if (span_starts(span_of(variable), SUDO_COMMAND))
            return true;
    return false;
}

/* If the default folder has been deleted, commands still run, so that it can be put back. */
static int enter_folder(struct span chosen, struct error *err)
{
    if (chdir(image_settings()->folder) < 0 && chdir("/") < 0)
        return fail_errno(err, -errno, "cannot enter the root folder");
    if (!chosen.len)
        return 0;

    auto_free char *folder = span_copy(chosen);
    if (!folder)
        return fail_memory(err);
    return chdir(folder) < 0 ? fail_errno(err, -errno, "cannot enter %.300s", folder) : 0;
}

static int prepare(const struct start *start, const int streams[3], struct error *err)
{
    int rc = take_streams(start, streams, err);
    /* These run as root, whatever the accounts and the folders are. */
    if (rc < 0 || start->task == TASK_UNPACK_LAYER || start->task == TASK_PACK_ROOT)
        return rc;

    const struct image_settings *image = image_settings();
    auto_free char *user = start->user.len ? span_copy(start->user) : strdup(image->user);
    if (!user)
        return fail_memory(err);
    clearenv();
    if (is_from_sudo(start->environment))
        user_export_as_sudoer(image->user);
    rc = user_become(user, start->task != TASK_PROGRAM && start->task != TASK_SCRIPT, err);
    if (rc < 0)
        return rc;

    for (size_t i = 0; i < ARRAY_LEN(default_environment); i++)
        putenv((char *)default_environment[i]);
    export_all(buf_span(&image->environment));
    settings_export();
    export_all(start->environment);
    return enter_folder(start->folder, err);
}

static _Noreturn void run_program(struct span arguments, int status_fd)
{
    struct error err;
    struct words argv = { 0 };
    buf_add_span(&argv.text, arguments);
    char *const *words = words_finish(&argv);
    if (!words)
        _exit(FAILURE_OURS);

    /* No program means the user's shell, and the dash makes it a login shell. */
    const char *program = words[0] ?: getenv("SHELL");
    if (words[0])
        execvp(program, words);
    else
        execl(program ?: "", "-sh", NULL);
    int code = fail_errno(&err, -errno, "cannot run %.300s", program);
    refuse(status_fd, code == -ENOENT ? FAILURE_NOT_FOUND : FAILURE_CANNOT_RUN, &err);
}

static void print_line(const char *line)
{
    dprintf(STDERR_FILENO, "%s\n", line);
}

/* It is kept where it will not be in the image. Without a #! line, its first failure ends it. */
static int run_script(struct error *err)
{
    static const char path[] = "/run/setup";
    /* A root that has just been unpacked had no workspace when it was mounted. */
    vercel_folder_mount();

    auto_buf struct buf script = { 0 };
    int rc = file_read("-", SIZE_MAX - 1, &script, err);
    if (rc < 0)
        return rc;
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0700);
    rc = fd < 0 ? -errno : io_write(fd, buf_span(&script));
    if (rc == 0 && close(fd) < 0)
        rc = -errno;
    if (rc < 0)
        return fail_errno(err, rc, "cannot write %s", path);
    const char *shell = access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh";
    if (span_starts(buf_span(&script), "#!"))
        execl(path, path, NULL);
    else
        execl(shell, shell, "-e", path, NULL);
    return fail_errno(err, -errno, "cannot run the script's interpreter");
}

/* `second` is its second argument, or NULL. */
static int run_on_path(enum task task, const char *path, const char *second, struct error *err)
{
    switch (task) {
    case TASK_WRITE_FILES:
        return unpack_files(strcmp(path, KEEP_MODES) == 0, err);
    case TASK_READ_FILE:
        return file_print(path, err);
    case TASK_WRITE_FILE:
        return file_write(path, second, err);
    case TASK_DESCRIBE_FILE:
        return file_describe(path, err);
    case TASK_MAKE_FOLDER:
        return folder_make(path, second, err);
    case TASK_LIST_FOLDER:
        return folder_describe(path, err);
    case TASK_WATCH_FOLDER:
        return folder_watch(path, second, err);
    case TASK_REMOVE:
        return file_remove(path, second, err);
    case TASK_RENAME:
        return file_rename(path, second ?: "", err);
    default:
        return fail(err, -ENOSYS, "the agent has no task %d", task);
    }
}

static int run_built_in(enum task task, struct span arguments, struct shared_pipe *shared,
                        struct error *err)
{
    if (task == TASK_SCRIPT)
        return run_script(err);
    signal(SIGPIPE, SIG_IGN);
    /* So that it does not take the CPU from the agent each time that it is handed more. */
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){ 0 });
    if (task == TASK_UNPACK_ROOT) {
        int rc = unpack_root(err);
        if (rc == 0)
            settings_name_resolver(true);
        return rc < 0 ? rc : user_create_default(err);
    }
    if (task == TASK_UNPACK_LAYER)
        return layer_unpack(arguments, err);
    if (task == TASK_FINISH_IMAGE)
        return image_finish(err);
    if (task == TASK_PACK_ROOT)
        return pack_root(strings_next(&arguments), err);
    const char *path = strings_next(&arguments) ?: "";
    if (task != TASK_SEND_TREE && task != TASK_RECEIVE_TREE)
        return run_on_path(task, path, strings_next(&arguments), err);
    shared_pipe_use_socket(shared, task == TASK_SEND_TREE ? STDOUT_FILENO : STDIN_FILENO);
    if (task == TASK_SEND_TREE) {
        int rc = tree_send(path, shared_pipe_stream(shared), print_line, err);
        return shared_pipe_finish(shared) < 0 && rc == 0
                   ? fail(err, -EPIPE, "the copy was cut short")
                   : rc;
    }
    int rc = folder_create_parents(path, 0755);
    if (rc < 0)
        return fail_errno(err, rc, "cannot create the folders of %.300s", path);
    struct tree_destination to = { path, strings_next(&arguments) ?: ".", true, UINT64_MAX };
    return tree_receive(shared_pipe_stream(shared), &to, err);
}

void task_run(const struct start *start, const int streams[3], struct shared_pipe *shared,
              int status_fd)
{
    struct error err;
    if (prepare(start, streams, &err) < 0)
        refuse(status_fd, FAILURE_OURS, &err);
    if (start->task == TASK_PROGRAM)
        run_program(start->arguments, status_fd);

    closefrom(STDERR_FILENO + 1);
    int rc = run_built_in(start->task, start->arguments, shared, &err);
    if (rc < 0)
        print_line(err.message);
    _exit(rc == -ENOENT ? EXIT_NO_SUCH_FILE : rc < 0);
}
