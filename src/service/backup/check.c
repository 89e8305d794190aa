/* Verifying a state folder: which checks there are, and in what order they run. */
#include "service/backup/check.h"

#include "base/home.h"
#include "blobs/paths.h"
#include "service/backup/destination.h"
#include "service/backup/format.h"
#include "store/inspection.h"

#include <fcntl.h>
#include <stdarg.h>

void fault_add(struct buf *faults, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    strings_add(faults, text);
}

static int check_database(const struct checker *checker, struct buf *faults, struct error *err)
{
    return store_find_damage(checker->store, faults, err);
}

static int check_references(const struct checker *checker, struct buf *faults, struct error *err)
{
    return store_find_broken_references(checker->store, faults, err);
}

static const struct {
    const char *name;
    int (*run)(const struct checker *checker, struct buf *faults, struct error *err);
} checks[CHECK_KIND_COUNT] = {
    [CHECK_DATABASE] = { "database", check_database },
    [CHECK_REFERENCES] = { "references", check_references },
    [CHECK_FILES] = { "files", check_files },
    [CHECK_SEALED] = { "sealed", check_sealed },
    [CHECK_LEDGERS] = { "ledgers", check_ledgers },
    [CHECK_ORPHANS] = { "orphans", check_orphans },
    [CHECK_PERMISSIONS] = { "permissions", check_permissions },
};

static void run_check(const struct checker *checker, enum check_kind kind)
{
    struct check_result *result = &checker->report->results[kind];
    struct error err;
    result->has_run = true;
    if (checks[kind].run(checker, &result->faults, &err) < 0)
        strings_add(&result->faults, err.message);
}

void check_contents(const struct checker *checker)
{
    for (enum check_kind kind = CHECK_REFERENCES; kind <= CHECK_ORPHANS; kind++)
        run_check(checker, kind);
}

static int open_store(const struct paths *paths, struct cordon_store **out, struct error *err)
{
    if (home_has_restore_marker(paths->home_fd))
        return fail(err, ERR_BUSY, "a restore is under way, or was cut off and must be run again");

    auto_buf struct buf path = { 0 };
    buf_printf(&path, "%s/" HOME_STORE_FILE, paths->home);
    return path.failed ? fail_memory(err) : store_open_to_inspect(path.data, out, err);
}

static int check_store(const struct paths *paths, struct checker checker, struct error *err)
{
    auto_store struct cordon_store *store = NULL;
    int rc = open_store(paths, &store, err);
    if (rc < 0)
        return rc;

    checker.store = store;
    run_check(&checker, CHECK_DATABASE);
    if (checker.report->results[CHECK_DATABASE].faults.len)
        return 0;

    rc = store_migrate_copy(&store, err);
    if (rc < 0)
        return rc;
    checker.store = store;
    check_contents(&checker);
    return 0;
}

int state_check(struct check_report *report, struct error *err)
{
    auto_paths struct paths paths;
    int rc = paths_open_home(&paths, err);
    if (rc < 0)
        return rc;
    if (faccessat(paths.home_fd, HOME_STORE_FILE, F_OK, 0) < 0)
        return fail_errno(err, -errno, "cannot check %s/" HOME_STORE_FILE, paths.home);

    struct checker checker = { paths.home_fd, .report = report };
    struct check_result *database = &report->results[CHECK_DATABASE];
    struct error why;
    database->has_run = true;
    if (check_store(&paths, checker, &why) < 0)
        strings_add(&database->faults, why.message);
    run_check(&checker, CHECK_PERMISSIONS);

    for (size_t kind = 0; kind < CHECK_KIND_COUNT; kind++) {
        report->results[kind].name = checks[kind].name;
        if (report->results[kind].faults.failed)
            return fail_memory(err);
    }
    return 0;
}

void check_report_free(struct check_report *report)
{
    for (size_t kind = 0; kind < CHECK_KIND_COUNT; kind++)
        buf_free(&report->results[kind].faults);
}
