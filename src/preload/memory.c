/*
 * Preloaded into QEMU, in its jail, to own the guest's memory. It is no guard.
 *
 * By itself QEMU opens a memory file for writing even if it maps that copy-on-write, maps only one
 * file, and cannot give freed pages back unless it may punch holes in that file. So it is told that
 * its memory is a shared placeholder, which it leaves out of the state that it saves. This library
 * replaces that mapping by private ones, of files that the VMM can only read.
 */
#include "base/cleanup.h"
#include "protocol/vmm_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define EXPORTED __attribute__((visibility("default")))

/* Bits of an entry in /proc/self/pagemap. */
#define PAGE_IS_PRESENT (UINT64_C(1) << 63)
#define PAGE_IS_SWAPPED (UINT64_C(1) << 62)
#define PAGE_IS_FILES (UINT64_C(1) << 61)

enum {
    PAGE_BYTES = 4096,
    ENTRIES_AT_ONCE = 4096
};

enum backing {
    BACKED_BY_ZEROS,
    BACKED_BY_FILE,
    BACKED_BY_WINDOW
};

static char *memory;
static struct memory_layout layout;
static uint8_t backings[MAX_MEMORY_CHUNKS];

static void *map(void *address, size_t len, int protection, int flags, int fd, uint64_t offset)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel returns it.
    return (void *)syscall(SYS_mmap, address, len, protection, flags, fd, offset);
}

static void *map_zeros(void *address, size_t len)
{
    int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return map(address, len, PROT_READ | PROT_WRITE, flags, -1, 0);
}

static size_t chunk_count(void)
{
    return layout.size_bytes / layout.chunk_bytes;
}

/* Only whole chunks stop being the file's. The guest expects nothing of a page that it has freed.
 */
static void discard(uint64_t offset, uint64_t len)
{
    if (offset > layout.size_bytes || len > layout.size_bytes - offset)
        return;

    size_t first = (offset + layout.chunk_bytes - 1) / layout.chunk_bytes;
    size_t end = (offset + len) / layout.chunk_bytes;
    bool has_file = false;
    for (size_t i = first; i < end; i++) {
        if (backings[i] == BACKED_BY_WINDOW)
            return;
        has_file |= backings[i] == BACKED_BY_FILE;
    }
    madvise(memory + offset, len, MADV_DONTNEED);
    if (!has_file)
        return;

    char *start = memory + first * layout.chunk_bytes;
    if (map_zeros(start, (end - first) * layout.chunk_bytes) != MAP_FAILED)
        memset(backings + first, BACKED_BY_ZEROS, end - first);
}

static bool is_private(uint64_t entry)
{
    return (entry & (PAGE_IS_PRESENT | PAGE_IS_SWAPPED)) && !(entry & PAGE_IS_FILES);
}

/* Where the kernel does not say, each page may have been written. */
static void find_states(uint8_t *states)
{
    static uint64_t entries[ENTRIES_AT_ONCE];
    for (size_t i = 0; i < chunk_count(); i++)
        states[i] = backings[i] == BACKED_BY_FILE ? CHUNK_IS_UNCHANGED : CHUNK_IS_UNUSED;

    auto_close int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    size_t page_count = layout.size_bytes / PAGE_BYTES;
    for (size_t first = 0; first < page_count; first += ENTRIES_AT_ONCE) {
        size_t count = MIN(page_count - first, (size_t)ENTRIES_AT_ONCE);
        off_t place = (off_t)(((uintptr_t)memory / PAGE_BYTES + first) * sizeof(*entries));
        size_t len = count * sizeof(*entries);
        bool is_known = pread(fd, entries, len, place) == (ssize_t)len;
        for (size_t i = 0; i < count; i++) {
            size_t chunk = (first + i) * PAGE_BYTES / layout.chunk_bytes;
            if ((!is_known || is_private(entries[i])) && backings[chunk] != BACKED_BY_WINDOW)
                states[chunk] = CHUNK_IS_CHANGED;
        }
    }
}

