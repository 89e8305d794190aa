/* `cordon image`. */
#include "base/file.h"
#include "cli/sandbox/attach.h"
#include "cli/sandbox/network.h"
#include "cli/sandbox/table.h"
#include "sandbox/bootstrap.h"
#include "sandbox/image_build.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

enum {
    MAX_SCRIPT_BYTES = 1024 * 1024,
    DEFAULT_SCRIPT_TIMEOUT_MS = 30 * 60 * 1000
};

static int add_packages(void *settings, const char *value, struct error *err)
{
    struct options *options = settings;
    auto_free char *copy = strdup(value);
    int rc = copy ? 0 : fail(err, -ENOMEM, "out of memory");
    for (char *rest = copy, *name; rc == 0 && (name = strsep(&rest, ","));) {
        rc = bootstrap_check_package(name, err);
        buf_printf(&options->packages, ",%s", name);
    }
    return rc;
}

/* A shell would take a carriage return for part of a word, and miss a #! that is not first. */
static int read_script(const char *path, struct buf *script, struct error *err)
{
    auto_buf struct buf text = { 0 };
    int rc = file_read_text(path, MAX_SCRIPT_BYTES, &text, err);
    if (rc < 0)
        return rc;
    const char *start = buf_span(&text).data, *first = start + strspn(start, " \t\r\n");
    if (!*first)
        return fail(err, -EINVAL, "%s is empty", path);
    bool has_line_feeds = strchr(start, '\n');
    for (const char *c = span_starts(span_of(first), "#!") ? first : start; *c; c++)
        if (c[0] != '\r' || c[1] != '\n')
            buf_add_char(script, (char)(*c == '\r' && !has_line_feeds ? '\n' : *c));
    return script->failed ? fail(err, -ENOMEM, "out of memory") : 0;
}

static int follow_recipe(const struct places *places, struct options *options, struct recipe recipe,
                         struct error *err)
{
    auto_buf struct buf script = { 0 };
    auto_screen struct screen screen = { .only_stderr = true };
    auto_buf struct buf network = { 0 };
    struct image image;
    int rc;
    if (options_have_policy(options) && !options->setup)
        return fail(err, -EINVAL, "--allow and --policy are for a --setup script");
    if ((rc = name_check(recipe.name, err)) < 0 || (rc = options_settle_size(options, err)) < 0 ||
        (options->setup && (rc = read_script(options->setup, &script, err)) < 0) ||
        (rc = options_prepare_policy(options, &network, err)) < 0 ||
        (rc = prepare_to_boot(err)) < 0)
        return rc;
    recipe.network = network.len ? &network : NULL;
    recipe.on_failure = summarise_blocked;
    recipe.script = buf_span(&script);
    recipe.script_timeout_ms = options->timeout_ms ?: DEFAULT_SCRIPT_TIMEOUT_MS;
    recipe.on_script_output = screen_show;
    recipe.output_data = &screen;
    recipe.vcpus = options->vcpus;
    recipe.memory_bytes = options->memory_bytes;
    recipe.on_progress = notify;
    if ((rc = image_build(places, &recipe, err) ?: image_find(places, recipe.name, &image, err)) ==
        0)
        puts(image.digest);
    return rc;
}

static int refuse_built_in(const char *name, struct error *err)
{
    return fail(err, -EINVAL, "%s is one of Cordon's own images: choose another name", name);
}

static int build(const struct places *places, struct options *options, struct error *err)
{
    struct recipe recipe = { options->operands.words[0], -1,
                             .from = options->from ?: DEFAULT_IMAGE };
    bool has_changes = options->packages.len || options->setup;
    if (bootstrap_packages(recipe.name) && (has_changes || options->from))
        return refuse_built_in(recipe.name, err);
    recipe.packages = bootstrap_packages(recipe.name);
    if (!recipe.packages && !has_changes)
        return fail(err, -EINVAL, "give --package or --setup, or there is nothing to build");

    auto_buf struct buf packages = { 0 };
    if (options->packages.len) {
        if (!bootstrap_packages(recipe.from))
            return fail(err, -EINVAL, "--package works only from base or full");
        buf_printf(&packages, "%s%s", bootstrap_packages(recipe.from), options->packages.data);
        if (packages.failed)
            return fail(err, -ENOMEM, "out of memory");
        recipe.packages = packages.data;
    }
    return follow_recipe(places, options, recipe, err);
}

