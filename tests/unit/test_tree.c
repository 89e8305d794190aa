/* The streams that a hostile guest could send in a copy out. */
#include "channel/message.h"
#include "support/check.h"
#include "support/tree_yard.h"
#include "tree/tree.h"

#include <errno.h>
#include <sys/stat.h>

struct step {
    enum tree_entry type;
    const char *name, *target;
};

static void add_step(struct buf *stream, const struct step *step)
{
    auto_buf struct buf body = { 0 };
    if (step->type != TREE_LEAVE) {
        buf_add_u32(&body, 07777);
        buf_add_u64(&body, 0);
        buf_add_u64(&body, step->type == TREE_FILE ? 4 : 0);
        buf_add_field(&body, span_of(step->name));
        buf_add_field(&body, span_of(step->target));
    }
    buf_add_u8(stream, (uint8_t)step->type);
    buf_add_field(stream, buf_span(&body));
    if (step->type == TREE_FILE)
        buf_add_str(stream, "data");
}

/* The steps go inside the top folder. */
static int receive(const struct step *steps, uint64_t max_bytes)
{
    auto_buf struct buf stream = { 0 };
    add_step(&stream, &(struct step){ TREE_FOLDER });
    for (; steps->type; steps++)
        add_step(&stream, steps);
    add_step(&stream, &(struct step){ TREE_LEAVE });
    return yard_receive(buf_span(&stream), max_bytes);
}

static mode_t mode_of(const char *path)
{
    struct stat info;
    return lstat(path, &info) < 0 ? 0 : info.st_mode;
}

static void an_honest_tree_arrives_without_set_id_bits(void **state)
{
    const struct step steps[] = { { TREE_FOLDER, "a" },
                                  { TREE_FILE, "b" },
                                  { TREE_LEAVE },
                                  { TREE_HARD_LINK, "c", "a/b" },
                                  { TREE_SYMLINK, "d", "/etc" },
                                  { TREE_FILE, "file" },
                                  { TREE_FILE, "twin" },
                                  { 0 } };
    assert_int_equal(receive(steps, UINT64_MAX), 0);
    assert_int_equal(mode_of("inside"), S_IFDIR | 0700);
    assert_int_equal(mode_of("inside/a"), S_IFDIR | 0777);
    assert_int_equal(mode_of("inside/c"), S_IFREG | 0777);
    assert_int_equal(mode_of("inside/file"), S_IFREG | 0777);
    assert_true(S_ISLNK(mode_of("inside/d")));
}

static void no_stream_leads_outside(void **state)
{
    const struct {
        struct step steps[4];
        int rc;
    } cases[] = {
        { { { TREE_FILE, "../outside/new" } }, -EBADMSG },
        { { { TREE_FILE, "folder/new" } }, -EBADMSG },
        { { { TREE_FILE, "" } }, -EBADMSG },
        { { { TREE_FOLDER, ".." }, { TREE_FILE, "new" }, { TREE_LEAVE } }, -EBADMSG },
        { { { TREE_FOLDER, "folder" }, { TREE_FILE, "new" }, { TREE_LEAVE } }, -ENOTDIR },
        { { { TREE_SYMLINK, "up", ".." }, { TREE_FOLDER, "up" }, { TREE_FILE, "new" } }, -ENOTDIR },
        { { { TREE_HARD_LINK, "new", "../outside/precious" } }, -EBADMSG },
        { { { TREE_HARD_LINK, "new", "folder/precious" } }, -EBADMSG },
        { { { TREE_HARD_LINK, "new", "/etc/passwd" } }, -EBADMSG },
        { { { TREE_HARD_LINK, "new", ".." } }, -EBADMSG },
        { { { TREE_HARD_LINK, "new", "file" } }, -EBADMSG },
        { { { TREE_HARD_LINK, "new", "twin" } }, -EBADMSG }, /* It was there before. */
        { { { TREE_LEAVE }, { TREE_FILE, "new" } }, 0 },
        { { { TREE_LEAVE + 1, "new" } }, -EBADMSG },
        { { { TREE_FOLDER, "unfinished" } }, -ENODATA },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_int_equal(receive(cases[i].steps, UINT64_MAX), cases[i].rc);
}

static void a_file_stays_until_its_successor_is_whole(void **state)
{
    auto_buf struct buf stream = { 0 };
    add_step(&stream, &(struct step){ TREE_FOLDER });
    add_step(&stream, &(struct step){ TREE_FILE, "twin" });
    buf_truncate(&stream, stream.len - 1);
    assert_int_equal(yard_receive(buf_span(&stream), UINT64_MAX), -ENODATA);
    assert_int_equal(mode_of("inside/twin"), S_IFREG | 0600);
}

static void the_top_is_never_a_link(void **state)
{
    auto_buf struct buf stream = { 0 };
    add_step(&stream, &(struct step){ TREE_SYMLINK, "", "/" });
    assert_int_equal(yard_receive(buf_span(&stream), UINT64_MAX), -EBADMSG);
}

static void size_and_depth_are_limited(void **state)
{
    const struct step two[] = { { TREE_FILE, "a" }, { TREE_FILE, "b" }, { 0 } };
    assert_int_equal(receive(two, 3 * TREE_ENTRY_BYTES + 8), 0);
    assert_int_equal(receive(two, 3 * TREE_ENTRY_BYTES + 7), -EFBIG);

    for (size_t depth = TREE_MAX_DEPTH - 1; depth <= TREE_MAX_DEPTH; depth++) {
        struct step steps[2 * TREE_MAX_DEPTH + 1] = { 0 };
        for (size_t i = 0; i < 2 * depth; i++)
            steps[i] = (struct step){ i < depth ? TREE_FOLDER : TREE_LEAVE, "d" };
        assert_int_equal(receive(steps, UINT64_MAX), depth < TREE_MAX_DEPTH ? 0 : -EBADMSG);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_honest_tree_arrives_without_set_id_bits),
        cmocka_unit_test(no_stream_leads_outside),
        cmocka_unit_test(a_file_stays_until_its_successor_is_whole),
        cmocka_unit_test(the_top_is_never_a_link),
        cmocka_unit_test(size_and_depth_are_limited),
    };
    int failed_count = cmocka_run_group_tests(tests, NULL, NULL);
    yard_clear();
    return failed_count;
}
