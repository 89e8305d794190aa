#include "sandbox/vmm/vmm.h"

#include "base/io.h"
#include "base/locate.h"
#include "base/text.h"
#include "base/time.h"
#include "sandbox/vmm/host.h"

#include <poll.h>

enum {
    TAIL_BYTES = 16384,
    MAX_QUOTE_BYTES = 160,
    READ_OUTPUT_EVERY_US = 50000,
    EXIT_WAIT_US = 1000000
};

const struct vmm_driver *vmm_driver_named(const char *name)
{
    if (strcmp(name, qemu_driver.name) == 0)
        return &qemu_driver;
    return strcmp(name, firecracker_driver.name) == 0 ? &firecracker_driver : NULL;
}

const struct vmm_driver *vmm_driver(void)
{
    return vmm_driver_named(span_of(setting("CORDON_VMM")).data) ?: &qemu_driver;
}

/* With CORDON_ACCEL=tcg, any VMM is tried without /dev/kvm, and has the last word itself. */
int vmm_check(struct error *err)
{
    const struct vmm_driver *driver = vmm_driver();
    auto_free char *program = NULL;
    struct error why;
    if (setting("CORDON_VMM") && !vmm_driver_named(setting("CORDON_VMM")))
        return fail(err, ERR_INVALID, "CORDON_VMM must be qemu or firecracker");
    int rc = driver->needs_kvm ? driver->locate(&program, err) : 0;
    if (!driver->needs_kvm || span_is(span_of(setting("CORDON_ACCEL")), "tcg") ||
        host_uses_kvm(&why) != 0)
        return rc;
    return fail(err, -ENODEV, "%s%s%s needs KVM: %s", rc < 0 ? err->message : "",
                rc < 0 ? ", and " : "", driver->name, why.message);
}

int vmm_choose(void *unused, const char *name, struct error *err)
{
    if (!vmm_driver_named(name))
        return fail(err, ERR_INVALID, "\"%.100s\" is neither qemu nor firecracker", name);
    return setenv("CORDON_VMM", name, true) < 0 ? fail_memory(err) : 0;
}

int vmm_start(struct vmm *vmm, const struct vmm_config *config, struct error *err)
{
    *vmm = NO_VMM;
    vmm->driver = vmm_driver();
    int rc = vmm->driver->start(vmm, config, err);
    if (rc == -EPIPE)
        vmm_explain_end(vmm, err);
    return rc;
}

/* Returns as read() does. */
static ssize_t read_tail(int fd, struct buf *tail)
{
    char bytes[TAIL_BYTES];
    ssize_t count = read(fd, bytes, sizeof(bytes));
    if (count > 0 && tail->len > 2 * TAIL_BYTES)
        buf_drop_front(tail, tail->len - TAIL_BYTES);
    if (count > 0)
        buf_add(tail, bytes, (size_t)count);
    return count;
}

bool vmm_read_output(struct vmm *vmm)
{
    return read_tail(vmm->console_fd, &vmm->console) != 0 &&
           read_tail(vmm->jail.output_fd, &vmm->output) != 0;
}

int vmm_await_banner(struct vmm *vmm, struct error *err)
{
    char banner[sizeof(GUEST_BANNER)] = "";
    uint64_t deadline_us = host_deadline_us(1);
    while (io_wait(vmm->control_fd, POLLIN, monotonic_us() + READ_OUTPUT_EVERY_US) == -ETIMEDOUT &&
           monotonic_us() < deadline_us)
        vmm_read_output(vmm);
    int rc = io_read(vmm->control_fd, banner, strlen(GUEST_BANNER), deadline_us);
    if (rc == 0 && strcmp(banner, GUEST_BANNER) == 0)
        return 0;
    if (rc == -ETIMEDOUT)
        return fail(err, rc, "the guest did not boot in time (see CORDON_GUEST_TIMEOUT)");
    error_format(err, 0, "the guest did not boot");
    vmm_explain_end(vmm, err);
    return -EPIPE;
}

/* From `start` to the end of that line, in the first line that has it. */
static struct span find_line(const struct buf *text, const char *start)
{
    const char *found = text->len ? memmem(text->data, text->len, start, strlen(start)) : NULL;
    if (!found)
        return span_of("");
    return utf8_cut((struct span){ found, strcspn(found, "\r\n") }, MAX_QUOTE_BYTES);
}

void vmm_explain_end(struct vmm *vmm, struct error *err)
{
    /* Its descriptors close a moment before it has an exit code. */
    bool has_ended =
        vmm->jail.pidfd < 0 || io_wait(vmm->jail.pidfd, POLLIN, monotonic_us() + EXIT_WAIT_US) == 0;
    int code = jail_stop(&vmm->jail);
    while (read_tail(vmm->console_fd, &vmm->console) > 0 ||
           read_tail(vmm->jail.output_fd, &vmm->output) > 0)
        ;
    struct span agent = find_line(&vmm->console, "cordon-agent: ");
    struct span panic = find_line(&vmm->console, "Kernel panic");
    struct span output = text_trim_end(buf_span(&vmm->output));
    output = span_skip(output, output.len - MIN(output.len, (size_t)2 * MAX_QUOTE_BYTES));

    if (agent.len || find_line(&vmm->console, "Attempted to kill init").len)
        error_format(err, 0, "the guest's agent died: %.*s", SPAN_ARGS(agent.len ? agent : panic));
    else if (panic.len)
        error_format(err, 0, "the guest's kernel crashed: %.*s", SPAN_ARGS(panic));
    else if (!has_ended ||
             (code && vmm->driver->explain_exit && vmm->driver->explain_exit(vmm, code, err)))
        return;
    else if (code == 0)
        error_format(err, 0, "the guest shut itself down");
    else if (code > 128)
        error_format(err, 0, "the VMM was killed by SIG%s", sigabbrev_np(code - 128) ?: "NAL");
    else
        error_format(err, 0, "the VMM failed (see cordon doctor): %.*s%s", SPAN_ARGS(output),
                     jail_advice(buf_span(&vmm->output)));
}

void vmm_free(struct vmm *vmm)
{
    jail_stop(&vmm->jail);
    int *fds[] = { &vmm->jail.output_fd, &vmm->control_fd, &vmm->egress_fd, &vmm->console_fd,
                   &vmm->monitor_fd,     &vmm->reset_fd,   &vmm->memory_fd };
    for (size_t i = 0; i < ARRAY_LEN(fds); i++)
        close_fd(fds[i]);
    if (vmm->driver_state)
        vmm->driver->free_state(take_pointer(&vmm->driver_state));
    buf_free(&vmm->unused_frames);
    buf_free(&vmm->monitor_input);
    buf_free(&vmm->console);
    buf_free(&vmm->output);
}