static const struct flag script_flags[] = {
    { "--setup", "FILE", "Then run this script, as root in a sandbox", OPTION(setup) },
    { "--timeout", "TIME", "Give up on the script after this (default 30m)", OPTION(timeout_ms),
      .parse = parse_duration_ms },
    { 0 },
};

static const struct flag build_flags[] = {
    { "--from", "IMAGE", "Start from this image (default " DEFAULT_IMAGE ")", OPTION(from) },
    { "--package", "NAME[,NAME]", "Add these Debian packages", 0, add_packages },
    { 0 },
};

static const struct action build_action = {
    "build",
    "Build an image with more packages or a script, or renew base or full",
    { "image build",
      "NAME [OPTION]...",
      { build_flags, script_flags, policy_flags, size_flags },
      1,
      1 },
    build
};

static int import(const struct places *places, struct options *options, struct error *err)
{
    const char *name = options->operands.words[0], *path = options->operands.words[1];
    if (bootstrap_packages(name))
        return refuse_built_in(name, err);
    bool is_stdin = strcmp(path, "-") == 0;
    if (is_stdin && options->setup && strcmp(options->setup, "-") == 0)
        return fail(err, -EINVAL, "the tarball and the script cannot both be standard input");
    auto_close int fd =
        is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, -errno, "cannot read %s", path);
    return follow_recipe(places, options, (struct recipe){ name, fd }, err);
}

static const struct action import_action = { "import",
                                             "Make an image from a root file system's tarball",
                                             { "image import",
                                               "NAME TARBALL|- [OPTION]...",
                                               { script_flags, policy_flags, size_flags },
                                               2,
                                               2 },
                                             import };

static int list(const struct places *places, struct options *options, struct error *err)
{
    auto_buf struct buf images = { 0 };
    int rc = images_list(places, &images, err);
    if (rc < 0)
        return rc;
    struct table table = table_new(options->json ? "images" : NULL);
    for (size_t i = 0; i < buf_count(&images, struct image); i++) {
        const struct image *image = &buf_items(&images, struct image)[i];
        char start[13];
        snprintf(start, sizeof(start), "%.12s", image->digest);
        table_row(&table);
        table_text(&table, "NAME", "name", image->name);
        table_text(&table, "DIGEST", "digest", options->json ? image->digest : start);
        table_size(&table, "SIZE", "storedBytes", image->stored_bytes);
        table_time(&table, "CREATED", "createdAtMs", image->created_ms);
        if (options->verify && image_verify(places, image, err) < 0)
            rc = complain(err->message, EXIT_FAILED);
    }
    return table_print(&table, "there are no images: base and full are built on first use") ?: rc;
}

static const struct flag ls_flags[] = {
    { "--verify", NULL, "Also check each against its digest", OPTION(verify) },
    { 0 },
};

static const struct action ls_action = {
    "ls", "List the images", { "image ls", "[OPTION]...", { ls_flags, json_flags } }, list
};

static int remove_one(const struct places *places, struct options *options, struct error *err)
{
    return image_remove(places, options->operands.words[0], err);
}

static const struct action rm_action = {
    "rm",
    "Remove an image. Sandboxes and snapshots that use it keep it",
    { "image rm", "NAME", { NULL }, 1, 1 },
    remove_one
};

int command_image(char **words)
{
    static const struct action *const actions[] = { &build_action, &import_action, &ls_action,
                                                    &rm_action, NULL };
    return actions_dispatch("image", actions, words);
}
