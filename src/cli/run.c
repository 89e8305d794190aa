/* `cordon run` and `cordon resume`. */
#include "base/file.h"
#include "base/home.h"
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

struct invocation {
    struct settings settings;
    struct cordon_run_options options;
    struct buf text, input, secrets;
    char *module_name;
    struct tools tools;
    struct module_folder modules;
    cordon_runtime *runtime;
    cordon_run *run;
};

static void invocation_free(struct invocation *invocation)
{
    cordon_runtime_free(invocation->runtime);
    cordon_store_close(invocation->options.store);
    module_folder_free(&invocation->modules);
    tools_free(&invocation->tools);
    resolutions_clear(&invocation->settings.resolutions);
    buf_free(&invocation->text);
    buf_free(&invocation->input);
    buf_free(&invocation->secrets);
    free(invocation->module_name);
}

static struct cordon_limits limits_in_force(const struct invocation *invocation)
{
    struct cordon_limits limits = invocation->settings.limits;
    limits_fill(&limits, NULL);
    return limits;
}

static int add_secret(struct invocation *invocation, const char *variable, struct span secret,
                      struct error *err)
{
    if (secret.len < MIN_SECRET_BYTES)
        return fail(err, ERR_INVALID,
                    "a run without a store needs %d or more bytes in %s: try "
                    "`openssl rand -base64 32`",
                    MIN_SECRET_BYTES, variable);
    buf_add(&invocation->secrets, &(struct cordon_secret){ secret.data, secret.len },
            sizeof(struct cordon_secret));
    invocation->options.secrets = buf_items(&invocation->secrets, struct cordon_secret);
    invocation->options.secret_count = buf_count(&invocation->secrets, struct cordon_secret);
    return invocation->secrets.failed ? fail_memory(err) : 0;
}

static int load_secrets(struct invocation *invocation, struct error *err)
{
    int rc = add_secret(invocation, "CORDON_SECRET", span_of(getenv("CORDON_SECRET")), err);
    for (const char *rest = getenv("CORDON_PREVIOUS_SECRETS") ?: ""; rc == 0 && *rest;) {
        struct span secret = { rest, strcspn(rest, ",") };
        rc = add_secret(invocation, "each of CORDON_PREVIOUS_SECRETS", secret, err);
        rest += secret.len + (rest[secret.len] == ',');
    }
    return rc;
}

static int load_functions(struct invocation *invocation, struct error *err)
{
    const struct settings *settings = &invocation->settings;
    int rc = settings->tools ? tools_load(&invocation->tools, settings->tools, err) : 0;
    say_warnings(&invocation->tools.warnings);
    invocation->options.functions = invocation->tools.functions;
    invocation->options.function_count = invocation->tools.count;
    if (rc < 0 || !settings->modules)
        return rc;
    invocation->options.module_loader = &invocation->modules.loader;
    return module_folder_open(&invocation->modules, settings->modules, err);
}

static int load_source(struct invocation *invocation, struct error *err)
{
    const struct settings *settings = &invocation->settings;
    if (!settings->source == !settings->operand)
        return fail(err, ERR_INVALID, "give one of FILE, - and -e SOURCE (see cordon run --help)");
    invocation->options.source = settings->source;
    invocation->options.language = settings->language;
    invocation->options.source_type = settings->source_type;
    invocation->options.locale = settings->locale;
    invocation->options.time_zone = settings->time_zone;
    if (settings->source)
        return 0;

    int rc = file_read(settings->operand, limits_in_force(invocation).max_source_bytes,
                       &invocation->text, err);
    invocation->options.source = invocation->text.data;
    invocation->options.source_len = invocation->text.len;
    if (strcmp(settings->operand, "-") != 0) {
        invocation->module_name = module_folder_name_of(&invocation->modules, settings->operand);
        invocation->options.file_name = invocation->module_name ?: settings->operand;
    }
    return rc;
}

static int load_input(struct invocation *invocation, struct error *err)
{
    const char *input = invocation->options.input = invocation->settings.input;
    if (!input || input[0] != '@')
        return 0;
    if (strcmp(input, "@-") == 0 && span_is(span_of(invocation->settings.operand), "-"))
        return fail(err, ERR_INVALID, "standard input cannot hold both the source and --input");
    int rc = file_read_text(input + 1, limits_in_force(invocation).max_host_function_output_bytes,
                            &invocation->input, err);
    invocation->options.input = invocation->input.data;
    if (rc < 0)
        return rc;

    rc =
        value_check(buf_span(&invocation->input), limits_in_force(invocation).max_value_depth, err);
    return rc < 0 ? fail(err, rc, "%s is not valid JSON: %s", input + 1, err->message) : 0;
}

static int load_token(struct invocation *invocation, struct error *err)
{
    const char *token = invocation->settings.operand;
    if (!token)
        return fail(err, ERR_INVALID,
                    "give the TOKEN or @FILE to resume (`cordon runs` lists them)");
    if (token[0] != '@') {
        buf_add_str(&invocation->text, token);
    } else {
        /* Twice the limit leaves room for line breaks. */
        int rc = file_read_text(token + 1,
                                2 * (size_t)limits_in_force(invocation).max_continuation_bytes,
                                &invocation->text, err);
        if (rc < 0)
            return rc;
    }

    /* A token has no white space, and editors and mail add some. */
    size_t len = 0;
    for (size_t i = 0; i < invocation->text.len; i++)
        if (!strchr(" \t\r\n", invocation->text.data[i]))
            invocation->text.data[len++] = invocation->text.data[i];
    buf_truncate(&invocation->text, len);
    invocation->options.continuation = buf_span(&invocation->text).data;
    return 0;
}

