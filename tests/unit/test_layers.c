/* Layers that the host writes and reads. The sandbox tests show that QEMU agrees with both. */
#include "support/check.h"

#include "base/io.h"
#include "base/memory_file.h"
#include "blobs/qcow2.h"
#include "blobs/sparse.h"

#include <endian.h>
#include <errno.h>

/* Enough for several tables. */
#define DISK_BYTES (UINT64_C(2) << 30)

enum {
    ROUNDS = 20,
    WRITES = 40
};

static struct error error;

static int new_file(uint64_t size)
{
    int fd = memory_file_of("disk", span_of(""));
    assert_int_equal(ftruncate(fd, (off_t)size), 0);
    return fd;
}

/* Near the edges of tables, so that writes meet each other and cross those. Some are zeros. */
static void scribble(int fd, unsigned *seed)
{
    static char bytes[3 * CLUSTER_BYTES];
    for (int i = 0; i < WRITES; i++) {
        uint64_t edge = (uint64_t)(rand_r(seed) % 5) * ENTRIES_PER_TABLE * CLUSTER_BYTES;
        uint64_t offset = edge + (uint64_t)(rand_r(seed) % (16 * CLUSTER_BYTES));
        offset = MIN(offset - MIN(offset, UINT64_C(8) * CLUSTER_BYTES), DISK_BYTES - sizeof(bytes));
        memset(bytes, rand_r(seed) % 3, sizeof(bytes));
        struct span piece = { bytes, (size_t)rand_r(seed) % sizeof(bytes) + 1 };
        assert_int_equal(io_write_at(fd, piece, offset), 0);
    }
}

static void assert_same_contents(struct disk_files disk, int expected_fd)
{
    char found[DIGEST_SIZE], expected[DIGEST_SIZE];
    auto_close int whole_fd = new_file(0);
    assert_int_equal(disk_flatten(disk, whole_fd, &error), 0);
    assert_int_equal(sparse_digest(whole_fd, found), 0);
    assert_int_equal(sparse_digest(expected_fd, expected), 0);
    assert_string_equal(found, expected);
}

static void a_layer_has_the_contents_of_its_source_over_any_base(void **state)
{
    for (unsigned round = 0; round < ROUNDS; round++) {
        unsigned seed = round;
        auto_close int base_fd = new_file(DISK_BYTES);
        auto_close int source_fd = new_file(0);
        scribble(base_fd, &seed);
        assert_int_equal(sparse_copy(base_fd, source_fd), 0);
        scribble(source_fd, &seed);

        auto_close int layer_fd = new_file(0);
        struct disk_files layer = { layer_fd, base_fd };
        assert_int_equal(
            layer_write(layer, (struct disk_files){ source_fd, -1 }, UINT64_MAX, &error), 0);
        assert_same_contents(layer, source_fd);

        auto_close int other_base_fd = new_file(DISK_BYTES);
        auto_close int other_fd = new_file(0);
        scribble(other_base_fd, &seed);
        struct disk_files other = { other_fd, other_base_fd };
        assert_int_equal(layer_write(other, layer, UINT64_MAX, &error), 0);
        assert_same_contents(other, source_fd);
    }
}

static void only_the_difference_is_stored_and_it_has_a_limit(void **state)
{
    unsigned seed = 1;
    auto_close int base_fd = new_file(DISK_BYTES);
    auto_close int source_fd = new_file(0);
    auto_close int layer_fd = new_file(0);
    struct disk_files layer = { layer_fd, base_fd }, source = { source_fd, -1 };
    scribble(base_fd, &seed);
    assert_int_equal(sparse_copy(base_fd, source_fd), 0);
    assert_int_equal(io_write_at(source_fd, span_of("new"), DISK_BYTES / 3), 0);
    assert_int_equal(layer_write(layer, source, 4 * CLUSTER_BYTES, &error), 0);
    assert_true(sparse_stored_bytes(layer_fd) < CLUSTER_BYTES);

    scribble(source_fd, &seed);
    assert_int_equal(ftruncate(layer_fd, 0), 0);
    assert_int_equal(layer_write(layer, source, 4 * CLUSTER_BYTES, &error), -EFBIG);
}

static int flatten_with(size_t offset, uint64_t value)
{
    auto_close int base_fd = new_file(DISK_BYTES);
    auto_close int source_fd = new_file(DISK_BYTES);
    auto_close int layer_fd = new_file(0);
    auto_close int whole_fd = new_file(0);
    struct disk_files layer = { layer_fd, base_fd };
    assert_int_equal(io_write_at(source_fd, span_of("data"), 0), 0);
    assert_int_equal(layer_write(layer, (struct disk_files){ source_fd, -1 }, UINT64_MAX, &error),
                     0);

    uint64_t bytes = htobe64(value);
    assert_int_equal(io_write_at(layer_fd, (struct span){ (char *)&bytes, 8 }, offset), 0);
    int rc = disk_flatten(layer, whole_fd, &error);
    assert_true(rc < 0 || sparse_size(whole_fd) == DISK_BYTES);
    return rc;
}

static void tables_that_a_vmm_has_spoilt_are_refused(void **state)
{
    const size_t directory = CLUSTER_BYTES, table = 4 * CLUSTER_BYTES;
    /* Neither is taken from the file. */
    assert_int_equal(flatten_with(offsetof(struct qcow2_header, size), UINT64_MAX), 0);
    assert_int_equal(flatten_with(offsetof(struct qcow2_header, backing_file_offset), 200), 0);

    assert_int_equal(flatten_with(0, 0), ERR_DAMAGED);
    assert_int_equal(flatten_with(offsetof(struct qcow2_header, crypt_method), 1), ERR_DAMAGED);
    assert_int_equal(flatten_with(offsetof(struct qcow2_header, incompatible_features), 4),
                     ERR_DAMAGED);
    assert_int_equal(
        flatten_with(offsetof(struct qcow2_header, l1_table_offset), UINT64_C(1) << 63),
        ERR_DAMAGED);
    assert_int_equal(flatten_with(directory, UINT64_C(1) << 50), ERR_DAMAGED);
    assert_int_equal(flatten_with(table, QCOW2_IS_COMPRESSED), ERR_DAMAGED);
    assert_int_equal(flatten_with(table, 512), ERR_DAMAGED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_layer_has_the_contents_of_its_source_over_any_base),
        cmocka_unit_test(only_the_difference_is_stored_and_it_has_a_limit),
        cmocka_unit_test(tables_that_a_vmm_has_spoilt_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
