#include "sandbox/vmm/firecracker_api.h"

#include "base/io.h"
#include "base/text.h"
#include "base/time.h"
#include "http/reader.h"
#include "sandbox/vmm/host.h"

#include <jansson.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

enum {
    RETRY_US = 2000,
    CONNECT_EVERY_US = 10000,
    READ_OUTPUT_EVERY_US = 50000,
    MAX_RESPONSE_BYTES = 4096,
    MAX_REASON_SHOWN_BYTES = 300,
    HTTP_NO_CONTENT = 204
};

int api_open(struct vmm *vmm, struct error *err)
{
    uint64_t deadline_us = host_deadline_us(1);
    int rc = 0;
    while (rc == 0 && (vmm->monitor_fd = jail_connect(&vmm->jail, API_SOCKET)) < 0) {
        int cause = -vmm->monitor_fd;
        rc = vmm_wait_to_retry(vmm, RETRY_US, deadline_us, "open its API", err);
        if (rc == -ETIMEDOUT)
            error_format(err, cause, "%s", err->message);
    }
    return rc;
}

/* Returns as read() does, but with -EPIPE at the end. The console is read meanwhile. */
static ssize_t receive(struct vmm *vmm, int fd, char *bytes, size_t size, uint64_t deadline_us)
{
    for (;;) {
        ssize_t count = read(fd, bytes, size);
        if (monotonic_us() >= deadline_us)
            return -ETIMEDOUT;
        if (count >= 0 || errno != EAGAIN)
            return count > 0 ? count : -EPIPE;
        if (io_wait(fd, POLLIN, monotonic_us() + READ_OUTPUT_EVERY_US) == -ETIMEDOUT)
            vmm_read_output(vmm);
    }
}

static void keep_body(void *body, struct span bytes)
{
    buf_add_span(body, bytes);
}

static int read_answer(struct vmm *vmm, struct http_reader *reader, uint64_t deadline_us,
                       struct error *err)
{
    char bytes[MAX_RESPONSE_BYTES];
    size_t len = 0, taken = 0;
    while (!reader->is_complete) {
        if (taken == sizeof(bytes))
            return fail(err, -EMSGSIZE, "its answer is too long");
        ssize_t count = 0;
        if (taken == len)
            count = receive(vmm, vmm->monitor_fd, bytes + len, sizeof(bytes) - len, deadline_us);
        if (count == -ETIMEDOUT)
            return fail(err, -ETIMEDOUT, "it did not answer in time (see CORDON_GUEST_TIMEOUT)");
        if (count < 0)
            return fail(err, (int)count, "it closed its API");
        len += (size_t)count;
        count = http_read(reader, (struct span){ bytes + taken, len - taken }, err);
        if (count < 0)
            return fail(err, -EPROTO, "its answer is no HTTP: %s", err->message);
        taken += (size_t)count;
    }
    return 0;
}

static int call(struct vmm *vmm, const char *method, const char *route, const char *body,
                unsigned patience, struct error *err)
{
    auto_buf struct buf text = { 0 };
    auto_buf struct buf answer = { 0 };
    auto_with(http_reader_free) struct http_reader reader = { 0 };
    buf_printf(&text,
               "%s %s HTTP/1.1\r\nHost: localhost\r\nAccept: application/json\r\n"
               "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
               method, route, strlen(body), body);
    if (text.failed)
        return fail_memory(err);
    http_reader_start(&reader, HTTP_A_RESPONSE, keep_body, &answer);
    /* If this fails, so does the reading. */
    io_send_fd(vmm->monitor_fd, buf_span(&text), -1);
    int rc = read_answer(vmm, &reader, host_deadline_us(patience), err);
    if (rc < 0)
        return fail(err, rc, "Firecracker failed at %s %s: %s", method, route, err->message);
    if (reader.head.status == HTTP_NO_CONTENT)
        return 0;
    json_auto_t *fault = json_loadb(buf_span(&answer).data, answer.len, 0, NULL);
    const char *reason = json_string_value(json_object_get(fault, "fault_message"));
    return fail(
        err, -EIO, "Firecracker refused %s %s with %u: %.*s", method, route, reader.head.status,
        SPAN_ARGS(utf8_cut(span_of(reason ?: "it gave no reason"), MAX_REASON_SHOWN_BYTES)));
}

int api_put_slow(struct vmm *vmm, const char *route, unsigned patience, struct error *err,
                 const char *format, ...)
{
    char body[1024];
    va_list args;
    va_start(args, format);
    int len = vsnprintf(body, sizeof(body), format, args);
    va_end(args);
    if ((size_t)len >= sizeof(body))
        return fail_memory(err);
    return call(vmm, "PUT", route, body, patience, err);
}

int api_patch(struct vmm *vmm, const char *route, const char *body, struct error *err)
{
    return call(vmm, "PATCH", route, body, 1, err);
}

/* A byte at a time, since the guest's own follow at once. -EPIPE if nothing listens there yet. */
static int vsock_handshake(struct vmm *vmm, int fd, uint32_t port, uint64_t deadline_us)
{
    char line[sizeof("CONNECT 4294967295\n")];
    size_t len = 0;
    snprintf(line, sizeof(line), "CONNECT %u\n", port);
    if (io_send_fd(fd, span_of(line), -1) < 0)
        return -EPIPE;
    for (; len < sizeof(line); len++) {
        ssize_t count = receive(vmm, fd, line + len, 1, deadline_us);
        if (count < 0)
            return len ? -EPROTO : (int)count;
        if (line[len] == '\n')
            break;
    }
    struct span words = { line, len };
    bool is_accepted = span_starts(words, "OK ") && span_to_number(span_skip(words, strlen("OK ")),
                                                                   UINT32_MAX, &(uint64_t){ 0 });
    return is_accepted ? 0 : -EPROTO;
}

int vsock_connect(struct vmm *vmm, uint32_t port, int *out, struct error *err)
{
    uint64_t deadline_us = host_deadline_us(1);
    for (;;) {
        auto_close int fd = jail_connect(&vmm->jail, VSOCK_SOCKET);
        int rc = fd < 0 ? fd : vsock_handshake(vmm, fd, port, deadline_us);
        if (rc == -EPROTO)
            return fail(err, rc, "Firecracker broke the handshake of its vsock");
        if (rc == 0) {
            *out = take_fd(&fd);
            return 0;
        }
        rc = vmm_wait_to_retry(vmm, CONNECT_EVERY_US, deadline_us, "boot its guest", err);
        if (rc < 0)
            return rc;
    }
}
