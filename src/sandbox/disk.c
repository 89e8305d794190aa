#include "sandbox/disk.h"

#include "base/process.h"
#include "base/time.h"
#include "blobs/sparse.h"
#include "sandbox/vmm/host.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

/* Spelt out, so that the host's mke2fs.conf cannot choose one that the guest's kernel lacks. */
#define FEATURES                                                                                   \
    "none,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super2,large_file,huge_file,"          \
    "dir_nlink,extra_isize,uninit_bg"

int disk_format(int fd, uint64_t size_bytes, bool is_image, struct error *err)
{
    if (ftruncate(fd, (off_t)size_bytes) < 0)
        return fail_errno(err, -errno, "cannot create a disk");
    auto_words struct words words = { 0 };
    auto_buf struct buf output = { 0 };
    words_add_all(&words, "mke2fs -q -F -t ext4 -b 4096 -I 256 -i 16384 -m 1 "
                          "-E lazy_itable_init,lazy_journal_init,num_backup_sb=0 -O");
    words_add(&words, FEATURES "%s", is_image ? "" : ",has_journal");
    words_add(&words, "/proc/self/fd/3");
    char *const *argv = words_finish(&words);
    return argv ? process_run((const char *const *)argv, fd, &output, err)
                : fail(err, -ENOMEM, "out of memory");
}

int disk_claim(const struct places *places, const char *id, struct claim *out, struct error *err)
{
    auto_close int fd = stored_file_open(places->disks_fd, id, O_RDWR);
    if (fd < 0)
        return fail_errno(err, fd, "its disk does not open");
    int rc = lock_until(fd, LOCK_EX, host_deadline_us(2));
    if (rc < 0)
        return fail_errno(err, rc, "its disk is still in use");
    snprintf(out->id, sizeof(out->id), "%s", id);
    out->fd = take_fd(&fd);
    return 0;
}

int disk_sync(int fd, int folder_fd, struct error *err)
{
    if (fsync(fd) < 0 || fsync(folder_fd) < 0)
        return fail_errno(err, -errno, "cannot write a disk");
    return 0;
}

int disk_copy(int from_fd, int folder_fd, struct claim *out, struct error *err)
{
    struct claim copy;
    int rc = claim_new_file(folder_fd, &copy, err);
    if (rc < 0)
        return rc;
    rc = sparse_copy(from_fd, copy.fd);
    rc = rc < 0 ? fail_errno(err, rc, "cannot copy a disk") : disk_sync(copy.fd, folder_fd, err);
    if (rc == 0) {
        *out = copy;
    } else {
        unlinkat(folder_fd, draft_name(copy.id).text, 0);
        close(copy.fd);
    }
    return rc;
}
