/* Who a command runs as. */
#include "base/folder.h"
#include "guest/task.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/securebits.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>

enum {
    MAX_GROUPS = 64
};

static void close_file(FILE **file)
{
    if (*file)
        fclose(*file);
}

#define auto_file auto_with(close_file)

static bool parse_id(const char *text, uint32_t *id)
{
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    *id = (uint32_t)value;
    return text[0] >= '0' && text[0] <= '9' && !*end && value < UINT32_MAX;
}

/* From the files, because a static program cannot load the image's name services. */
static const struct passwd *find_user(const char *name)
{
    uint32_t uid;
    bool is_number = parse_id(name, &uid);
    auto_file FILE *file = fopen("/etc/passwd", "re");
    for (struct passwd *entry; file && (entry = fgetpwent(file));)
        if (is_number ? entry->pw_uid == uid : strcmp(entry->pw_name, name) == 0)
            return entry;
    return NULL;
}

static size_t find_groups(const char *name, gid_t groups[MAX_GROUPS])
{
    size_t count = 0;
    auto_file FILE *file = fopen("/etc/group", "re");
    for (struct group *entry; file && (entry = fgetgrent(file));)
        for (char **member = entry->gr_mem; *member && count < MAX_GROUPS; member++)
            if (strcmp(*member, name) == 0)
                groups[count++] = entry->gr_gid;
    return count;
}

static bool has_group(gid_t gid)
{
    auto_file FILE *file = fopen("/etc/group", "re");
    for (struct group *entry; file && (entry = fgetgrent(file));)
        if (entry->gr_gid == gid)
            return true;
    return false;
}

static bool find_group(const char *name, gid_t *gid)
{
    if (parse_id(name, gid))
        return true;

    auto_file FILE *file = fopen("/etc/group", "re");
    for (struct group *entry; file && (entry = fgetgrent(file));) {
        if (strcmp(entry->gr_name, name) == 0) {
            *gid = entry->gr_gid;
            return true;
        }
    }
    *gid = 0;
    return strcmp(name, "root") == 0;
}

bool user_is_listed(const char *name)
{
    return find_user(name);
}

/* It cuts `user` in two. The account's strings last until the next look-up. */
static int find_account(char *user, struct passwd *out, struct error *err)
{
    char *group = user;
    char *name = strsep(&group, ":");
    if (strcmp(name, "root") == 0)
        name = "0";

    const struct passwd *entry = find_user(name);
    if (entry) {
        *out = *entry;
    } else {
        *out = (struct passwd){ .pw_name = name, .pw_dir = "/", .pw_shell = "/bin/sh" };
        if (!parse_id(name, &out->pw_uid))
            return fail(err, -ENOENT, "the sandbox has no user %.100s", name);
        out->pw_gid = out->pw_uid;
    }

    if (group && !find_group(group, &out->pw_gid))
        return fail(err, -ENOENT, "the sandbox has no group %.100s", group);
    return 0;
}

int user_give(const char *path, const char *user, struct error *err)
{
    auto_free char *copy = strdup(user);
    struct passwd account;
    int rc = copy ? find_account(copy, &account, err) : fail_memory(err);
    if (rc < 0)
        return rc;
    if (chown(path, account.pw_uid, account.pw_gid) < 0)
        return fail_errno(err, -errno, "give %.300s to %.100s", path, user);
    return 0;
}

static void export_number(const char *name, uint32_t number)
{
    char text[16];
    snprintf(text, sizeof(text), "%u", number);
    setenv(name, text, 1);
}

void user_export_as_sudoer(const char *user)
{
    auto_free char *copy = strdup(user);
    struct passwd account;
    struct error ignored;
    if (!copy || find_account(copy, &account, &ignored) < 0)
        return;

    setenv("SUDO_USER", account.pw_name, 1);
    export_number("SUDO_UID", account.pw_uid);
    export_number("SUDO_GID", account.pw_gid);
}

int user_become(const char *user, bool keeps_capabilities, struct error *err)
{
    auto_free char *copy = strdup(user);
    struct passwd account;
    int rc = copy ? find_account(copy, &account, err) : fail_memory(err);
    if (rc < 0)
        return rc;

    setenv("HOME", account.pw_dir, 1);
    setenv("USER", account.pw_name, 1);
    setenv("LOGNAME", account.pw_name, 1);
    setenv("SHELL", account.pw_shell[0] ? account.pw_shell : "/bin/sh", 1);
    /* So that the user can open them again, as /dev/stdout for one. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fchown(fd, account.pw_uid, (gid_t)-1) < 0)
            return fail_errno(err, -errno, "give the streams to %.100s", user);

    gid_t groups[MAX_GROUPS];
    if ((keeps_capabilities && prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0) ||
        setgroups(find_groups(account.pw_name, groups), groups) < 0 || setgid(account.pw_gid) < 0 ||
        setuid(account.pw_uid) < 0)
        return fail_errno(err, -errno, "become %.100s", user);
    return 0;
}

static int append_line(const char *path, mode_t mode, const char *line, struct error *err)
{
    int rc = folder_create_parents(path, 0755);
    if (rc < 0)
        return fail_errno(err, rc, "write %s", path);

    auto_close int fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, mode);
    if (fd < 0)
        return fail_errno(err, -errno, "write %s", path);
    char last;
    bool is_open_line = pread(fd, &last, 1, lseek(fd, 0, SEEK_END) - 1) == 1 && last != '\n';
    if (dprintf(fd, "%s%s\n", is_open_line ? "\n" : "", line) < 0)
        return fail_errno(err, -errno, "write %s", path);
    return 0;
}

static int create_folder(const char *path, uid_t owner, mode_t mode, struct error *err)
{
    folder_create_parents(path, 0755);
    if (mkdir(path, mode) < 0 ? errno != EEXIST : chown(path, owner, owner) || chmod(path, mode))
        return fail_errno(err, -errno, "create %s", path);
    return 0;
}

static int create_account(struct error *err)
{
    char line[80];
    snprintf(line, sizeof(line), "sandbox:x:1000:1000::/home/sandbox:/bin/%s",
             access("/bin/bash", X_OK) == 0 ? "bash" : "sh");
    int rc = append_line("/etc/passwd", 0644, line, err);
    if (rc == 0)
        rc = append_line("/etc/shadow", 0600, "sandbox:*:::::::", err);
    if (rc == 0 && !has_group(GUEST_UID))
        rc = append_line("/etc/group", 0644, "sandbox:x:1000:", err);
    return rc < 0 ? rc : create_folder("/home/sandbox", GUEST_UID, 0755, err);
}

int user_prepare_image(struct error *err)
{
    int rc = append_line("/etc/sudoers.d/cordon", 0440, "#1000 ALL=(ALL:ALL) NOPASSWD: ALL", err);
    if (rc == 0)
        rc = append_line("/etc/hosts", 0644, "127.0.0.1 localhost sandbox\n::1 localhost", err);
    if (rc == 0)
        rc = create_folder("/tmp", 0, 01777, err);
    return rc < 0 ? rc : create_folder(GUEST_WORKSPACE, GUEST_UID, 0755, err);
}

int user_create_default(struct error *err)
{
    int rc = find_user("1000") ? 0 : create_account(err);
    return rc < 0 ? rc : user_prepare_image(err);
}
