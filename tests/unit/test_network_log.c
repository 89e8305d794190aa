/* A network log under floods, and beside a prune. */
#include "base/folder.h"
#include "base/io.h"
#include "base/time.h"
#include "sandbox/network_log.h"
#include "support/check.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum {
    MIB = 1024 * 1024,
    /* Of lines with five long fields: more than the two main files hold. */
    FLOOD_COUNT = 14000
};

static char folder[64], padding[MAX_LOG_FIELD_BYTES + 1];
static int logs_fd;
static struct log_name name;
static struct error err;

static int set_up(void **state)
{
    snprintf(folder, sizeof(folder), "/tmp/cordon-log-XXXXXX");
    logs_fd = open(mkdtemp(folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    name = network_log_name("box", "");
    memset(padding, 'x', MAX_LOG_FIELD_BYTES);
    return logs_fd < 0;
}

/* It fails unless the log's removal leaves no file. */
static int tear_down(void **state)
{
    network_log_remove(logs_fd, &name);
    close(logs_fd);
    return rmdir(folder);
}

static int try_add(const char *verdict, const char *reason, const char *path, const char *filler)
{
    const struct span fields[LOG_FIELD_COUNT] = {
        [LOG_KIND] = span_of("request"), [LOG_VERDICT] = span_of(verdict),
        [LOG_REASON] = span_of(reason),  [LOG_PATH] = span_of(path),
        [LOG_HOST] = span_of(filler),    [LOG_ADDRESS] = span_of(filler),
        [LOG_METHOD] = span_of(filler),  [LOG_RULE] = span_of(filler),
        [LOG_HINT] = span_of(filler),
    };
    return network_log_add(logs_fd, &name, 443, fields);
}

static void add(const char *verdict, const char *reason, const char *path)
{
    assert_int_equal(try_add(verdict, reason, path, ""), 0);
}

static void add_one_of_each(void)
{
    add("allow", "", "/plain");
    add("deny", "", "/denied");
    add("allow", LOG_REASON_APPROVED " it (1)", "/approved");
    add("allow", LOG_REASON_INJECTED, "/injected");
}

static void flood(const char *verdict, const char *reason)
{
    for (int i = 0; i < FLOOD_COUNT; i++)
        assert_int_equal(try_add(verdict, reason, "/flood", padding), 0);
}

static void write_file(const char *file, const char *text)
{
    auto_close int fd = openat(logs_fd, file, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    assert_int_equal(io_write(fd, span_of(text)), 0);
}

static void keep(const json_t *entry, void *entries)
{
    json_array_append(entries, (json_t *)entry);
}

static json_t *read_log(uint64_t limit, uint64_t from)
{
    json_t *entries = json_array();
    struct log_query query = { limit, from };
    assert_int_equal(network_log_read(logs_fd, &name, query, keep, entries, &err), 0);
    return entries;
}

static size_t count_with(const json_t *entries, const char *key, const char *text)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *value = json_object_get(json_array_get(entries, i), key);
        count += span_is(span_of(json_string_value(value)), text);
    }
    return count;
}

static size_t number_at(const json_t *entries, size_t index, const char *key)
{
    return (size_t)json_integer_value(json_object_get(json_array_get(entries, index), key));
}

static size_t sum_of(const json_t *entries, const char *key)
{
    size_t sum = 0;
    for (size_t i = 0; i < json_array_size(entries); i++)
        sum += number_at(entries, i, key);
    return sum;
}

static void assert_paths(const json_t *entries, const char *expected)
{
    auto_buf struct buf paths = { 0 };
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *path = json_object_get(json_array_get(entries, i), "path");
        buf_printf(&paths, "%s%s", i ? " " : "", json_string_value(path) ?: "-");
    }
    assert_string_equal(buf_span(&paths).data, expected);
}

static off_t stored_bytes(void)
{
    auto_listing DIR *listing = folder_list(logs_fd, ".");
    struct stat info;
    off_t bytes = 0;
    for (const char *file; (file = folder_next(listing));)
        bytes += fstatat(logs_fd, file, &info, 0) == 0 ? info.st_size : 0;
    return bytes;
}

