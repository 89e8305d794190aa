/*
 * The kernel reports free pages to the host only seconds later, and a list of them would be out of
 * date as it was read. The pool of huge pages takes them without touching them, and holds them
 * still while the host discards them.
 */
#include "guest/suspend.h"

#include "base/folder.h"
#include "base/io.h"
#include "base/text.h"
#include "guest/cgroup.h"
#include "guest/machine.h"
#include "protocol/agent.h"

#include <fcntl.h>
#include <linux/kernel-page-flags.h>
#include <sys/random.h>
#include <sys/stat.h>

#define POOL_SIZE_FILE "/proc/sys/vm/nr_hugepages"
#define MACHINE_ID_FILE "/etc/machine-id"
#define COPY_ID_FILE "/run/cordon/copy-id"

enum {
    PAGE_BYTES = 4096,
    FRAME_ORDER = 9,
    /* For the kernel and the agent meanwhile, so that neither has to reclaim anything. */
    UNTAKEN_FRAMES = 8,
    /* A smaller cache costs less to save than to read again. */
    MAX_SAVED_CACHE_KIB = 64 * 1024,
    MACHINE_ID_BYTES = 16
};

static bool is_suspended, has_reserve;

int suspend_processes(struct error *err)
{
    is_suspended = true;
    cgroups_set_frozen(true);
    return root_sync(err);
}

static uint64_t read_memory_kib(const char *text, const char *key)
{
    const char *found = strstr(text, key);
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

static void drop_large_cache(void)
{
    char text[4096];
    io_read_setting(AT_FDCWD, "/proc/meminfo", text, sizeof(text));
    uint64_t files_kib =
        read_memory_kib(text, "\nActive(file):") + read_memory_kib(text, "\nInactive(file):");
    if (files_kib > read_memory_kib(text, "\nMapped:") + MAX_SAVED_CACHE_KIB)
        io_write_setting(AT_FDCWD, "/proc/sys/vm/drop_caches", "1");
}

/* Each line is a zone's name, and then how many free blocks it has of each order. */
static uint64_t count_free_frames(void)
{
    char text[1024];
    io_read_setting(AT_FDCWD, "/proc/buddyinfo", text, sizeof(text));
    uint64_t count = 0;
    for (struct span rest = span_of(text), line; span_cut(&rest, '\n', &line);) {
        const char *zone = memmem(line.data, line.len, "zone", strlen("zone"));
        if (!zone)
            continue;

        const char *name = zone + strlen("zone") + strspn(zone + strlen("zone"), " ");
        /* The kernel keeps this small zone from most allocations. */
        if (span_starts(span_of(name), "DMA "))
            continue;

        char *next = strchr(name, ' ');
        for (int order = 0; next && next < line.data + line.len - 1; order++) {
            uint64_t blocks = strtoull(next, &next, 10);
            count += order >= FRAME_ORDER ? blocks << (order - FRAME_ORDER) : 0;
        }
    }
    return count;
}

static void list_reserved_frames(struct buf *frames)
{
    auto_close int fd = open("/proc/kpageflags", O_RDONLY | O_CLOEXEC);
    uint64_t flags, entries_per_frame = GUEST_FRAME_BYTES / PAGE_BYTES;
    for (uint64_t frame = 0; frame / 8 < MAX_OUTPUT_BYTES; frame++) {
        if (io_read_at(fd, &flags, sizeof(flags), frame * entries_per_frame * sizeof(flags)) < 0)
            return;
        if (frame % 8 == 0)
            buf_add_u8(frames, 0);
        if (!frames->failed && flags & UINT64_C(1) << KPF_HUGE)
            ((uint8_t *)frames->data)[frame / 8] |= (uint8_t)(1 << frame % 8);
    }
}

void suspend_reserve_memory(struct buf *frames)
{
    root_trim();
    drop_large_cache();
    /* A program's own huge pages could not be told from these. */
    char text[4096];
    io_read_setting(AT_FDCWD, "/proc/meminfo", text, sizeof(text));
    uint64_t count = count_free_frames();
    if (!strstr(text, "\nHugetlb:") || read_memory_kib(text, "\nHugetlb:") ||
        count <= UNTAKEN_FRAMES)
        return;

    has_reserve = true;
    io_write_setting(AT_FDCWD, POOL_SIZE_FILE, "%ju", (uintmax_t)(count - UNTAKEN_FRAMES));
    list_reserved_frames(frames);
}

void suspend_release_memory(void)
{
    if (has_reserve)
        io_write_setting(AT_FDCWD, POOL_SIZE_FILE, "0");
    has_reserve = false;
}

void suspend_end(void)
{
    suspend_release_memory();
    if (is_suspended)
        cgroups_set_frozen(false);
    is_suspended = false;
}

static void write_id(const char *path, int flags, const char *id)
{
    auto_close int fd = open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC | flags, 0644);
    if (fd >= 0)
        io_write(fd, span_of(id));
}

void suspend_renew_identity(void)
{
    uint8_t random[MACHINE_ID_BYTES];
    char id[2 * MACHINE_ID_BYTES + sizeof("\n")];
    if (getentropy(random, sizeof(random)) < 0)
        return;

    hex_encode(id, random, sizeof(random));
    memcpy(id + 2 * MACHINE_ID_BYTES, "\n", sizeof("\n"));
    folder_create_parents(COPY_ID_FILE, 0755);
    write_id(COPY_ID_FILE, O_CREAT | O_TRUNC, id);

    struct stat info;
    if (lstat(MACHINE_ID_FILE, &info) == 0 && S_ISREG(info.st_mode) && info.st_size)
        write_id(MACHINE_ID_FILE, O_TRUNC, id);
}
