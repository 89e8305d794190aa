/* `cordon image build` for a folder with a Dockerfile. */
#include "service/images/dockerfile.h"
#include "cli/sandbox/attach.h"
#include "cli/sandbox/commands.h"

enum {
    DEFAULT_BUILD_TIMEOUT_MS = 2 * 60 * 60 * 1000
};

const struct flag dockerfile_flags[] = {
    { "-f", "FILE", "Build this Dockerfile (default FOLDER/Dockerfile)", OPTION(file) },
    { "--file", "FILE", "The same", OPTION(file) },
    { "-t", "NAME", "Give the result this name or reference", OPTION(tag) },
    { "--tag", "NAME", "The same", OPTION(tag) },
    { "--shared", NULL, "Let every tenant use it by that reference", OPTION(shared) },
    { "--build-arg", "NAME[=VALUE]", "Set an ARG, or pass a variable on", 0, options_add_variable },
    { "--target", "STAGE", "Build this stage and not the last", OPTION(target) },
    { "--no-cache", NULL, "Run every step again", OPTION(no_cache) },
    { 0 },
};

bool options_name_dockerfile(const struct options *options)
{
    const char *operand = options->operands.words[0];
    return options->file || options->tag || options->shared || options->environment.len ||
           options->target || options->no_cache || operand[0] == '.' || strchr(operand, '/');
}

int dockerfile_build(struct service *service, const struct options *options, struct error *err)
{
    if (options->from || options->packages.len || options->setup)
        return fail(err, ERR_INVALID,
                    "--from, --package and --setup need a NAME, and do not go with a Dockerfile");
    if (options->start || options->ready)
        return fail(err, ERR_INVALID,
                    "a Dockerfile names those with LABEL cordon.start=\"COMMAND\" "
                    "cordon.ready=\"COMMAND\"");

    auto_document struct document policy = { 0 };
    int rc = options_read_policy(options, &policy, err);
    if (rc < 0)
        return rc;

    auto_screen struct screen screen = { .only_stderr = true };
    struct dockerfile_spec spec = {
        .folder = options->operands.words[0],
        .file = options->file,
        .tag = options->tag,
        .is_shared = options->shared,
        .target = options->target,
        .arguments = buf_span(&options->environment),
        .skips_cache = options->no_cache,
        .policy = options_have_policy(options) ? &policy : NULL,
        .timeout_ms = options->timeout_ms ?: DEFAULT_BUILD_TIMEOUT_MS,
        .handler = { screen_show, .data = &screen },
        .vcpus = options->vcpus,
        .memory_bytes = options->memory_bytes,
    };
    struct image image;
    char machine_id[ID_SIZE] = "";
    rc = images_build_dockerfile(service, cli_caller(), &spec, &image, machine_id, err);
    if (rc == 0)
        puts(image.digest);
    else if (machine_id[0])
        summarise_blocked(service, machine_id);
    return rc;
}
