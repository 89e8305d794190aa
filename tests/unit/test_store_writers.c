/* Two connections to one store, as two processes have. */
#include "base/time.h"
#include "store/approvals.h"
#include "store/audit.h"
#include "store/runs.h"
#include "store/sandboxes.h"
#include "support/check.h"

#include <sys/wait.h>

enum {
    WRITER_COUNT = 4,
    ENTRIES_EACH = 25
};

static char folder[64], path[80];
static struct cordon_store *first, *second;
static struct error err;

static int succeed(int rc)
{
    if (rc < 0)
        fail_msg("%s", err.message);
    return rc;
}

static int set_up(void **state)
{
    COPY_TEXT(folder, "/tmp/cordon-writers-XXXXXX");
    assert_non_null(mkdtemp(folder));
    snprintf(path, sizeof(path), "%s/db", folder);
    succeed(store_open(path, &first, &err));
    return succeed(store_open(path, &second, &err));
}

static int tear_down(void **state)
{
    store_close(first);
    store_close(second);
    static const char *const endings[] = { "", "-lock", "-wal", "-shm" };
    for (size_t i = 0; i < ARRAY_LEN(endings); i++) {
        snprintf(path, sizeof(path), "%s/db%s", folder, endings[i]);
        unlink(path);
    }
    return rmdir(folder);
}

static bool read_state(const struct run_row *row, void *state)
{
    *(enum run_state *)state = row->state;
    return false;
}

static enum run_state state_of(const char *id)
{
    enum run_state state = RUN_STATE_ANY;
    succeed(run_row_find(first, "acme", id, false, read_state, &state, &err));
    return state;
}

static void one_of_two_claims_wins_and_a_replaced_owner_writes_nothing(void **state)
{
    struct run_row run = { span_of("run_1"), span_of("acme"), .summary = span_of("s"),
                           .state = RUN_STATE_QUEUED };
    run.outcome = run.calls = run.request = span_of("{}");
    succeed(run_row_add(first, &run, &err));
    succeed(run_row_claim(first, &run, "first", &err));
    assert_int_equal(run_row_claim(second, &run, "second", &err), ERR_STALE_EPOCH);

    run.epoch++;
    run.state = RUN_STATE_RUNNING;
    succeed(run_row_update(first, &run, &err));
    succeed(run_row_claim(second, &run, "second", &err));

    run.state = RUN_STATE_FAILED;
    assert_int_equal(run_row_update(first, &run, &err), ERR_STALE_EPOCH);
    assert_int_equal(state_of("run_1"), RUN_STATE_RUNNING);

    run.epoch++;
    run.state = RUN_STATE_COMPLETED;
    succeed(run_row_update(second, &run, &err));
    assert_int_equal(state_of("run_1"), RUN_STATE_COMPLETED);
}

static void a_sandbox_is_changed_only_from_its_latest_epoch(void **state)
{
    struct sandbox_row fresh = { "one", .name = "one", .vcpus = 1 };
    succeed(sandbox_row_add(first, &fresh, &err));

    struct sandbox_row stale = fresh, stored;
    fresh.vcpus = 2;
    succeed(sandbox_row_update(first, &fresh, "first", &err));
    stale.vcpus = 3;
    assert_int_equal(sandbox_row_update(second, &stale, "second", &err), ERR_STALE_EPOCH);
    assert_int_equal(sandbox_row_remove(second, &stale, true, &err), ERR_STALE_EPOCH);

    succeed(sandbox_row_find(second, "one", &stored, &err));
    assert_int_equal(stored.vcpus, 2);
    assert_string_equal(stored.owner, "first");
    succeed(sandbox_row_remove(second, &stored, true, &err));
    assert_int_equal(sandbox_row_find(first, "one", &stored, &err), ERR_NOT_FOUND);
}

static bool check_is_denied(const struct approval *approval, void *data)
{
    assert_true(span_is(approval->state, "denied"));
    assert_true(span_is(approval->decided_by, "first"));
    return false;
}

static void only_a_pending_approval_is_decided(void **state)
{
    char id[ID_SIZE];
    struct approval approval = { .action = span_of("POST"),
                                 .machine = span_of("machine"),
                                 .created_ms = wall_ms(),
                                 .expires_ms = wall_ms() + 600000 };
    succeed(approval_row_add(first, &approval, id, &err));
    assert_int_equal(approval_row_decide(first, &(struct decision){ id, false }, "first", &err), 1);
    assert_int_equal(approval_row_decide(second, &(struct decision){ id, true }, "second", &err),
                     0);
    assert_int_equal(approval_row_expire(second, id, &err), 0);
    succeed(approval_rows_withdraw(second, "machine", id, &err));
    succeed(approval_row_find(first, &(struct approval_query){ .id = id }, check_is_denied, NULL,
                              &err));
}

static int write_audit_entries(void)
{
    struct cordon_store *own;
    int rc = store_open(path, &own, &err);
    for (int i = 0; rc == 0 && i < ENTRIES_EACH; i++)
        rc = audit_row_add(own, &(struct audit_entry){ "acme", "actor", "action" }, &err);
    return rc;
}

static void check_is_next(const struct audit_entry *entry, void *last)
{
    assert_int_equal(entry->number, ++*(uint64_t *)last);
}

static void writers_that_race_number_the_audit_log_without_a_gap(void **state)
{
    /* A connection must not cross a fork. */
    store_close(take_pointer(&first));
    store_close(take_pointer(&second));
    for (int i = 0; i < WRITER_COUNT; i++)
        if (fork() == 0)
            _exit(write_audit_entries() < 0);
    for (int i = 0, status; i < WRITER_COUNT; i++)
        assert_true(wait(&status) > 0 && status == 0);

    uint64_t last = 0;
    succeed(store_open(path, &first, &err));
    succeed(audit_rows_list(first, "acme", 0, 1000, check_is_next, &last, &err));
    assert_int_equal(last, WRITER_COUNT * ENTRIES_EACH);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(one_of_two_claims_wins_and_a_replaced_owner_writes_nothing),
        TEST(a_sandbox_is_changed_only_from_its_latest_epoch),
        TEST(only_a_pending_approval_is_decided),
        TEST(writers_that_race_number_the_audit_log_without_a_gap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
