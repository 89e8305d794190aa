/* What a VMM is told of KVM. The device is a plain file here, and never the real one. */
#include "support/check.h"

#include "sandbox/vmm/firecracker_cpu.h"
#include "sandbox/vmm/kvm.h"
#include "sandbox/vmm/qemu_machine.h"

#include <fcntl.h>
#include <jansson.h>
#include <linux/kvm.h>
#include <sys/stat.h>

static char device[] = "/tmp/cordon-kvm-XXXXXX";

/* What the stand-in offers, up to a zero. With NULL it is no KVM. */
static const uint32_t *offered_leaves;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name.
int __wrap_ioctl(int fd, unsigned long request, struct kvm_cpuid2 *answer);
int __wrap_ioctl(int fd, unsigned long request, struct kvm_cpuid2 *answer)
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
{
    errno = ENOTTY;
    if (request != KVM_GET_SUPPORTED_CPUID || !offered_leaves)
        return -1;
    uint32_t count = 0;
    for (; offered_leaves[count] && count < answer->nent; count++)
        answer->entries[count].function = offered_leaves[count];
    answer->nent = count;
    return 0;
}

static int create_device(void **state)
{
    auto_close int fd = mkstemp(device);
    return fd < 0;
}

static int remove_device(void **state)
{
    return unlink(device);
}

static int access_with(mode_t mode, struct error *err)
{
    assert_int_equal(chmod(device, mode), 0);
    return kvm_check_access(device, err);
}

static void the_device_must_open_for_reading_and_writing(void **state)
{
    struct error err;
    assert_int_equal(access_with(0444, &err), -EACCES);
    assert_int_equal(access_with(0666, &err), 0);
    assert_int_equal(kvm_check_access("/tmp/cordon-kvm-missing", &err), -ENOENT);
}

static void root_asks_as_nobody_with_the_devices_group(void **state)
{
    struct error err;
    if (geteuid() != 0)
        skip();
    assert_int_equal(access_with(0660, &err), -EACCES);
    assert_non_null(strstr(err.message, "the user nobody cannot open"));
    assert_int_equal(chown(device, 0, 4242), 0);
    assert_int_equal(access_with(0660, &err), 0);
    assert_int_equal(access_with(0600, &err), -EACCES);
    assert_int_equal(geteuid(), 0);
}

static void kvm_says_which_leaves_it_has(void **state)
{
    static const uint32_t leaves[] = { 1, 0x80000001, LEAF_AMD_PERFMON, 0 };
    struct error err;
    assert_int_equal(chmod(device, 0600), 0);
    assert_int_equal(kvm_offers_leaf(device, LEAF_AMD_PERFMON, &err), -ENOTTY);
    offered_leaves = leaves;
    assert_int_equal(kvm_offers_leaf(device, LEAF_AMD_PERFMON, &err), 1);
    assert_int_equal(kvm_offers_leaf(device, LEAF_AMD_PERFMON + 1, &err), 0);
}

/* What is left of a register that had every bit, as Firecracker applies a template. */
static uint32_t left_of(bool has_amd_perfmon, const char *wanted_leaf, const char *wanted_name)
{
    auto_buf struct buf text = { 0 };
    firecracker_add_cpu_config(&text, has_amd_perfmon);
    json_auto_t *body = json_loads(text.data, JSON_REJECT_DUPLICATES, NULL);
    const json_t *modifiers = json_object_get(body, "cpuid_modifiers");
    assert_int_equal(json_array_size(modifiers), 2 + has_amd_perfmon);

    uint32_t left = UINT32_MAX;
    for (size_t i = 0; i < json_array_size(modifiers); i++) {
        const char *leaf, *name, *bitmap;
        assert_int_equal(json_unpack(json_array_get(modifiers, i), "{sss[{ssss}]}", "leaf", &leaf,
                                     "modifiers", "register", &name, "bitmap", &bitmap),
                         0);
        assert_int_equal(strspn(bitmap + strlen("0b"), "0x"), 32);
        if (strcmp(leaf, wanted_leaf) != 0 || strcmp(name, wanted_name) != 0)
            continue;
        for (int bit = 0; bit < 32; bit++)
            if (bitmap[strlen(bitmap) - 1 - (size_t)bit] == '0')
                left &= ~(1u << bit);
    }
    return left;
}

static void firecracker_hides_nesting_and_counters_and_nothing_else(void **state)
{
    assert_int_equal(left_of(false, "0x1", "ecx"), 0xffffffdf);
    assert_int_equal(left_of(false, "0x80000001", "ecx"), 0xfe7ffffb);
    assert_int_equal(left_of(false, "0x80000022", "eax"), 0xffffffff);
    assert_int_equal(left_of(true, "0x80000022", "eax"), 0);
}

static void qemu_hides_them_in_a_boot_and_in_a_clone(void **state)
{
    static const char cpu[] = "-cpu\0host,vmx=off,svm=off,pmu=off,perfctr-core=off,perfctr-nb=off";
    for (int boots = 0; boots < 2; boots++) {
        auto_words struct words words = { 0 };
        qemu_add_machine(&words, true, 1, 1 << 29, boots);
        assert_non_null(memmem(words.text.data, words.text.len, cpu, sizeof(cpu)));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_device_must_open_for_reading_and_writing),
        cmocka_unit_test(root_asks_as_nobody_with_the_devices_group),
        cmocka_unit_test(kvm_says_which_leaves_it_has),
        cmocka_unit_test(firecracker_hides_nesting_and_counters_and_nothing_else),
        cmocka_unit_test(qemu_hides_them_in_a_boot_and_in_a_clone),
    };
    return cmocka_run_group_tests(tests, create_device, remove_device);
}