/* After add_one_of_each() and three floods, of which one was denied and one injected. */
static void assert_all_is_shown_or_counted(const json_t *entries)
{
    assert_int_equal(count_with(entries, "path", "/denied"), 1);
    assert_int_equal(count_with(entries, "path", "/approved"), 1);
    assert_int_equal(count_with(entries, "path", "/injected"), 1);
    assert_int_equal(count_with(entries, "path", "/plain"), 0);
    assert_int_equal(count_with(entries, "path", "/late"), 1);

    size_t shown = json_array_size(entries) - count_with(entries, "kind", "log");
    assert_int_equal(shown + sum_of(entries, "omitted"), 5 + 3 * FLOOD_COUNT);
    assert_int_equal(count_with(entries, "verdict", "deny") + sum_of(entries, "omittedDenied"),
                     2 + FLOOD_COUNT);
    assert_int_equal(count_with(entries, "reason", LOG_REASON_INJECTED) +
                         sum_of(entries, "omittedInjected"),
                     1 + FLOOD_COUNT);
    assert_int_equal(sum_of(entries, "omittedApproved"), 0);
}

static void protected_entries_outlive_floods_of_every_category(void **state)
{
    add_one_of_each();
    flood("deny", "");
    add("deny", "", "/late");
    flood("allow", LOG_REASON_INJECTED);
    flood("allow", "");
    assert_in_range(stored_bytes(), 16 * MIB, 51 * MIB);

    json_auto_t *whole = read_log(0, 0);
    assert_all_is_shown_or_counted(whole);
    json_auto_t *tail = read_log(10, 0);
    assert_all_is_shown_or_counted(tail);
    assert_int_equal(json_array_size(tail), 10);
    assert_int_equal(number_at(tail, 9, "number"), 5 + 3 * FLOOD_COUNT);

    json_auto_t *pages = json_array();
    for (uint64_t from = 1; from <= 5 + 3 * FLOOD_COUNT;) {
        json_auto_t *page = read_log(3000, from);
        json_array_extend(pages, page);
        from = number_at(page, json_array_size(page) - 1, "number") + 1;
    }
    assert_true(json_equal(pages, whole));
}

static void an_entry_between_two_floods_of_its_own_category_is_kept(void **state)
{
    flood("allow", LOG_REASON_INJECTED);
    add("allow", LOG_REASON_INJECTED, "/evidence");
    flood("allow", LOG_REASON_INJECTED);
    json_auto_t *whole = read_log(0, 0);
    assert_int_equal(count_with(whole, "path", "/evidence"), 1);
}

/* Returns how many the log has taken before it asks for an end. */
static int flood_with_no_repeat(int most)
{
    for (int count = 0; count < most; count++) {
        char path[32];
        snprintf(path, sizeof(path), "/%d", count);
        int rc = try_add("deny", "", path, padding);
        if (rc == ERR_OVER_QUOTA)
            return count + 1;
        assert_int_equal(rc, 0);
    }
    return most;
}

static void a_log_that_is_full_loses_nothing_and_has_room_after_a_day(void **state)
{
    int count = flood_with_no_repeat(3 * FLOOD_COUNT);
    assert_in_range(count, FLOOD_COUNT, 3 * FLOOD_COUNT - 1);
    assert_in_range(stored_bytes(), 64 * MIB, 101 * MIB);
    json_auto_t *whole = read_log(0, 0);
    assert_int_equal(count_with(whole, "verdict", "deny"), count);

    const struct timespec yesterday = { time(NULL) - 86401 };
    const struct timespec times[] = { yesterday, yesterday };
    assert_int_equal(utimensat(logs_fd, "box.jsonl.denied.1", times, 0), 0);
    assert_int_equal(flood_with_no_repeat(100), 100);
}

static void a_log_that_lacks_nothing_has_each_entry_once_and_no_count(void **state)
{
    json_auto_t *none = read_log(100, 0);
    assert_paths(none, "");
    add_one_of_each();
    json_auto_t *whole = read_log(0, 0);
    assert_paths(whole, "/plain /denied /approved /injected");
    json_auto_t *tail = read_log(100, 0);
    assert_true(json_equal(tail, whole));
    json_auto_t *latest = read_log(2, 0);
    assert_paths(latest, "/approved /injected");
}

