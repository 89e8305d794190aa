/*
 * Metering sessions. A supervisor's counts only grow, and it outlives a server. So a session's row
 * says how far each count has been added to the usage, and whoever looks next adds the rest.
 */
#include "base/time.h"
#include "sandbox/machine.h"
#include "service/context.h"
#include "service/tenants/usage.h"
#include "store/sessions.h"

struct session_reading {
    const struct session_row *session;
    uint64_t time_ms;
    struct usage usage;
};

/* One that fetches a source is metered from then on, though it may never start. */
static uint64_t metered_until_ms(const struct session_row *session)
{
    return session->metered_ms ?: session->started_ms;
}

/* False if its supervisor does not answer. The session's end will then say what it has used. */
static bool ask_supervisor(const struct context *context, struct session_reading *reading)
{
    const struct session_row *session = reading->session;
    auto_machine struct machine machine = NO_MACHINE;
    struct sandbox_row row;
    struct error ignored;
    bool has_answered = sandbox_row_find(context->store, session->sandbox, &row, &ignored) == 0 &&
                        machine_find(context->paths, row.disk, &machine, &ignored) == 0 &&
                        machine_usage(&machine, &reading->usage, &ignored) == 0;
    reading->time_ms = wall_ms();
    return has_answered;
}

/*
 * A supervisor that was killed has reported nothing, and nobody knows when that was. The tenant is
 * not charged for the time after the last reading.
 */
static void read_end(struct session_reading *reading)
{
    const struct session_row *session = reading->session;
    bool is_reported = metered_until_ms(session) && session->cpu_ms;
    if (!is_reported)
        return;
    reading->time_ms = session->stopped_ms;
    reading->usage = (struct usage){ .cpu_ms = session->cpu_ms,
                                     .ingress_bytes = session->ingress_bytes,
                                     .egress_bytes = session->egress_bytes };
}

static int store_reading(struct cordon_store *store, const struct session_reading *reading,
                         struct error *err)
{
    const struct session_row *before = reading->session;
    struct period period = { metered_until_ms(before) };
    period.to_ms = MAX(period.from_ms, reading->time_ms);

    struct session_row after = *before;
    after.metered_ms = period.to_ms;
    after.metered_cpu_ms = MAX(before->metered_cpu_ms, reading->usage.cpu_ms);
    after.metered_ingress_bytes = MAX(before->metered_ingress_bytes, reading->usage.ingress_bytes);
    after.metered_egress_bytes = MAX(before->metered_egress_bytes, reading->usage.egress_bytes);
    int has_won = session_row_set_metered(store, &after, before, before->stopped_ms, err);
    if (has_won <= 0 || !period.from_ms)
        return MIN(has_won, 0);

    struct usage_amounts more = {
        .sessions = !before->metered_ms,
        .cpu_us = (after.metered_cpu_ms - before->metered_cpu_ms) * 1000,
        .memory_mib_ms = usage_mib_ms(before->memory_bytes, period),
        .ingress_bytes = after.metered_ingress_bytes - before->metered_ingress_bytes,
        .egress_bytes = after.metered_egress_bytes - before->metered_egress_bytes,
    };
    return usage_rows_add(store, before->tenant, period, &more, err);
}

static int store_readings(struct cordon_store *store, void *data, struct error *err)
{
    const struct buf *readings = data;
    buf_each(readings, const struct session_reading, reading) {
        int rc = store_reading(store, reading, err);
        if (rc < 0)
            return rc;
    }
    return 0;
}

static int store_first_reading(struct cordon_store *store, void *session, struct error *err)
{
    return store_reading(store, &(struct session_reading){ session }, err);
}

int usage_meter_from_now(const struct context *context, const struct session_row *session,
                         struct error *err)
{
    struct session_row started = *session;
    started.started_ms = wall_ms();
    return session->tenant[0] ? context_write(context, store_first_reading, &started, err) : 0;
}

int usage_meter_sessions(const struct context *context, const char *tenant, struct error *err)
{
    auto_buf struct buf sessions = { 0 };
    int rc = session_rows_list_unsettled(context->store, tenant, &sessions, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf readings = { 0 };
    buf_each(&sessions, const struct session_row, session) {
        struct session_reading reading = { session };
        if (session->stopped_ms)
            read_end(&reading);
        else if (!metered_until_ms(session) || !ask_supervisor(context, &reading))
            continue;
        buf_add(&readings, &reading, sizeof(reading));
    }
    if (readings.failed)
        return fail_memory(err);
    return readings.len ? context_write(context, store_readings, &readings, err) : 0;
}

int usage_meter_all(struct service *service, struct error *err)
{
    auto_context struct context context = { 0 };
    int rc = context_open_own(&context, service, err);
    if (rc < 0)
        return rc;
    return usage_meter_sessions(&context, NULL, err);
}
