#include "sandbox/disk.h"

#include "base/process.h"
#include "blobs/locks.h"
#include "sandbox/vmm/host.h"

#include <fcntl.h>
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
    return argv ? process_run((const char *const *)argv, fd, &output, err) : fail_memory(err);
}

int disk_lock(const struct paths *paths, const char *id, struct locked_file *out, struct error *err)
{
    auto_close int fd = stored_file_open(paths->disks_fd, id, O_RDWR);
    if (fd < 0)
        return fail_errno(err, fd, "its disk does not open");
    int rc = lock_until(fd, LOCK_EX, host_deadline_us(2));
    if (rc < 0)
        return fail_errno(err, rc, "its disk is still in use");
    COPY_TEXT(out->id, id);
    out->fd = take_fd(&fd);
    return 0;
}
