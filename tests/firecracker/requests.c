#include "firecracker/stand_in.h"

#include <err.h>
#include <stdio.h>

struct machine machine = { MACHINE_MAGIC, .vcpus = 1, .memory_mib = 128,
                           .next_host_port = FIRST_HOST_PORT };
json_error_t problem;

bool shows(const char *fault)
{
    return strcmp(machine.fault, fault) == 0;
}

static const char *dispatch(const struct route *routes, const char *target, json_t *body)
{
    for (const struct route *route = routes; route->start; route++) {
        size_t len = strlen(route->start);
        bool takes_name = route->start[len - 1] == '/';
        if (strncmp(target, route->start, len) == 0 && (takes_name || !target[len]))
            return route->serve(body, target + len);
    }
    return "Invalid request method and/or path, or it is not supported in this state";
}

const char *request_serve(const struct route *routes)
{
    static FILE *in;
    in = in ?: fdopen(FD_API, "r");
    char target[512], line[512], text[4096];
    /* The supervisor has gone. */
    if (!fgets(target, sizeof(target), in))
        _exit(1);
    char *version = strstr(target, " HTTP/1.1\r\n");
    if (!version)
        errx(1, "there is no request");
    *version = '\0';

    size_t len = 0;
    while (fgets(line, sizeof(line), in) && strcmp(line, "\r\n") != 0)
        if (strncasecmp(line, "content-length:", strlen("content-length:")) == 0)
            len = strtoul(strchr(line, ':') + 1, NULL, 10);
    if (len > sizeof(text) || fread(text, 1, len, in) != len)
        errx(1, "the body is cut");
    while (shows("hangs"))
        sleep(1);
    while (shows("floods"))
        dprintf(FD_API, "HTTP/1.1 100 %01000d", 0);
    /* It is never freed, since the settings point into it. */
    return dispatch(routes, target, json_loadb(text, len, JSON_REJECT_DUPLICATES, NULL));
}

/* Its status line has a space and no words after the code. */
void request_answer(const char *refusal)
{
    json_auto_t *reason = json_pack("{ss?}", "fault_message", refusal);
    auto_free char *body = json_dumps(reason, 0);
    dprintf(FD_API, "HTTP/1.1 %d \r\nServer: Firecracker API\r\nConnection: keep-alive\r\n",
            refusal ? 400 : 204);
    if (refusal)
        dprintf(FD_API, "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
                strlen(body), body);
    else
        dprintf(FD_API, "\r\n");
}
