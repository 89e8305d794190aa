/* A backup's archive: no name that passes leads out of the state folder, and no file grows. */
#include "base/io.h"
#include "blobs/sparse.h"
#include "blobs/tar.h"
#include "fuzz/fuzz.h"
#include "service/backup/format.h"

#include <sys/mman.h>

static void count_bytes(void *total, uint64_t count)
{
    *(uint64_t *)total += count;
}

static bool extract_next(struct tar *tar)
{
    struct tar_member member;
    struct error err;
    if (tar_next(tar, &member, &err) != 1 || member_check(member.name, member.size_bytes, &err) < 0)
        return false;
    must(member.name[0] != '/' && member.name[0] != '.' && !strstr(member.name, "/."));

    auto_close int fd = memfd_create("member", MFD_CLOEXEC);
    if (tar_extract(tar, &member, fd, &err) < 0)
        return false;
    must(sparse_size(fd) == member.size_bytes);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span bytes = { (const char *)data, size };
    struct backup_header header;
    struct error err;
    backup_header_decode(bytes, &header, &err);

    auto_close int fd = memfd_create("backup", MFD_CLOEXEC);
    must(io_write(fd, bytes) == 0 && lseek(fd, 0, SEEK_SET) == 0);
    uint64_t written = 0;
    auto_tar struct tar tar = { count_bytes, &written };
    bool goes_on = tar_start_reading(&tar, fd, &err) == 0;
    while (goes_on)
        goes_on = extract_next(&tar);
    must(written <= size);
    return 0;
}
