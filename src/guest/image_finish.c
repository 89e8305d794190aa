/* Adds to a container's files what a container runtime would give it at each start. */
#include "base/file.h"
#include "base/folder.h"
#include "base/io.h"
#include "guest/image_settings.h"
#include "guest/network.h"
#include "guest/task.h"
#include "guest/unpack.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

static int write_file(const char *path, const struct buf *text, struct error *err)
{
    folder_create_parents(path, 0755);
    unlink(path);
    auto_close int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    int rc = fd < 0 ? -errno : io_write(fd, buf_span(text));
    if (text->failed)
        rc = -ENOMEM;
    return rc < 0 ? fail_errno(err, rc, "cannot write %s", path) : 0;
}

/* As in a container, a number that has no account gets root's group. Images rely on that. */
static int write_settings(struct span given, const struct image_settings *settings,
                          struct buf *user, struct error *err)
{
    bool lacks_group = !strchr(settings->user, ':') && !user_is_listed(settings->user);
    buf_printf(user, "%s%s", settings->user, lacks_group ? ":0" : "");

    auto_buf struct buf text = { 0 };
    buf_add_span(&text, given);
    if (lacks_group)
        buf_printf(&text, "user=%s%c", buf_span(user).data, '\0');
    return user->failed ? fail_memory(err) : write_file(IMAGE_SETTINGS_FILE, &text, err);
}

/* The /etc/profile of Debian and of Alpine sets a PATH of its own. */
static int keep_path_in_login_shells(const struct image_settings *settings, struct error *err)
{
    const char *path = NULL;
    for (struct span rest = buf_span(&settings->environment); rest.len;) {
        const char *variable = strings_next(&rest);
        if (span_starts(span_of(variable), "PATH="))
            path = variable + strlen("PATH=");
    }
    if (!path || access(PROFILE_FOLDER, F_OK) < 0)
        return 0;

    auto_buf struct buf script = { 0 };
    buf_add_str(&script, "export PATH='");
    for (const char *c = path; *c; c++) {
        if (*c == '\'')
            buf_add_str(&script, "'\\''");
        else
            buf_add_char(&script, *c);
    }
    buf_add_str(&script, "'\n");
    return write_file(IMAGE_PROFILE_FILE, &script, err);
}

/* A user who does not exist is reported by each command, since `--user` can choose another. */
static int create_folder_for(const char *path, const char *user, struct error *err)
{
    folder_create_parents(path, 0755);
    if (mkdir(path, 0755) < 0)
        return errno == EEXIST ? 0 : fail_errno(err, -errno, "cannot create %.300s", path);

    struct error ignored;
    user_give(path, user, &ignored);
    return 0;
}

/* One by one, since the agent has /run itself mounted. */
static int set_run_folder_aside(struct error *err)
{
    auto_listing DIR *listing = folder_list(AT_FDCWD, "/run");
    const char *name = folder_next(listing);
    if (!name)
        return 0;

    mkdir(IMAGE_RUN_FOLDER, 0755);
    auto_close int kept_fd = open(IMAGE_RUN_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (; name; name = folder_next(listing))
        if (renameat(dirfd(listing), name, kept_fd, name) < 0 && errno != ENOTEMPTY)
            return fail_errno(err, -errno, "cannot keep /run/%.100s", name);
    return 0;
}

static int add_files(struct span text, const struct image_settings *settings, struct error *err)
{
    auto_buf struct buf user = { 0 };
    int rc = write_settings(text, settings, &user, err);
    if (rc < 0)
        return rc;

    rc = keep_path_in_login_shells(settings, err);
    if (rc < 0)
        return rc;

    rc = create_folder_for(settings->folder, user.data, err);
    if (rc < 0)
        return rc;

    rc = create_folder_for(GUEST_WORKSPACE, user.data, err);
    if (rc < 0)
        return rc;

    rc = set_run_folder_aside(err);
    if (rc < 0)
        return rc;

    settings_name_resolver(true);
    return user_prepare_image(err);
}

int image_finish(struct error *err)
{
    auto_buf struct buf text = { 0 };
    int rc = file_read("-", MAX_IMAGE_SETTINGS_BYTES, &text, err);
    if (rc < 0)
        return rc;

    rc = unpack_hide_kernel_mounts(err);
    if (rc < 0)
        return rc;

    struct image_settings settings = image_settings_parse(buf_span(&text));
    rc =
        settings.environment.failed ? fail_memory(err) : add_files(buf_span(&text), &settings, err);
    buf_free(&settings.environment);
    return rc;
}
