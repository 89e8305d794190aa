/* The library's end of QEMU's monitor. */
#include "base/io.h"
#include "firecracker/stand_in.h"

#include <err.h>
#include <stdio.h>

static char reply[4096];

static void call(const char *command, const char *arguments, int fd)
{
    static FILE *in;
    in = in ?: fdopen(FD_MONITOR, "r");
    auto_buf struct buf text = { 0 };
    buf_printf(&text, "{\"execute\":\"%s\",\"arguments\":{%s}}", command, arguments);
    io_send_fd(FD_MONITOR, buf_span(&text), fd);
    while (fgets(reply, sizeof(reply), in) && !span_starts(span_of(reply), "{\"error\""))
        if (span_starts(span_of(reply), "{\"return\""))
            return;
    errx(1, "QEMU refused %s: %s", command, reply);
}

void monitor_execute(const char *command)
{
    call(command, "", -1);
}

void monitor_open(void)
{
    monitor_execute("qmp_capabilities");
    /* The memory is then no part of a migration. */
    call("migrate-set-capabilities",
         "\"capabilities\":[{\"capability\":\"x-ignore-shared\",\"state\":true}]", -1);
}

void monitor_migrate(const char *command, int fd)
{
    call("getfd", "\"fdname\":\"state\"", fd);
    call(command, "\"uri\":\"fd:state\"", -1);
    do {
        usleep(2000);
        monitor_execute("query-migrate");
        if (strstr(reply, "\"failed\""))
            errx(1, "%s failed: %s", command, reply);
    } while (!strstr(reply, "\"completed\""));
}
