#include "sandbox/vmm/qmp.h"

#include "base/io.h"
#include "base/time.h"
#include "sandbox/vmm/host.h"

#include <jansson.h>
#include <poll.h>

enum {
    MAX_LINE_BYTES = 16384
};

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

int qmp_interpret(struct span text, struct error *err)
{
    json_auto_t *line = json_loadb(text.data, text.len, JSON_REJECT_DUPLICATES, NULL);
    if (!json_is_object(line))
        return fail(err, -EPROTO, "QEMU's monitor sent garbage");

    const json_t *data = json_object_get(line, "data"), *error = json_object_get(line, "error");
    struct span event = span_of(text_at(line, "event")), status = span_of(text_at(data, "status"));
    if (error)
        return fail(err, -EIO, "QEMU refused a command: %.200s", text_at(error, "desc"));
    if (json_object_get(line, "return"))
        return QMP_RETURNED;
    if (span_is(event, "MIGRATION") && span_is(status, "completed"))
        return QMP_MIGRATED;
    if (span_is(event, "MIGRATION") && span_is(status, "failed"))
        return fail(err, -EIO, "QEMU could not save or load the state of its devices");
    if (!span_is(event, "BLOCK_IO_ERROR") || strcmp(text_at(data, "action"), "stop") != 0)
        return QMP_NOTHING;
    if (json_is_true(json_object_get(data, "nospace")))
        return fail(err, -ENOSPC, "the host's disk is full");
    return fail(err, -EIO, "the host's disk failed: %.200s", text_at(data, "reason"));
}

int qmp_read(struct vmm *vmm, struct error *err)
{
    struct buf *input = &vmm->monitor_input;
    char bytes[4096];
    ssize_t count = read(vmm->monitor_fd, bytes, sizeof(bytes));
    if (count == 0 || (count < 0 && errno != EAGAIN))
        return fail(err, -EPIPE, "QEMU has gone");
    buf_add(input, bytes, (size_t)MAX(count, 0));
    if (input->failed || input->len > MAX_LINE_BYTES)
        return fail(err, -EPROTO, "QEMU's monitor sent too long a line");

    int kinds = 0;
    for (const char *end; (end = memchr(buf_span(input).data, '\n', input->len));) {
        size_t len = (size_t)(end - input->data);
        int rc = qmp_interpret((struct span){ input->data, len }, err);
        if (rc < 0)
            return rc;
        kinds |= 1 << rc;
        buf_drop_front(input, len + 1);
    }
    return kinds;
}

int qmp_check(struct vmm *vmm, struct error *err)
{
    int rc = qmp_read(vmm, err);
    return MIN(rc, 0);
}

int qmp_send(struct vmm *vmm, const char *command, int fd, struct error *err)
{
    if (io_send_fd(vmm->monitor_fd, span_of(command), fd) < 0)
        return fail(err, -EPIPE, "QEMU has gone");
    return 0;
}

int qmp_fail_late(struct error *err)
{
    return fail(err, -ETIMEDOUT, "QEMU did not answer in time (see CORDON_GUEST_TIMEOUT)");
}

int qmp_call(struct vmm *vmm, const char *command, int fd, struct error *err)
{
    int rc = qmp_send(vmm, command, fd, err);
    if (rc < 0)
        return rc;

    uint64_t deadline_us = host_deadline_us(1);
    for (;;) {
        if (monotonic_us() > deadline_us || io_wait(vmm->monitor_fd, POLLIN, deadline_us) < 0)
            return qmp_fail_late(err);
        int kinds = qmp_read(vmm, err);
        if (kinds < 0)
            return kinds;
        if (kinds & 1 << QMP_RETURNED)
            return 0;
    }
}
