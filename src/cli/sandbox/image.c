/* `cordon image`. */
#include "base/file.h"
#include "cli/sandbox/attach.h"
#include "cli/sandbox/commands.h"
#include "cli/table.h"
#include "image/bootstrap.h"
#include "service/images/build.h"
#include "service/images/pull.h"

#include <fcntl.h>

enum {
    MAX_SCRIPT_BYTES = 1024 * 1024,
    DEFAULT_SCRIPT_TIMEOUT_MS = 30 * 60 * 1000
};

static int add_packages(void *settings, const char *value, struct error *err)
{
    struct options *options = settings;
    auto_free char *copy = strdup(value);
    int rc = copy ? 0 : fail_memory(err);
    for (char *rest = copy, *name; rc == 0 && (name = strsep(&rest, ","));) {
        rc = bootstrap_check_package(name, err);
        buf_printf(&options->packages, ",%s", name);
    }
    return rc;
}

/* A shell would take a carriage return for part of a word, and miss a #! that is not first. */
static int read_script(const char *path, struct buf *script, struct error *err)
{
    int rc = file_read_lines(path, MAX_SCRIPT_BYTES, script, err);
    if (rc < 0)
        return rc;

    const char *start = buf_span(script).data;
    size_t blanks = strspn(start, " \t\r\n");
    if (!start[blanks])
        return fail(err, ERR_INVALID, "%s is empty", path);
    if (span_starts(span_of(start + blanks), "#!"))
        buf_drop_front(script, blanks);
    return 0;
}

/* `spec` says where its files come from. The flags give the rest. */
static int build_and_print(struct service *service, const struct options *options,
                           struct image_spec spec, struct error *err)
{
    if (options_have_policy(options) && !options->setup)
        return fail(err, ERR_INVALID, "--allow and --policy are for a --setup script");

    auto_buf struct buf script = { 0 };
    int rc = options->setup ? read_script(options->setup, &script, err) : 0;
    if (rc < 0)
        return rc;

    auto_document struct document policy = { 0 };
    rc = options_read_policy(options, &policy, err);
    if (rc < 0)
        return rc;

    auto_screen struct screen screen = { .only_stderr = true };
    spec.script = buf_span(&script);
    spec.script_timeout_ms = options->timeout_ms ?: DEFAULT_SCRIPT_TIMEOUT_MS;
    spec.script_handler = (struct exec_handler){ screen_show, .data = &screen };
    spec.policy = options_have_policy(options) ? &policy : NULL;
    spec.start = options->start;
    spec.ready = options->ready;
    spec.vcpus = options->vcpus;
    spec.memory_bytes = options->memory_bytes;

    struct image image;
    char machine_id[ID_SIZE] = "";
    rc = images_build(service, cli_caller(), &spec, &image, machine_id, err);
    if (rc == 0)
        puts(image.digest);
    else if (machine_id[0])
        summarise_blocked(service, machine_id);
    return rc;
}

static int build(struct service *service, struct options *options, struct error *err)
{
    if (options_name_dockerfile(options))
        return dockerfile_build(service, options, err);

    struct image_spec spec = { options->operands.words[0], -1, options->from,
                               buf_span(&options->packages) };
    return build_and_print(service, options, spec, err);
}

static const struct flag script_flags[] = {
    { "--setup", "FILE", "Then run this script, as root in a sandbox", OPTION(setup) },
    { "--start", "COMMAND", "Begin each of its sandboxes with this running", OPTION(start) },
    { "--ready", "COMMAND", "And with this check of it having succeeded", OPTION(ready) },
    { "--timeout", "TIME", "Give up after this (default 30m, or 2h for a Dockerfile)",
      OPTION(timeout_ms), .parse = parse_duration_ms },
    { 0 },
};

static const struct flag build_flags[] = {
    { "--from", "IMAGE", "Start from this image (default " DEFAULT_IMAGE ")", OPTION(from) },
    { "--package", "NAME[,NAME]", "Add these Debian packages", 0, add_packages },
    { 0 },
};

