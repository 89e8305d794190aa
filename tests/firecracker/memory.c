/* Gives QEMU the memory that Firecracker has: anonymous, or a private mapping of a snapshot's. */
#include "firecracker/stand_in.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

char *guest_memory;

static bool is_memory(int fd)
{
    struct stat info, memory;
    return fstat(fd, &info) == 0 && fstat(FD_MEMORY, &memory) == 0 && S_ISCHR(info.st_mode) &&
           info.st_rdev == memory.st_rdev;
}

static void *map(void *address, size_t len, int protection, int flags, int fd, off64_t offset)
{
    return (void *)syscall(SYS_mmap, address, len, protection, flags, fd, offset);
}

EXPORTED void *mmap64(void *addr, size_t len, int prot, int flags, int fd, off64_t offset)
{
    if (!(flags & MAP_FIXED) || !is_memory(fd))
        return map(addr, len, prot, flags, fd, offset);

    guest_memory = addr;
    if (machine.is_loaded)
        return map(addr, len, prot, MAP_FIXED | MAP_PRIVATE, FD_LOADED_MEMORY, 0);
    return map(addr, len, prot, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* QEMU punches a hole for the pages that the guest reports as free. */
EXPORTED int fallocate64(int fd, int mode, off64_t offset, off64_t len)
{
    if (!is_memory(fd))
        return (int)syscall(SYS_fallocate, fd, mode, offset, len);

    void *zeros = map(guest_memory + offset, (size_t)len, PROT_READ | PROT_WRITE,
                      MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return zeros == MAP_FAILED ? -1 : 0;
}
