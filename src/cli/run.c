/* `cordon run` and `cordon resume`. */
#include "base/file.h"
#include "base/value_check.h"
#include "cli/drive.h"
#include "cli/module_folder.h"
#include "cli/prompt.h"
#include "cli/report.h"
#include "script/limits.h"
#include "script/token.h"
#include "tools/tools_file.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

struct job {
    struct settings settings;
    struct cordon_run_options options;
    struct buf text, input, secrets;
    char *module_name;
    struct tools tools;
    struct module_folder modules;
    cordon_runtime *runtime;
    cordon_run *run;
};

static void job_free(struct job *job)
{
    cordon_runtime_free(job->runtime);
    cordon_store_close(job->options.store);
    module_folder_free(&job->modules);
    tools_free(&job->tools);
    resolutions_clear(&job->settings.resolutions);
    buf_free(&job->text);
    buf_free(&job->input);
    buf_free(&job->secrets);
    free(job->module_name);
}

static struct cordon_limits limits_in_force(const struct job *job)
{
    struct cordon_limits limits = job->settings.limits;
    limits_fill(&limits, NULL);
    return limits;
}

static int add_secret(struct job *job, const char *variable, struct span secret, struct error *err)
{
    if (secret.len < MIN_SECRET_BYTES)
        return fail(err, -EINVAL,
                    "a run without a store needs %d or more bytes in %s: try "
                    "`openssl rand -base64 32`",
                    MIN_SECRET_BYTES, variable);
    buf_add(&job->secrets, &(struct cordon_secret){ secret.data, secret.len },
            sizeof(struct cordon_secret));
    job->options.secrets = buf_items(&job->secrets, struct cordon_secret);
    job->options.secret_count = buf_count(&job->secrets, struct cordon_secret);
    return job->secrets.failed ? fail(err, -ENOMEM, "out of memory") : 0;
}

static int load_secrets(struct job *job, struct error *err)
{
    int rc = add_secret(job, "CORDON_SECRET", span_of(getenv("CORDON_SECRET")), err);
    for (const char *rest = getenv("CORDON_PREVIOUS_SECRETS") ?: ""; rc == 0 && *rest;) {
        struct span secret = { rest, strcspn(rest, ",") };
        rc = add_secret(job, "each of CORDON_PREVIOUS_SECRETS", secret, err);
        rest += secret.len + (rest[secret.len] == ',');
    }
    return rc;
}

static int load_functions(struct job *job, struct error *err)
{
    const struct settings *settings = &job->settings;
    int rc = settings->tools ? tools_load(&job->tools, settings->tools, err) : 0;
    say_warnings(&job->tools.warnings);
    job->options.functions = job->tools.functions;
    job->options.function_count = job->tools.count;
    if (rc < 0 || !settings->modules)
        return rc;
    job->options.module_loader = &job->modules.loader;
    return module_folder_open(&job->modules, settings->modules, err);
}

static int load_source(struct job *job, struct error *err)
{
    const struct settings *settings = &job->settings;
    if (!settings->source == !settings->operand)
        return fail(err, -EINVAL, "give one of FILE, - and -e SOURCE (see cordon run --help)");
    job->options.source = settings->source;
    job->options.language = settings->language;
    job->options.source_type = settings->source_type;
    job->options.locale = settings->locale;
    job->options.time_zone = settings->time_zone;
    if (settings->source)
        return 0;

    int rc = file_read(settings->operand, limits_in_force(job).max_source_bytes, &job->text, err);
    job->options.source = job->text.data;
    job->options.source_len = job->text.len;
    if (strcmp(settings->operand, "-") != 0) {
        job->module_name = module_folder_name_of(&job->modules, settings->operand);
        job->options.file_name = job->module_name ?: settings->operand;
    }
    return rc;
}

static int load_input(struct job *job, struct error *err)
{
    const char *input = job->options.input = job->settings.input;
    if (!input || input[0] != '@')
        return 0;
    if (strcmp(input, "@-") == 0 && span_is(span_of(job->settings.operand), "-"))
        return fail(err, -EINVAL, "standard input cannot hold both the source and --input");
    int rc = file_read_text(input + 1, limits_in_force(job).max_host_function_output_bytes,
                            &job->input, err);
    job->options.input = job->input.data;
    if (rc == 0 &&
        (rc = value_check(buf_span(&job->input), limits_in_force(job).max_value_depth, err)) < 0)
        return fail(err, rc, "%s is not valid JSON: %s", input + 1, err->message);
    return rc;
}

static int load_token(struct job *job, struct error *err)
{
    const char *token = job->settings.operand;
    if (!token)
        return fail(err, -EINVAL, "give the TOKEN or @FILE to resume (`cordon runs` lists them)");
    if (token[0] != '@') {
        buf_add_str(&job->text, token);
    } else {
        /* Twice the limit leaves room for line breaks. */
        int rc = file_read_text(token + 1, 2 * (size_t)limits_in_force(job).max_continuation_bytes,
                                &job->text, err);
        if (rc < 0)
            return rc;
    }

    /* A token has no white space, and editors and mail add some. */
    size_t len = 0;
    for (size_t i = 0; i < job->text.len; i++)
        if (!strchr(" \t\r\n", job->text.data[i]))
            job->text.data[len++] = job->text.data[i];
    buf_truncate(&job->text, len);
    job->options.continuation = buf_span(&job->text).data;
    return 0;
}

