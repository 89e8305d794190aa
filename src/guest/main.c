/* The guest's pid 1. It is no guard: the host assumes that it has been replaced. */
#include "guest/image_window.h"
#include "guest/machine.h"
#include "guest/modules.h"
#include "protocol/agent.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>

static int load_module(char **argv)
{
    struct error err;
    if (modules_load(argv, &err) == 0)
        return 0;
    fprintf(stderr, "modprobe: %s\n", err.message);
    return 1;
}

int main(int argc, char **argv)
{
    struct error err;
    if (modules_is_loader(argv))
        return load_module(argv);
    if (getpid() != 1) {
        fputs("cordon-agent runs only as the first process of a guest\n", stderr);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    /* Buffers stay in the heap: under emulation, mapping one afresh costs more than filling it. */
    mallopt(M_MMAP_THRESHOLD, 2 * MAX_REQUEST_BYTES);
    mallopt(M_TRIM_THRESHOLD, 8 * MAX_REQUEST_BYTES);
    int port_fd = machine_set_up(&err);
    if (port_fd >= 0 && image_window_prepare(&err) == 0 && modules_offer(&err) == 0)
        requests_serve(port_fd, &err);
    /* The kernel panics at this, and the host reports the console's last words. */
    fprintf(stderr, "cordon-agent: %s\n", err.message);
    return 1;
}
