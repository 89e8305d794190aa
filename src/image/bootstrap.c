#include "image/bootstrap.h"

#include "base/locate.h"
#include "base/process.h"
#include "protocol/agent.h"

#include <pwd.h>
#include <signal.h>
#include <stdio.h>

#define USUAL_SUITE "bookworm"

const char bootstrap_settings[] =
    /* mmdebstrap copies these from the host, whose names are none of a guest's business. */
    "rm -f etc/resolv.conf etc/hostname\n"
    /* That was for the build. In a sandbox, an installed package must outlast a crash. */
    "sed -i /force-unsafe-io/d etc/dpkg/dpkg.cfg.d/99mmdebstrap\n"
    /* Debian's pip would insist on a virtual environment, and a sandbox already is one. */
    "printf '[global]\\nbreak-system-packages = true\\nroot-user-action = ignore\\n' "
    ">etc/pip.conf\n"
    /* Debian's node-gyp works only with Debian's Python, which a venv would hide. */
    "echo python=/usr/bin/python3 >etc/npmrc\n"
    /* By these, programs trust the gateway. */
    "mkdir -p etc/sudoers.d\n"
    "echo 'Defaults env_keep += \"SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT "
    "GIT_SSL_CAINFO AWS_CA_BUNDLE CARGO_HTTP_CAINFO NODE_EXTRA_CA_CERTS DENO_CERT\"' "
    ">etc/sudoers.d/trust\n"
    "chmod 440 etc/sudoers.d/trust\n"
    /* For `pip install --user` and `uv tool install`. It is last, so it hides nothing from root. */
    "mkdir -p etc/cordon\n"
    "printf 'env=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:%s\\0' "
    "/home/sandbox/.local/bin >." IMAGE_SETTINGS_FILE "\n"
    "echo 'PATH=$PATH:$HOME/.local/bin' >etc/profile.d/local-bin.sh\n";

static const char *const excluded_paths[] = {
    "/usr/share/man/*",
    "/usr/share/locale/*",
    "/usr/share/doc/*",
    /* With it, `uv pip install --system` refuses. */
    "/usr/lib/python3*/EXTERNALLY-MANAGED",
    /* 55 MB that no extension needs. */
    "/usr/bin/*lto-dump*",
    "/usr/lib/*/libpython3*.a",
};

/* mmdebstrap would also take a path, and install that file with its scripts. */
int bootstrap_check_package(const char *name, struct error *err)
{
    size_t len = strlen(name);
    if (len < 2 || strspn(name, "+-.abcdefghijklmnopqrstuvwxyz0123456789") != len ||
        strchr("+-.", name[0]))
        return fail(err, ERR_INVALID, "\"%.100s\" is not the name of a Debian package", name);
    return 0;
}

static bool has_range(const char *path, const char *user)
{
    FILE *file = fopen(path, "re");
    bool found = false;
    for (char line[256]; file && !found && fgets(line, sizeof(line), file);)
        found = span_is((struct span){ line, strcspn(line, ":") }, user);
    if (file)
        fclose(file);
    return found;
}

int bootstrap_check(struct error *err)
{
    auto_free char *mmdebstrap = NULL;
    auto_free char *newuidmap = NULL;
    if (locate_program("mmdebstrap", &mmdebstrap) < 0)
        return fail(err, -ENOENT,
                    "building an image needs mmdebstrap: sudo apt-get install mmdebstrap");
    if (geteuid() == 0)
        return 0;
    if (locate_program("newuidmap", &newuidmap) < 0)
        return fail(err, -ENOENT, "building an image needs newuidmap: sudo apt-get install uidmap");
    const struct passwd *user = getpwuid(geteuid());
    if (!user || !has_range("/etc/subuid", user->pw_name) ||
        !has_range("/etc/subgid", user->pw_name))
        return fail(err, -EPERM,
                    "building an image needs subordinate ids: sudo usermod --add-subuids "
                    "1000000-1065535 --add-subgids 1000000-1065535 %s",
                    user ? user->pw_name : "USER");
    return 0;
}