static bool send_bytes(const void *bytes, size_t len)
{
    for (size_t done = 0; done < len;) {
        ssize_t count = write(MEMORY_SOCKET_FD, (const char *)bytes + done, len - done);
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

static bool send_memory(void)
{
    static uint8_t states[MAX_MEMORY_CHUNKS];
    find_states(states);
    if (!send_bytes(states, chunk_count()))
        return false;

    for (size_t first = 0, end; first < chunk_count(); first = end + 1) {
        for (end = first; end < chunk_count() && states[end] == CHUNK_IS_CHANGED; end++)
            ;
        if (!send_bytes(memory + first * layout.chunk_bytes, (end - first) * layout.chunk_bytes))
            return false;
    }
    return true;
}

static void *serve(void *unused)
{
    struct memory_order order;
    bool is_open = true;
    while (is_open && read(MEMORY_SOCKET_FD, &order, sizeof(order)) == sizeof(order)) {
        if (order.type == MEMORY_DISCARD)
            discard(order.offset, order.len);
        is_open = order.type == MEMORY_SEND ? send_memory() : send_bytes("", 1);
    }
    close(MEMORY_SOCKET_FD);
    return NULL;
}

/* QEMU's own threads take every signal. */
static bool start_serving(void)
{
    sigset_t all, earlier;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    bool has_started = pthread_create(&thread, NULL, serve, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &earlier, NULL);
    return has_started && send_bytes("", 1);
}

static bool apply_mapping(const struct memory_mapping *mapping)
{
    int protection = mapping->is_window ? PROT_READ : PROT_READ | PROT_WRITE;
    int flags = MAP_FIXED | MAP_PRIVATE | MAP_NORESERVE | (mapping->fd < 0 ? MAP_ANONYMOUS : 0);
    memset(backings + mapping->offset / layout.chunk_bytes,
           mapping->is_window ? BACKED_BY_WINDOW : BACKED_BY_FILE,
           mapping->len / layout.chunk_bytes);
    return map(memory + mapping->offset, mapping->len, protection, flags, mapping->fd,
               mapping->file_offset) != MAP_FAILED;
}

static bool apply_layout(void *address, size_t len)
{
    if (read(MEMORY_LAYOUT_FD, &layout, sizeof(layout)) != sizeof(layout) ||
        layout.size_bytes != len || map_zeros(address, len) == MAP_FAILED)
        return false;

    memory = address;
    struct memory_mapping mappings[128];
    for (ssize_t count; (count = read(MEMORY_LAYOUT_FD, mappings, sizeof(mappings))) > 0;)
        for (size_t i = 0; i < (size_t)count / sizeof(*mappings); i++)
            if (!apply_mapping(&mappings[i]))
                return false;

    close(MEMORY_LAYOUT_FD);
    close(MEMORY_OWN_FD);
    close(MEMORY_BASE_FD);
    close(MEMORY_IMAGE_FD);
    return true;
}

static bool is_placeholder(int fd)
{
    struct stat one, other;
    return fd >= 0 && fstat(fd, &one) == 0 && fstat(MEMORY_PLACEHOLDER_FD, &other) == 0 &&
           one.st_dev == other.st_dev && one.st_ino == other.st_ino;
}

/* QEMU has reserved the address by then. */
EXPORTED void *mmap64(void *addr, size_t len, int prot, int flags, int fd, off64_t offset)
{
    if (memory || !(flags & MAP_FIXED) || !is_placeholder(fd))
        return map(addr, len, prot, flags, fd, (uint64_t)offset);
    return apply_layout(addr, len) && start_serving() ? addr : MAP_FAILED;
}

/* QEMU punches a hole for the pages that the guest reports as free. */
EXPORTED int fallocate64(int fd, int mode, off64_t offset, off64_t len)
{
    if (!memory || !is_placeholder(fd))
        return (int)syscall(SYS_fallocate, fd, mode, offset, len);

    discard((uint64_t)offset, (uint64_t)len);
    return 0;
}