static int load(struct invocation *invocation, bool is_resume, struct error *err)
{
    int rc = load_functions(invocation, err);
    if (rc == 0)
        rc = is_resume ? load_token(invocation, err) : load_source(invocation, err);
    if (rc == 0)
        rc = load_input(invocation, err);
    invocation->options.limits = invocation->settings.limits;
    invocation->options.max_age_ms = invocation->settings.max_age_ms;
    invocation->options.audience = invocation->settings.audience;
    invocation->options.context = invocation->settings.context;
    invocation->options.reusable_tokens = invocation->settings.reusable_tokens;
    return rc;
}

static int report(struct invocation *invocation)
{
    const struct cordon_result *result = cordon_run_result(invocation->run);
    if (!invocation->settings.json)
        report_outcome(result, &invocation->settings);
    else if (cordon_run_json(invocation->run))
        puts(cordon_run_json(invocation->run));
    else
        return complain("out of memory", EXIT_FAILED);
    if (result->status == CORDON_INTERRUPTED)
        return EXIT_PAUSED;
    return result->status == CORDON_COMPLETED ? EXIT_COMPLETED : EXIT_FAILED;
}

/* A signal cuts the run off as a crash would, so that it can be resumed. */
static int die_of_signal(struct invocation *invocation, int number)
{
    say("cordon: stopped by SIG%s\n", sigabbrev_np(number));
    if (cordon_run_handle(invocation->run))
        report_how_to_resume(cordon_run_handle(invocation->run), "", &invocation->settings);
    cordon_runtime_free(take_pointer(&invocation->runtime));
    raise(number);
    return 128 + number;
}

/* One attempt after another, for as long as a person at the terminal keeps deciding. */
static int execute(struct invocation *invocation)
{
    struct settings *settings = &invocation->settings;
    bool asks = !settings->json && !settings->no_prompt && isatty(STDIN_FILENO) &&
                isatty(STDERR_FILENO) && !span_is(span_of(settings->operand), "-");
    struct cordon_error error;
    if (cordon_runtime_new(&(struct cordon_runtime_options){ .spare_workers = 1 },
                           &invocation->runtime, &error) < 0)
        return complain(error.message, EXIT_FAILED);

    do {
        cordon_run *previous = invocation->run;
        invocation->options.resolutions =
            buf_items(&settings->resolutions, struct cordon_resolution);
        invocation->options.resolution_count =
            buf_count(&settings->resolutions, struct cordon_resolution);
        int rc =
            cordon_run_start(invocation->runtime, &invocation->options, &invocation->run, &error);
        if (rc < 0)
            return complain(error.message, rc == -EINVAL ? EXIT_USAGE : EXIT_FAILED);
        cordon_run_free(previous);
        resolutions_clear(&settings->resolutions);

        rc = drive(invocation->runtime, !settings->json);
        if (rc != 0)
            return rc > 0 ? die_of_signal(invocation, rc) : complain("out of memory", EXIT_FAILED);
        const struct cordon_result *result = cordon_run_result(invocation->run);
        if (!settings->json)
            report_notices(result);
        struct error err;
        if (asks && prompt_for_decisions(result, &settings->resolutions, &err) < 0)
            return complain(err.message, EXIT_FAILED);
        invocation->options.continuation = result->continuation;
    } while (settings->resolutions.len);
    return report(invocation);
}

static int open_store(cordon_store **store, struct error *err)
{
    auto_free char *path = NULL;
    int rc = home_find_store(&path, err);
    if (rc < 0)
        return rc;

    struct cordon_error error;
    rc = cordon_store_open(path, store, &error);
    return rc < 0 ? fail(err, rc, "%s", error.message) : 0;
}

static int run_or_resume(char **words, bool is_resume)
{
    auto_with(invocation_free) struct invocation invocation = { .tools = TOOLS_NONE,
                                                                .modules.fd = -1 };
    struct error err;
    int rc = flags_parse(is_resume ? &resume_syntax : &run_syntax, words, &invocation.settings,
                         &invocation.settings.operand, &err);
    if (rc == FLAGS_HELPED)
        return 0;
    if (rc < 0 || load(&invocation, is_resume, &err) < 0)
        return complain(err.message, EXIT_USAGE);

    /* The token says how its run is kept. A new run without tools has nothing to keep. */
    int kind = invocation.settings.no_store ? TOKEN_SEALED : TOKEN_HANDLE;
    if (is_resume)
        kind = token_kind_of(buf_span(&invocation.text), &err);
    if (is_resume && kind >= 0 && !invocation.settings.tools)
        return complain("resume needs --tools FILE, with the tools that the run started with",
                        EXIT_USAGE);
    bool keeps = is_resume || invocation.tools.count;
    if (keeps && kind == TOKEN_SEALED && load_secrets(&invocation, &err) < 0)
        return complain(err.message, EXIT_USAGE);
    /* Given to the run, so that it is recorded from its first call, and not its first pause. */
    if (keeps && kind == TOKEN_HANDLE && open_store(&invocation.options.store, &err) < 0) {
        error_format(&err, 0,
                     "%.300s. The store needs a CORDON_HOME that can be written. Without one, run "
                     "with --no-store and resume with --reusable-tokens",
                     err.message);
        return complain(err.message, EXIT_FAILED);
    }
    return execute(&invocation);
}

int command_run(char **words)
{
    return run_or_resume(words, false);
}

int command_resume(char **words)
{
    return run_or_resume(words, true);
}
