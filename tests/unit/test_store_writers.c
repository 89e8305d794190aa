/* Two connections to one store, as two processes have. */
#include "base/time.h"
#include "store/approvals.h"
#include "store/audit.h"
#include "store/commit_group.h"
#include "store/database.h"
#include "store/runs.h"
#include "store/sandboxes.h"
#include "store/sessions.h"
#include "support/check.h"

#include <stdatomic.h>
#include <sys/stat.h>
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

static void only_the_latest_owner_says_whether_a_sandbox_lost_writes(void **state)
{
    struct sandbox_row fresh = { "one", .name = "one", .vcpus = 1 };
    succeed(sandbox_row_add(first, &fresh, &err));

    struct sandbox_row stale = fresh, stored;
    succeed(sandbox_row_update(first, &fresh, "first", &err));
    succeed(session_row_set_stop_reason(first, &fresh, "it crashed", true, &err));
    assert_int_equal(session_row_set_stop_reason(second, &stale, "late", false, &err),
                     ERR_STALE_EPOCH);
    succeed(session_row_note_clean_stop(second, &stale, &err));
    succeed(sandbox_row_find(second, "one", &stored, &err));
    assert_true(stored.has_lost_writes);
    assert_string_equal(stored.stop_reason, "it crashed");

    succeed(session_row_note_clean_stop(first, &fresh, &err));
    succeed(sandbox_row_find(second, "one", &stored, &err));
    assert_false(stored.has_lost_writes);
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

static struct commit_group group;

struct group_writer {
    pthread_t thread;
    struct cordon_store *store, *written_with;
    char tenant[8];
    int outcome, rc;
};

static int add_entry_and_end(struct cordon_store *store, void *data, struct error *why)
{
    struct group_writer *writer = data;
    writer->written_with = store;
    int rc = audit_row_add(store, &(struct audit_entry){ writer->tenant }, why);
    return rc < 0 ? rc : writer->outcome;
}

static void *write_in_group(void *data)
{
    struct group_writer *writer = data;
    struct error why = { "" };
    writer->rc = commit_group_write(&group, writer->store, add_entry_and_end, writer, &why);
    return NULL;
}

static size_t count_waiting(void)
{
    size_t count = 0;
    pthread_mutex_lock(&group.lock);
    /* Each starts with its link. */
    for (void *const *each = (void *)STAILQ_FIRST(&group.waiting); each; each = *each)
        count++;
    pthread_mutex_unlock(&group.lock);
    return count;
}

static void count_entry(const struct audit_entry *entry, void *count)
{
    ++*(int *)count;
}

static void changes_that_wait_together_share_a_commit_and_one_that_fails_spoils_none(void **state)
{
    struct group_writer writers[WRITER_COUNT] = { [1].outcome = ERR_INVALID, [2].outcome = 7 };
    struct transaction in_the_way = { 0 };
    commit_group_init(&group);
    succeed(store_begin(second, &in_the_way, &err));
    for (size_t i = 0; i < WRITER_COUNT; i++) {
        snprintf(writers[i].tenant, sizeof(writers[i].tenant), "t%zu", i);
        succeed(store_open(path, &writers[i].store, &err));
        assert_int_equal(pthread_create(&writers[i].thread, NULL, write_in_group, &writers[i]), 0);
    }
    while (count_waiting() < WRITER_COUNT)
        usleep(1000);
    store_roll_back(&in_the_way);

    for (size_t i = 0; i < WRITER_COUNT; i++)
        pthread_join(writers[i].thread, NULL);
    for (size_t i = 0; i < WRITER_COUNT; i++) {
        int count = 0;
        succeed(audit_rows_list(first, writers[i].tenant, 0, 10, count_entry, &count, &err));
        assert_int_equal(writers[i].rc, writers[i].outcome);
        assert_int_equal(count, writers[i].outcome >= 0);
        assert_ptr_equal(writers[i].written_with, writers[0].written_with);
        store_close(writers[i].store);
    }
}

static off_t write_and_measure_log(int megabytes)
{
    static char detail[1 << 20];
    char log[sizeof(path) + 4];
    struct stat info;
    off_t max_bytes = 0;
    memset(detail, 'x', sizeof(detail) - 1);
    snprintf(log, sizeof(log), "%s-wal", path);
    for (int i = 0; i < megabytes; i++) {
        succeed(audit_row_add(first, &(struct audit_entry){ "acme", .detail = detail }, &err));
        assert_int_equal(stat(log, &info), 0);
        max_bytes = MAX(max_bytes, info.st_size);
    }
    return max_bytes;
}

static struct transaction begin_reading(struct cordon_store *store)
{
    struct transaction moment = store_begin_reading(store);
    struct error why;
    succeed(database_do(store, &why, "SELECT count(*) FROM counters", ""));
    return moment;
}

static void the_log_is_cut_back_after_a_long_reader(void **state)
{
    struct transaction moment = begin_reading(second);
    assert_true(write_and_measure_log(20) > 20 << 20);
    store_roll_back(&moment);
    write_and_measure_log(2);
    assert_true(write_and_measure_log(8) <= 8 << 20);
}

/* One of its two connections is always reading. */
static void *read_in_turns(void *is_over)
{
    struct cordon_store *stores[2] = { second };
    struct error why;
    succeed(store_open(path, &stores[1], &why));
    struct transaction earlier = { 0 };
    for (size_t turn = 0; !*(atomic_bool *)is_over; turn++) {
        struct transaction later = begin_reading(stores[turn % 2]);
        store_roll_back(&earlier);
        earlier = later;
        usleep(2000);
    }
    store_roll_back(&earlier);
    store_close(stores[1]);
    return NULL;
}

static void the_log_stays_short_although_someone_is_always_reading(void **state)
{
    pthread_t reader;
    atomic_bool is_over = false;
    assert_int_equal(pthread_create(&reader, NULL, read_in_turns, &is_over), 0);
    off_t max_bytes = write_and_measure_log(64);
    is_over = true;
    pthread_join(reader, NULL);
    assert_true(max_bytes < 56 << 20);
}

static int count_steps(void)
{
    int count = 0;
    for (sqlite3_stmt *each = NULL; (each = sqlite3_next_stmt(first->db, each));)
        count += sqlite3_stmt_status(each, SQLITE_STMTSTATUS_VM_STEP, true);
    return count;
}

static void a_list_by_state_reads_no_run_in_another_state(void **state)
{
    succeed(database_exec(first,
                          "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT"
                          " 5000) INSERT INTO runs (id, tenant, state, created_ms, updated_ms,"
                          " summary) SELECT i, 'acme', iif(i = 1, 'failed', 'completed'), 1, 1, ''"
                          " FROM n",
                          &err));
    for (enum run_state wanted = 0; wanted <= RUN_STATE_ANY; wanted++) {
        count_steps();
        succeed(
            run_rows_list(first, "acme", wanted, (struct page){ .limit = 5 }, NULL, NULL, &err));
        assert_in_range(count_steps(), 1, 500);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(one_of_two_claims_wins_and_a_replaced_owner_writes_nothing),
        TEST(a_sandbox_is_changed_only_from_its_latest_epoch),
        TEST(only_the_latest_owner_says_whether_a_sandbox_lost_writes),
        TEST(only_a_pending_approval_is_decided),
        TEST(writers_that_race_number_the_audit_log_without_a_gap),
        TEST(changes_that_wait_together_share_a_commit_and_one_that_fails_spoils_none),
        TEST(the_log_is_cut_back_after_a_long_reader),
        TEST(the_log_stays_short_although_someone_is_always_reading),
        TEST(a_list_by_state_reads_no_run_in_another_state),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
