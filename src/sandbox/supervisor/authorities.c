#include "sandbox/supervisor/authorities.h"

#include "base/memory_file.h"
#include "sandbox/network_authorities.h"

#include <errno.h>

static struct {
    bool has_read;
    int code;
    struct error problem;
    struct buf pem;
} authorities;

static void read_once(void)
{
    if (authorities.has_read)
        return;
    authorities.has_read = true;
    authorities.code = network_read_authorities(&authorities.pem, &authorities.problem);
    if (authorities.code < 0)
        buf_free(&authorities.pem);
}

int authorities_check(struct error *err)
{
    read_once();
    if (authorities.code == 0)
        return 0;
    return fail(err, authorities.code, "%s. Correct it, and start the machine again",
                authorities.problem.message);
}

struct span authorities_text(void)
{
    read_once();
    return buf_span(&authorities.pem);
}

int authorities_open(struct error *err)
{
    int fd = memory_file_of("authorities", authorities_text());
    return fd < 0 ? fail_errno(err, fd, "cannot start a gateway") : fd;
}