static void *read_log(void *data)
{
    struct bootstrap *bootstrap = data;
    FILE *log = fdopen(bootstrap->log_fd, "r");
    if (!log) {
        close(bootstrap->log_fd);
        return NULL;
    }
    for (char line[512]; fgets(line, sizeof(line), log);) {
        line[strcspn(line, "\n")] = '\0';
        struct span text = span_of(line);
        /* Its steps end in dots. Of its errors, the first is the cause. */
        if (span_starts(text, "I: ") && strstr(line, "...") && !strchr(line, '/'))
            build_progress_report(bootstrap->progress, "%s", line + 3);
        if ((span_starts(text, "E: ") || span_starts(text, "Err:")) && !bootstrap->complaint[0])
            snprintf(bootstrap->complaint, sizeof(bootstrap->complaint), "%.250s", line);
    }
    fclose(log);
    return NULL;
}

static void add_words(struct words *words, const char *suite, const char *packages)
{
    words_add_all(words, "mmdebstrap --mode=unshare --variant=minbase --format=tar "
                         "--dpkgopt=force-unsafe-io");
    for (size_t i = 0; i < ARRAY_LEN(excluded_paths); i++)
        words_add(words, "--dpkgopt=path-exclude=%s", excluded_paths[i]);
    words_add_all(words, "--dpkgopt=path-include=/usr/share/doc/*/copyright");
    words_add(words, "--include=%s", packages);
    /* In the chroot, so that no link of a package's leads a write out of it. */
    words_add(words, "--customize-hook=chroot \"$1\" sh -e <<'END'\n%sEND", bootstrap_settings);
    words_add(words, "--");
    words_add(words, "%s", suite);
    words_add(words, "-");
    if (setting("CORDON_DEBIAN_MIRROR"))
        words_add(words, "%s", setting("CORDON_DEBIAN_MIRROR"));
}

int bootstrap_start(struct bootstrap *bootstrap, const char *suite, const char *packages,
                    struct build_progress progress, struct error *err)
{
    auto_free char *program = NULL;
    int rc = bootstrap_check(err);
    if (rc < 0)
        return rc;

    rc = locate_program("mmdebstrap", &program);
    if (rc < 0)
        return fail_errno(err, rc, "cannot start mmdebstrap");

    auto_words struct words words = { 0 };
    add_words(&words, suite ?: USUAL_SUITE, packages);
    struct launch launch = { program, words_finish(&words), environ, .death_signal = SIGTERM };
    *bootstrap = (struct bootstrap){ .progress = progress };
    bootstrap->pid = process_spawn_piped(launch, &bootstrap->tarball_fd, &bootstrap->log_fd, err);
    if (bootstrap->pid < 0)
        return bootstrap->pid;

    rc = pthread_create(&bootstrap->reader, NULL, read_log, bootstrap);
    if (rc == 0)
        return 0;

    kill(bootstrap->pid, SIGTERM);
    close_fd(&bootstrap->tarball_fd);
    close_fd(&bootstrap->log_fd);
    process_wait(bootstrap->pid);
    return fail_errno(err, -rc, "cannot start a thread");
}

int bootstrap_finish(struct bootstrap *bootstrap, struct error *err)
{
    /* After the tarball's end there is only padding. Anything more, and its reader has given up. */
    char rest[65536];
    ssize_t count = 1;
    for (int i = 0; i < 32 && count > 0; i++)
        count = read(bootstrap->tarball_fd, rest, sizeof(rest));
    close_fd(&bootstrap->tarball_fd);
    int code = process_wait(bootstrap->pid);
    pthread_join(bootstrap->reader, NULL);
    if (code == 0 || count != 0)
        return 0;
    return fail(err, ERR_INTERNAL, "mmdebstrap failed with exit code %d: %s", code,
                bootstrap->complaint);
}
