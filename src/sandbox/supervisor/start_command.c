/*
 * It starts before the machine has a policy or variables. So without volumes, what it has done by
 * the time that it is ready depends on the image alone, and can be saved for its next sandbox.
 */
#include "sandbox/supervisor/start_command.h"

#include "base/text.h"
#include "base/time.h"
#include "sandbox/supervisor/commands.h"
#include "sandbox/supervisor/egress.h"
#include "sandbox/vmm/host.h"

enum {
    /* In units of the host's patience. */
    READY_PATIENCE = 5,
    CHECK_EVERY_MS = 200,
    MAX_QUOTED_BYTES = 300
};

static struct buf start_script, ready_script;

bool start_command_decode(struct reader *in)
{
    buf_free(&start_script);
    buf_free(&ready_script);
    return read_field_into(in, &start_script) && read_field_into(in, &ready_script);
}

void start_command_encode(struct buf *out)
{
    buf_add_field(out, buf_span(&start_script));
    buf_add_field(out, buf_span(&ready_script));
}

static void add_arguments(struct buf *out, const struct buf *script)
{
    strings_add(out, "sh");
    strings_add(out, "-c");
    strings_add(out, buf_span(script).data);
}

/* A program that is running does not read its trust roots again. */
static int trust_gateway(struct error *err)
{
    int rc = gateway_start(err);
    uint64_t deadline_us = host_deadline_us(1);
    while (rc == 0 && !gateway_identity_has_authority() && monotonic_us() < deadline_us) {
        supervisor_run_once(deadline_us);
        rc = gateway_start(err);
    }
    struct span certificates;
    if (rc < 0 || !gateway_identity_update_trust(&certificates))
        return rc;

    return guest_ask_and_wait(REQUEST_TRUST, certificates, err);
}

/* One that exits with 0 may have left a daemon. */
static int check_start(uint32_t id, struct error *err)
{
    const struct kept_command *command = command_with_id(id);
    if (!command)
        return fail(err, -EREMOTE, "the image's start command could not be run: it needs sh");
    if (command->call || (command->exit[0] == ENDING_EXITED && !command->exit[1]))
        return 0;

    auto_buf struct buf words = { 0 };
    output_log_add_last_words(&command->log, MAX_QUOTED_BYTES, &words);
    struct span said = text_trim(buf_span(&words));
    return fail(err, -EREMOTE, "the image's start command ended with %d%s%.*s",
                command->exit[0] == ENDING_EXITED ? command->exit[1] : 128 + command->exit[1],
                said.len ? ": " : "", SPAN_ARGS(said));
}

static void rest_until(uint64_t time_us)
{
    while (monotonic_us() < time_us && !supervisor.is_ending)
        supervisor_run_once(time_us);
}

static int await_readiness(uint32_t id, struct error *err)
{
    auto_buf struct buf check = { 0 };
    add_arguments(&check, &ready_script);
    uint64_t deadline_us = host_deadline_us(READY_PATIENCE);
    while (!supervisor.is_ending && monotonic_us() < deadline_us) {
        bool is_ready = guest_run(buf_span(&check), deadline_us) == 0;
        int rc = check_start(id, err);
        if (rc < 0 || is_ready)
            return rc;

        rest_until(monotonic_us() + CHECK_EVERY_MS * 1000);
    }
    return fail(err, -EREMOTE, "the image's readiness check did not succeed in %ju seconds",
                (uintmax_t)(READY_PATIENCE * host_patience_ms() / 1000));
}

int start_command_run(struct error *err)
{
    if (!start_script.len)
        return 0;

    int rc = trust_gateway(err);
    if (rc < 0)
        return rc;

    auto_buf struct buf arguments = { 0 };
    add_arguments(&arguments, &start_script);
    uint32_t id = arguments.failed ? 0 : commands_start_service(buf_span(&arguments));
    if (!id)
        return fail_memory(err);

    rc = await_readiness(id, err);
    return rc < 0 ? rc : 1;
}
