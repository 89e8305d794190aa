#include "sandbox/supervisor/suspension.h"

#include "base/memory_file.h"
#include "base/time.h"
#include "sandbox/supervisor/commands.h"
#include "sandbox/supervisor/egress.h"
#include "sandbox/supervisor/start_command.h"
#include "sandbox/vmm/host.h"

static bool has_frame(struct span frames, uint64_t index)
{
    return index / 8 < frames.len && frames.data[index / 8] & 1 << index % 8;
}

/* A guest that lies about these loses only its own memory. */
static int discard_frames(struct span frames, struct error *err)
{
    struct vmm *vmm = &supervisor.vmm;
    uint64_t last_address = GUEST_ADDRESS_GAP_BYTES + vmm_memory_span(&supervisor.config);
    uint64_t count = MIN(8 * (uint64_t)frames.len, last_address / GUEST_FRAME_BYTES);
    uint64_t deadline_us = host_deadline_us(1);
    for (uint64_t first = 0, end; first < count && monotonic_us() < deadline_us; first = end + 1) {
        for (end = first; end < count && has_frame(frames, end); end++)
            ;
        if (end == first)
            continue;

        int rc = vmm->driver->discard_memory(vmm, first * GUEST_FRAME_BYTES,
                                             (end - first) * GUEST_FRAME_BYTES, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

/* Frames that the VMM leaves out only as it saves must stay unused, so they wait for the wake. */
static int give_up_frames(struct buf *frames, struct error *err)
{
    struct vmm *vmm = &supervisor.vmm;
    if (!vmm->driver->discard_memory) {
        buf_free(&vmm->unused_frames);
        vmm->unused_frames = *frames;
        *frames = (struct buf){ 0 };
        return 0;
    }
    int rc = discard_frames(buf_span(frames), err);
    if (rc < 0 || !frames->len)
        return rc;

    return guest_ask_and_wait(REQUEST_RELEASE_MEMORY, span_of(""), err);
}

int suspension_begin(bool frees_memory, struct error *err)
{
    auto_buf struct buf frames = { 0 };
    const char wants_frames = frees_memory ? '\1' : '\0';
    supervisor.is_suspended = true;
    int rc = guest_ask_for_result(REQUEST_SUSPEND, (struct span){ &wants_frames, 1 }, &frames, err);
    if (rc == 0)
        rc = give_up_frames(&frames, err);
    if (rc < 0)
        return rc;

    guest_halt();
    return supervisor.is_ending ? fail(err, -EPIPE, "%s", supervisor.reason.message) : 0;
}

void suspension_encode(struct buf *out)
{
    calls_encode(out);
    commands_encode(out);
    gateway_identity_encode(out);
    start_command_encode(out);
}

static bool decode(struct span bytes)
{
    struct reader in = { bytes };
    return calls_decode(&in) && commands_decode(&in) && gateway_identity_decode(&in) &&
           start_command_decode(&in) && reader_done(&in);
}

/* Or its copy could work out the random bytes that it is about to use. */
void suspension_end(void)
{
    auto_buf struct buf body = { 0 };
    struct error err;
    buf_add_u8(&body, false);
    if (guest_encode_renewal(&body, &err) < 0)
        supervisor_end(FAILURE_OURS, "%s", err.message);
    else
        guest_ask(REQUEST_RESUME, buf_span(&body), NULL, NULL);
    guest_wake();
}

int suspension_load(struct saved_machine *saved, struct error *err)
{
    saved_memory_close(&supervisor.source);
    supervisor.source = saved->memory;
    saved->memory = NO_SAVED_MEMORY;
    /* A guest that has not been set up has yet to learn what is in its window. */
    if (saved->supervisor.len) {
        image_window_free(&supervisor.config.window);
        supervisor.config.window = saved->window;
        saved->window = (struct image_window){ 0 };
    }

    auto_close int state_fd = memory_file_of("devices", saved->devices);
    if (state_fd < 0)
        return fail_errno(err, state_fd, "cannot load the guest's devices");

    struct vmm_config config = supervisor.config;
    config.kernel_fd = config.initrd_fd = -1;
    config.memory = &supervisor.source;
    config.state_fd = state_fd;
    return vmm_start(&supervisor.vmm, &config, err);
}

int suspension_restore(const struct saved_machine *saved, bool is_copy, struct error *err)
{
    int rc = guest_watch(err);
    if (rc < 0)
        return rc;
    if (!decode(saved->supervisor))
        return fail(err, ERR_DAMAGED, "its state could not be read");

    rc = supervisor.vmm.driver->set_halted(&supervisor.vmm, false, err);
    if (rc < 0)
        return rc;

    /* Both ports may hold bytes of the old connections. The relay resets those that it had. */
    supervisor.is_suspended = true;
    guest_reconnect();
    gateway_reconnect();

    auto_buf struct buf body = { 0 };
    buf_add_u8(&body, is_copy);
    rc = guest_encode_renewal(&body, err);
    if (rc == 0)
        rc = guest_ask_and_wait(REQUEST_RESUME, buf_span(&body), err);
    while (rc == 0 && gateway_is_reconnecting() && !supervisor.is_ending)
        event_base_loop(supervisor.loop, EVLOOP_ONCE);
    return rc;
}
