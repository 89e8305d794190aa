#include "server/piston/rental.h"

#include "sandbox/vmm/host.h"
#include "server/metrics.h"
#include "server/sandboxes/service.h"

enum {
    KEPT_BYTES = 1024
};

int rental_admit(struct rental *rental, uint64_t memory_bytes)
{
    struct request *r = rental->r;
    struct load load = { .sandboxes = 1, .memory_bytes = memory_bytes };
    int rc = request_wake(r)
                 ?: or_over_quota(r, quota_admit(r->places->store, &r->tenant, load, &r->err));
    if (rc == 0) {
        rental->load = load;
        metrics.executions_under_way++;
    }
    return rc;
}

int rental_boot(struct rental *rental, const struct image *image)
{
    struct request *r = rental->r;
    struct boot boot = { DEFAULT_VCPUS, rental->load.memory_bytes, DEFAULT_DISK_BYTES, true };
    struct sandbox_record wanted = { .vcpus = boot.vcpus, .memory_bytes = boot.memory_bytes };
    memcpy(wanted.image, image->digest, sizeof(wanted.image));
    bool is_warm = spares_take(&wanted, &rental->machine);
    ++*(is_warm ? &metrics.warm_starts : &metrics.other_starts);
    int rc = 0;
    if (!is_warm) {
        auto_close int fd = image_open(r->places, image->digest, &r->err);
        rc = fd < 0 ? fd : machine_launch_fresh(r->places, fd, &boot, &rental->machine, &r->err);
    }
    request_rest(r);
    return rc ?: (is_warm ? 0 : machine_await(&rental->machine, &r->err))
               ?: machine_begin(&rental->machine, 0, 0, false, &r->err);
}

static int keep_start(struct session *session, enum answer type, struct span bytes,
                      struct error *err)
{
    struct buf *out = session->data;
    if (type == ANSWER_STDOUT)
        buf_add(out, bytes.data, MIN(bytes.len, KEPT_BYTES - out->len));
    return out->failed ? fail(err, -ENOMEM, "out of memory") : 0;
}

int rental_ask(const struct rental *rental, const char *user, const char *script, struct buf *out)
{
    struct error *err = &rental->r->err;
    auto_buf struct buf words = { 0 };
    buf_printf(&words, "sh%c-c%c%s%c", '\0', '\0', script, '\0');
    struct session session = { { .user = span_of(user), .arguments = buf_span(&words) },
                               host_patience_ms(),
                               .input_fd = -1,
                               .on_output = keep_start,
                               .data = out };
    int rc = words.failed ? fail(err, -ENOMEM, "out of memory")
                          : session_run(&rental->machine, &session, err);
    if (rc == 0 && session.ending != ENDING_EXITED)
        return fail(err, -EREMOTE, "the guest did not finish \"%.40s\"", script);
    return rc ?: session.value;
}

void rental_end(struct rental *rental)
{
    machine_drop(&rental->machine);
    metrics.executions_under_way -= rental->load.sandboxes;
    quota_return(rental->r->tenant.name, rental->load);
    rental->load = (struct load){ 0 };
}