static int load(struct job *job, bool is_resume, struct error *err)
{
    int rc = load_functions(job, err);
    if (rc == 0)
        rc = is_resume ? load_token(job, err) : load_source(job, err);
    if (rc == 0)
        rc = load_input(job, err);
    job->options.limits = job->settings.limits;
    job->options.max_age_ms = job->settings.max_age_ms;
    job->options.audience = job->settings.audience;
    job->options.context = job->settings.context;
    job->options.reusable_tokens = job->settings.reusable_tokens;
    return rc;
}

static int report(struct job *job)
{
    const struct cordon_result *result = cordon_run_result(job->run);
    if (!job->settings.json)
        report_outcome(result, &job->settings);
    else if (cordon_run_json(job->run))
        puts(cordon_run_json(job->run));
    else
        return complain("out of memory", EXIT_FAILED);
    return result->status == CORDON_COMPLETED     ? EXIT_COMPLETED
           : result->status == CORDON_INTERRUPTED ? EXIT_PAUSED
                                                  : EXIT_FAILED;
}

/* A signal cuts the run off as a crash would, so that it can be resumed. */
static int die_of_signal(struct job *job, int number)
{
    say("cordon: stopped by SIG%s\n", sigabbrev_np(number));
    if (cordon_run_handle(job->run))
        report_how_to_resume(cordon_run_handle(job->run), "", &job->settings);
    cordon_runtime_free(take_pointer(&job->runtime));
    raise(number);
    return 128 + number;
}

/* One attempt after another, for as long as a person at the terminal keeps deciding. */
static int execute(struct job *job)
{
    struct settings *settings = &job->settings;
    bool asks = !settings->json && !settings->no_prompt && isatty(STDIN_FILENO) &&
                isatty(STDERR_FILENO) && !span_is(span_of(settings->operand), "-");
    struct cordon_error error;
    if (cordon_runtime_new(&(struct cordon_runtime_options){ .spare_workers = 1 }, &job->runtime,
                           &error) < 0)
        return complain(error.message, EXIT_FAILED);

    do {
        cordon_run *previous = job->run;
        job->options.resolutions = buf_items(&settings->resolutions, struct cordon_resolution);
        job->options.resolution_count = buf_count(&settings->resolutions, struct cordon_resolution);
        int rc = cordon_run_start(job->runtime, &job->options, &job->run, &error);
        if (rc < 0)
            return complain(error.message, rc == -EINVAL ? EXIT_USAGE : EXIT_FAILED);
        cordon_run_free(previous);
        resolutions_clear(&settings->resolutions);

        if ((rc = drive(job->runtime, !settings->json)) != 0)
            return rc > 0 ? die_of_signal(job, rc) : complain("out of memory", EXIT_FAILED);
        const struct cordon_result *result = cordon_run_result(job->run);
        if (!settings->json)
            report_notices(result);
        struct error err;
        if (asks && prompt_for_decisions(result, &settings->resolutions, &err) < 0)
            return complain(err.message, EXIT_FAILED);
        job->options.continuation = result->continuation;
    } while (settings->resolutions.len);
    return report(job);
}

static int run_or_resume(char **words, bool is_resume)
{
    auto_with(job_free) struct job job = { .tools = TOOLS_NONE, .modules.fd = -1 };
    struct error err;
    int rc = flags_parse(is_resume ? &resume_syntax : &run_syntax, words, &job.settings,
                         &job.settings.operand, &err);
    if (rc == FLAGS_HELPED)
        return 0;
    if (rc < 0 || load(&job, is_resume, &err) < 0)
        return complain(err.message, EXIT_USAGE);

    /* The token says how its run is kept. A new run without tools has nothing to keep. */
    int kind = is_resume               ? token_kind_of(buf_span(&job.text), &err)
               : job.settings.no_store ? TOKEN_SEALED
                                       : TOKEN_HANDLE;
    if (is_resume && kind >= 0 && !job.settings.tools)
        return complain("resume needs --tools FILE, with the tools that the run started with",
                        EXIT_USAGE);
    bool keeps = is_resume || job.tools.count;
    if (keeps && kind == TOKEN_SEALED && load_secrets(&job, &err) < 0)
        return complain(err.message, EXIT_USAGE);
    /* Given to the run, so that it is recorded from its first call, and not its first pause. */
    if (keeps && kind == TOKEN_HANDLE && home_open_store(&job.options.store, &err) < 0) {
        error_format(&err, 0,
                     "%.300s. The store needs a CORDON_HOME that can be written. Without one, run "
                     "with --no-store and resume with --reusable-tokens",
                     err.message);
        return complain(err.message, EXIT_FAILED);
    }
    return execute(&job);
}

int command_run(char **words)
{
    return run_or_resume(words, false);
}

int command_resume(char **words)
{
    return run_or_resume(words, true);
}