static void released_lines_and_cut_lines_are_read_past(void **state)
{
    write_file("box.jsonl.1", "{\"v\":1,\"timeMs\":1,\"verdict\":\"deny\",\"path\":\"/a\"}\n");
    write_file("box.jsonl", "{\"v\":1,\"timeMs\":2,\"verdict\":\"allow\",\"path\":\"/b\"}\n");
    add("deny", "", "/c");
    write_file("box.jsonl", "{\"v\":1,\"timeMs\":3,\"pa");
    add("allow", "", ",\"totals\":[9,9,9,9]}\n");
    add("allow", "", "/d");

    json_auto_t *whole = read_log(0, 0);
    assert_int_equal(json_array_size(whole), 5);
    assert_int_equal(number_at(whole, 4, "number"), 3);
    json_auto_t *tail = read_log(5, 0);
    assert_true(json_equal(tail, whole));
    json_array_remove(whole, 3);
    assert_paths(whole, "/a /b /c /d");
}

static void a_renamed_log_has_its_protected_entries(void **state)
{
    add_one_of_each();
    unlinkat(logs_fd, name.text, 0);
    network_log_rename(logs_fd, "box", "other");
    name = network_log_name("other", "");
    json_auto_t *whole = read_log(0, 0);
    assert_paths(whole, "- /denied /approved /injected");
}

/* A time after that of every entry so far, and no later than that of the next. */
static uint64_t next_ms(void)
{
    uint64_t next = wall_ms() + 1;
    while (wall_ms() < next)
        usleep(100);
    return next;
}

static void a_prune_drops_the_old_and_only_those(void **state)
{
    assert_int_equal(network_log_prune(logs_fd, &name, NEVER, &err), 0);
    write_file("box.jsonl.1", "{\"v\":1,\"timeMs\":5,\"verdict\":\"deny\",\"path\":\"/a\"}\n");
    add_one_of_each();
    uint64_t between_ms = next_ms();
    add("deny", "", "/new");

    /* With nothing to drop, it neither copies a file nor waits for the writer's lock. */
    auto_close int fd = openat(logs_fd, name.text, O_RDONLY | O_CLOEXEC);
    assert_int_equal(flock(fd, LOCK_EX), 0);
    assert_int_equal(network_log_prune(logs_fd, &name, 5, &err), 0);
    close_fd(&fd);
    json_auto_t *all = read_log(0, 0);
    assert_int_equal(json_array_size(all), 6);

    assert_int_equal(network_log_prune(logs_fd, &name, between_ms, &err), 0);
    add("allow", "", "/newer");
    json_auto_t *rest = read_log(0, 0);
    assert_paths(rest, "- /new /newer");
    assert_int_equal(sum_of(rest, "omitted"), 4);

    assert_int_equal(network_log_prune(logs_fd, &name, NEVER, &err), 0);
    assert_int_equal(stored_bytes(), 0);
}

static void a_prune_beside_a_writer_loses_no_new_entry(void **state)
{
    enum {
        ROUND_COUNT = 20,
        ENTRY_COUNT = 200
    };
    for (int round = 0; round < ROUND_COUNT; round++) {
        for (int i = 0; i < ENTRY_COUNT; i++)
            add("deny", "", "/old");
        uint64_t before_ms = next_ms();
        add("deny", "", "/new");

        pid_t writer = fork();
        if (writer == 0) {
            int rc = 0;
            for (int i = 1; rc == 0 && i < ENTRY_COUNT; i++)
                rc = try_add(i % 2 ? "allow" : "deny", "", "/new", "");
            _exit(rc < 0);
        }
        assert_int_equal(network_log_prune(logs_fd, &name, before_ms, &err), 0);
        int status;
        assert_int_equal(waitpid(writer, &status, 0), writer);
        assert_int_equal(status, 0);

        json_auto_t *rest = read_log(0, 0);
        assert_int_equal(count_with(rest, "path", "/new"), ENTRY_COUNT);
        assert_int_equal(json_array_size(rest), 1 + ENTRY_COUNT);
    }
}

int main(void)
{
#define IN_A_FOLDER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        IN_A_FOLDER(protected_entries_outlive_floods_of_every_category),
        IN_A_FOLDER(an_entry_between_two_floods_of_its_own_category_is_kept),
        IN_A_FOLDER(a_log_that_is_full_loses_nothing_and_has_room_after_a_day),
        IN_A_FOLDER(a_log_that_lacks_nothing_has_each_entry_once_and_no_count),
        IN_A_FOLDER(released_lines_and_cut_lines_are_read_past),
        IN_A_FOLDER(a_renamed_log_has_its_protected_entries),
        IN_A_FOLDER(a_prune_drops_the_old_and_only_those),
        IN_A_FOLDER(a_prune_beside_a_writer_loses_no_new_entry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