static const struct action build_action = {
    "build",
    "Build an image from a Dockerfile, packages or a script, or renew a standard one",
    { "image build",
      "FOLDER|NAME [OPTION]...",
      { dockerfile_flags, build_flags, script_flags, policy_flags, size_flags },
      1,
      1 },
    build
};

static int import(struct service *service, struct options *options, struct error *err)
{
    const char *name = options->operands.words[0], *path = options->operands.words[1];
    bool is_stdin = strcmp(path, "-") == 0;
    if (is_stdin && options->setup && strcmp(options->setup, "-") == 0)
        return fail(err, ERR_INVALID, "the tarball and the script cannot both be standard input");
    auto_close int fd =
        is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, -errno, "cannot read %s", path);
    return build_and_print(service, options, (struct image_spec){ name, fd }, err);
}

static const struct action import_action = { "import",
                                             "Make an image from a root file system's tarball",
                                             { "image import",
                                               "NAME TARBALL|- [OPTION]...",
                                               { script_flags, policy_flags, size_flags },
                                               2,
                                               2 },
                                             import };

static int pull(struct service *service, struct options *options, struct error *err)
{
    struct pull_spec spec = { options->operands.words[0], options->tag, options->shared };
    struct image image;
    int rc = images_pull(service, cli_caller(), &spec, &image, err);
    if (rc == 0)
        puts(image.digest);
    return rc;
}

static const struct flag pull_flags[] = {
    { "--tag", "NAME", "Also give it this name, which every tenant can use", OPTION(tag) },
    { "--shared", NULL, "Let every tenant use it by its reference", OPTION(shared) },
    { 0 },
};

static const struct action pull_action = {
    "pull",
    "Fetch a container image from a registry, an OCI layout or an archive",
    { "image pull", "REFERENCE [OPTION]...", { pull_flags }, 1, 1 },
    pull
};

static int list(struct service *service, struct options *options, struct error *err)
{
    auto_buf struct buf images = { 0 };
    int rc = images_list(service, cli_caller(), &images, err);
    if (rc < 0)
        return rc;
    struct table table = table_new(options->json ? "images" : NULL);
    buf_each(&images, const struct image, image) {
        char start[13];
        snprintf(start, sizeof(start), "%.12s", image->digest);
        table_row(&table);
        table_text(&table, "NAME", "name", image->name);
        table_text(&table, "DIGEST", "digest", options->json ? image->digest : start);
        table_size(&table, "SIZE", "storedBytes", image->stored_bytes);
        table_time(&table, "CREATED", "createdAtMs", image->created_ms);
        table_text(&table, NULL, "sourceDigest", image->source);
        table_flag(&table, "private", !image->is_shared);
        if (options->verify && images_verify(service, image, err) < 0)
            rc = complain(err->message, EXIT_FAILED);
    }
    int print_status =
        table_print(&table, "there are no images: the standard ones are built on first use");
    return print_status ? print_status : rc;
}

static const struct flag ls_flags[] = {
    { "--verify", NULL, "Also check each against its digest", OPTION(verify) },
    { 0 },
};

static const struct action ls_action = {
    "ls", "List the images", { "image ls", "[OPTION]...", { ls_flags, json_flags } }, list
};

static int remove_one(struct service *service, struct options *options, struct error *err)
{
    return images_remove(service, cli_caller(), options->operands.words[0], err);
}

static const struct action rm_action = {
    "rm",
    "Remove an image. Sandboxes and snapshots that use it keep it",
    { "image rm", "NAME", { NULL }, 1, 1 },
    remove_one
};

int command_image(char **words)
{
    static const struct action *const actions[] = { &pull_action, &build_action, &import_action,
                                                    &ls_action,   &rm_action,    NULL };
    return actions_dispatch("image", actions, words);
}
