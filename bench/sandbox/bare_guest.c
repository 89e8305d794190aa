/* The first process of the bare guest. It boots as the agent does. */
#include "bare.h"
#include "base/io.h"
#include "base/time.h"
#include "guest/machine.h"

#include <fcntl.h>
#include <sys/wait.h>

static bool run_true(void)
{
    int status;
    pid_t pid = fork();
    if (pid == 0)
        _exit(execl("/bin/true", "true", NULL));
    return waitpid(pid, &status, 0) == pid && status == 0;
}

int main(void)
{
    static char piece[PIECE_BYTES];
    struct error err;
    int fd = machine_set_up(&err);
    if (fd < 0 || root_mount(true, false, &err) < 0 || !run_true() || fcntl(fd, F_SETFL, 0) < 0)
        return 1;
    int rc = io_write(fd, span_of("."));
    while (rc == 0) {
        char order = 0;
        rc = io_read(fd, &order, 1, NEVER);
        for (size_t done = 0; rc == 0 && done < TRANSFER_BYTES; done += sizeof(piece))
            rc = order == ORDER_TAKE ? io_read(fd, piece, sizeof(piece), NEVER)
                                     : io_write(fd, (struct span){ piece, sizeof(piece) });
        if (rc == 0 && order == ORDER_TAKE)
            rc = io_write(fd, span_of("."));
    }
    return 1;
}
