/* cordon-backup, which `cordon backup`, `cordon restore` and `cordon check` become. */
#include "base/json.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/flags.h"
#include "service/backup/backup.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

enum {
    /* The backup is written, but it lacks a file, or a disk in it may be damaged. */
    EXIT_INCOMPLETE = 3
};

/* Any text may be from a hostile file. */
static void print_line(FILE *out, const char *prefix, const char *text, bool multiline)
{
    auto_buf struct buf visible = { 0 };
    text_add_visible(&visible, span_of(text), multiline);
    fprintf(out, "%s%s\n", prefix, buf_span(&visible).data);
}

static void tell(const char *text)
{
    print_line(stderr, "cordon: ", text, true);
}

/* Each command has one switch. Returns 0, FLAGS_HELPED or an error. */
static int parse(const char *command, const char *usage, struct flag flag, char **words,
                 bool *is_set, const char **file, struct error *err)
{
    const struct flag flags[] = { flag, { 0 } };
    size_t count = file != NULL;
    const struct syntax syntax = { command, usage, { flags }, count, count };
    struct operands operands = { 0 };
    const char *given = NULL;
    int rc = flags_parse_operands(&syntax, words, &given, &operands, err);
    *is_set = given;
    if (file)
        *file = operands.words[0];
    return rc;
}

/* Each of the three returns an exit code, or an error. */
static int run_backup(char **words, struct error *err)
{
    struct flag force = { "--force", NULL, "Replace FILE, once the new backup is whole" };
    struct backup_spec spec = { .fd = STDOUT_FILENO, .on_notice = tell };
    int rc = parse("backup", "[--force] FILE|-", force, words, &spec.replaces, &spec.path, err);
    if (rc != 0)
        return MIN(rc, 0);

    if (strcmp(spec.path, "-") == 0)
        spec.path = NULL;
    if (!spec.path && isatty(spec.fd))
        return fail(err, ERR_INVALID, "a backup is not written to a terminal");

    rc = backup_create(&spec, err);
    if (rc == ERR_EXISTS)
        return fail(err, rc, "%s (--force replaces it)", err->message);
    return rc > 0 ? EXIT_INCOMPLETE : rc;
}

static int run_restore(char **words, struct error *err)
{
    struct flag unused = { "--unused-since", NULL,
                           "Nothing has used the original since the backup began, so runs go on" };
    struct restore_spec spec = { .on_notice = tell };
    const char *path;
    int rc = parse("restore", "[--unused-since] FILE|-", unused, words, &spec.was_unused_since,
                   &path, err);
    if (rc != 0)
        return MIN(rc, 0);

    bool is_stdin = strcmp(path, "-") == 0;
    auto_close int fd = is_stdin ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(err, -errno, "cannot open %s", path);
    struct stat info;
    if (fstat(fd, &info) == 0 && S_ISDIR(info.st_mode))
        return fail(err, ERR_INVALID, "%s is a folder, and a backup is one file", path);
    if (isatty(fd))
        return fail(err, ERR_INVALID, "a backup is not read from a terminal");
    spec.fd = fd;
    return backup_restore(&spec, err);
}

static const char *status_of(const struct check_result *result)
{
    if (!result->has_run)
        return "skipped";
    return result->faults.len ? "failed" : "ok";
}

static void print_report(const struct check_report *report)
{
    for (size_t kind = 0; kind < CHECK_KIND_COUNT; kind++) {
        const struct check_result *result = &report->results[kind];
        printf("%-12s %s\n", result->name, status_of(result));
        struct span faults = buf_span(&result->faults);
        for (const char *fault; (fault = strings_next(&faults));)
            print_line(stdout, "  ", fault, false);
    }
}

static void add_result(struct buf *json, const struct check_result *result)
{
    json_add_separator(json);
    buf_add_char(json, '{');
    json_add_text_member(json, "name", result->name);
    json_add_text_member(json, "status", status_of(result));
    json_add_key(json, "faults");
    buf_add_char(json, '[');
    struct span faults = buf_span(&result->faults);
    for (const char *fault; (fault = strings_next(&faults));) {
        json_add_separator(json);
        json_add_string(json, span_of(fault));
    }
    buf_add_str(json, "]}");
}

static int print_report_as_json(const struct check_report *report, bool is_ok, struct error *err)
{
    auto_buf struct buf json = { 0 };
    auto_buf struct buf visible = { 0 };
    buf_printf(&json, "{\"ok\":%s,\"checks\":[", is_ok ? "true" : "false");
    for (size_t kind = 0; kind < CHECK_KIND_COUNT; kind++)
        add_result(&json, &report->results[kind]);
    buf_add_str(&json, "]}");
    json_add_visible(&visible, buf_span(&json));
    if (json.failed || visible.failed)
        return fail_memory(err);
    puts(visible.data);
    return 0;
}

static int run_check(char **words, struct error *err)
{
    struct flag json = { "--json", NULL, "Print one JSON object" };
    bool is_json;
    int rc = parse("check", "[--json]", json, words, &is_json, NULL, err);
    if (rc != 0)
        return MIN(rc, 0);

    auto_check_report struct check_report report = { 0 };
    rc = state_check(&report, err);
    if (rc < 0)
        return rc;

    bool is_ok = true;
    for (size_t kind = 0; kind < CHECK_KIND_COUNT; kind++)
        is_ok &= !report.results[kind].faults.len;
    if (is_json)
        rc = print_report_as_json(&report, is_ok, err);
    else
        print_report(&report);
    if (rc < 0)
        return rc;
    return is_ok ? EXIT_COMPLETED : EXIT_FAILED;
}

static int dispatch(char **words, struct error *err)
{
    struct span command = span_of(words[0]);
    if (span_is(command, "backup"))
        return run_backup(words + 1, err);
    if (span_is(command, "restore"))
        return run_restore(words + 1, err);
    if (span_is(command, "check"))
        return run_check(words + 1, err);
    return fail(err, ERR_INVALID, "use cordon backup, cordon restore or cordon check");
}

int main(int argc, char **argv)
{
    /* Each becomes an error of the write, after which nothing is left half done. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    struct error err;
    int rc = dispatch(argv + (argc > 0), &err);
    if (rc >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        rc = fail_errno(&err, -errno, "cannot write to standard output");
    if (rc >= 0)
        return rc;
    print_line(stderr, "cordon: ", err.message, false);
    return exit_code_of(rc);
}
