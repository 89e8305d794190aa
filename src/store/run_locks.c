#include "store/run_locks.h"

#include "store/database.h"

#include <fcntl.h>

/* A claim is a lock on one byte of the lock file, chosen by the run's random id. */
static struct flock byte_of(struct span id)
{
    uint64_t offset = 0;
    memcpy(&offset, id.data, MIN(id.len, sizeof(offset)));
    return (struct flock){ .l_type = F_WRLCK, .l_start = (off_t)(offset >> 2), .l_len = 1 };
}

/* A hold is a shared lock on another byte, past those of all claims. */
static struct flock hold_byte_of(struct span id)
{
    struct flock byte = byte_of(id);
    byte.l_start = byte.l_start / 2 + ((off_t)1 << 62);
    return byte;
}

static bool is_locked(int lock_fd, struct flock byte)
{
    return fcntl(lock_fd, F_OFD_GETLK, &byte) < 0 || byte.l_type != F_UNLCK;
}

static int open_lock_file(struct cordon_store *store, struct error *err)
{
    int fd = open(store->lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    return fd < 0 ? fail_errno(err, -errno, "open %s", store->lock_path) : fd;
}

int run_lock_claim(struct cordon_store *store, struct span id, run_claim *claim, struct error *err)
{
    auto_close int fd = open_lock_file(store, err);
    if (fd < 0)
        return fd;
    struct flock byte = byte_of(id);
    if (fcntl(fd, F_OFD_SETLK, &byte) < 0) {
        if (errno == EAGAIN)
            return fail(err, -EAGAIN, "Another process is still running this run.");
        return fail_errno(err, -errno, "lock %s", store->lock_path);
    }
    /* Under the claim, since only its owner adds holds. */
    if (is_locked(fd, hold_byte_of(id))) {
        run_lock_release(&fd);
        return fail(err, -EAGAIN, "A tool that this run started earlier has not ended yet.");
    }
    *claim = take_fd(&fd);
    return 0;
}

int run_lock_hold(struct cordon_store *store, struct span id, struct error *err)
{
    auto_close int fd = open(store->lock_path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
    struct flock byte = hold_byte_of(id);
    byte.l_type = F_RDLCK;
    if (fd < 0 || fcntl(fd, F_OFD_SETLK, &byte) < 0)
        return fail_errno(err, errno == ENOENT ? -EIO : -errno, "lock %s", store->lock_path);
    return take_fd(&fd);
}

void run_lock_release(run_claim *claim)
{
    /* Closing is not enough while a child that the host forked has the descriptor too. */
    if (*claim >= 0)
        fcntl(*claim, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
    close_fd(claim);
}

bool run_lock_is_taken(struct cordon_store *store, struct span id)
{
    struct error ignored;
    auto_close int fd = open_lock_file(store, &ignored);
    return is_locked(fd, byte_of(id)) || is_locked(fd, hold_byte_of(id));
}
