/*
 * The process of one job. One thread does the work. Another stores its log and its usage, and ends
 * the process if the job is to go no further.
 */
#include "base/file.h"
#include "base/helpers.h"
#include "base/log.h"
#include "base/text.h"
#include "base/time.h"
#include "sandbox/tally.h"
#include "service/context.h"
#include "service/images/jobs.h"
#include "service/tenants/quotas.h"
#include "store/usage.h"

#include <fcntl.h>

enum {
    MAX_SPEC_BYTES = 1024 * 1024,
    MAX_LOG_BYTES = 128 * 1024,
    WATCH_EVERY_US = 250000,
    STORE_LOG_EVERY_US = 1000000,
    METER_EVERY_MS = 10000
};

#define MAX_JOB_MS (UINT64_C(3) * 60 * 60 * 1000)

struct job_reading {
    uint64_t time_ms;
    struct usage usage;
};

static struct {
    struct service *service;
    struct caller caller;
    struct image_row row; /* As it was at the start. */
    struct buf ceiling;   /* The same, sealed. */

    pthread_mutex_t log_lock;
    struct buf log;
    uint64_t log_bytes;

    /* Whoever stores anything has this, and whoever ends the process keeps it. */
    pthread_mutex_t store_lock;
    uint64_t stored_log_bytes;
    struct job_reading metered; /* The last that is in the tenant's usage. */
} job = { .log_lock = PTHREAD_MUTEX_INITIALIZER, .store_lock = PTHREAD_MUTEX_INITIALIZER };

static void add_to_log(struct span bytes)
{
    pthread_mutex_lock(&job.log_lock);
    buf_add_span(&job.log, bytes);
    job.log_bytes += bytes.len;
    if (job.log.len > 2 * MAX_LOG_BYTES)
        buf_drop_front(&job.log, job.log.len - MAX_LOG_BYTES);
    pthread_mutex_unlock(&job.log_lock);
}

static void add_notice(const char *text)
{
    add_to_log(text_trim_end(span_of(text)));
    add_to_log(span_of("\n"));
}

static void store_log(const struct context *context)
{
    auto_buf struct buf tail = { 0 };
    pthread_mutex_lock(&job.log_lock);
    uint64_t total_bytes = job.log_bytes;
    size_t dropped = job.log.len - MIN(job.log.len, (size_t)MAX_LOG_BYTES);
    buf_add_span(&tail, span_skip(buf_span(&job.log), dropped));
    pthread_mutex_unlock(&job.log_lock);

    struct error ignored;
    if (total_bytes != job.stored_log_bytes &&
        image_row_set_log(context->store, job.row.id, buf_span(&tail), total_bytes, &ignored) == 0)
        job.stored_log_bytes = total_bytes;
}

static int add_usage(struct cordon_store *store, void *data, struct error *err)
{
    const struct job_reading *now = data, *last = &job.metered;
    struct period period = { last->time_ms, now->time_ms };
    struct usage_amounts amounts = {
        .cpu_us = (now->usage.cpu_ms - last->usage.cpu_ms) * 1000,
        .memory_mib_ms = usage_mib_ms(job.row.memory_bytes, period),
        .ingress_bytes = now->usage.ingress_bytes - last->usage.ingress_bytes,
        .egress_bytes = now->usage.egress_bytes - last->usage.egress_bytes,
    };
    return usage_rows_add(store, job.row.tenant, period, &amounts, err);
}

/* With the store's lock. What fails to be stored is part of the next reading. */
static void meter(const struct context *context)
{
    struct job_reading now = { MAX(wall_ms(), job.metered.time_ms), tally_read(context->paths) };
    /* A tenant's files choose this too, as a .dockerignore that is slow to match does. */
    now.usage.cpu_ms += clock_us(CLOCK_PROCESS_CPUTIME_ID) / 1000;
    struct error err;
    if (context_write(context, add_usage, &now, &err) < 0)
        log_message("error", "metering", job.row.tenant, err.message);
    else
        job.metered = now;
}

/* With the store's lock. `code` and `why` are for a job that has failed. */
static _Noreturn void end(const struct context *context, int code, const struct error *why)
{
    struct error err;
    if (code < 0 && !error_is_public(code))
        log_message("error", "image", job.row.id, why->message);
    meter(context);
    tenant_images_trim_caches(context, &job.caller.tenant);

    const char *reason =
        error_is_public(code) ? why->message : "the server has failed: see its log";
    if (code < 0 && image_row_fail(context->store, job.row.id, reason, &err) < 0)
        log_message("error", "image", job.row.id, err.message);
    _exit(code < 0);
}

static int check_may_go_on(const struct context *context, struct error *err)
{
    struct image_row row;
    int rc = image_row_find(context->store, job.row.tenant, job.row.id, &row, err);
    if (rc < 0)
        return rc;
    if (row.is_stopping)
        return fail(err, ERR_CALLER_GONE, "it was cancelled");
    if (wall_ms() > row.created_ms + MIN(MAX_JOB_MS, job.caller.tenant.max_lifetime_ms))
        return fail(err, ERR_OVER_LIFETIME, "it took too long");

    rc = tenant_row_check_active(context->store, row.tenant, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf ceiling = { 0 };
    rc = tenant_row_read_policy(context->store, row.tenant, &ceiling, err);
    if (rc == 0 && !span_equal(buf_span(&ceiling), buf_span(&job.ceiling)))
        return fail(err, ERR_TRY_AGAIN, "the tenant's ceiling has changed: start it again");
    return rc;
}

static void *watch(void *data)
{
    auto_context struct context context = { 0 };
    struct error err;
    if (context_open_own(&context, job.service, &err) < 0)
        _exit(1);

    for (uint64_t stored_us = 0;; usleep(WATCH_EVERY_US)) {
        pthread_mutex_lock(&job.store_lock);
        int rc = check_may_go_on(&context, &err);
        if (rc < 0 || monotonic_us() - stored_us >= STORE_LOG_EVERY_US) {
            store_log(&context);
            stored_us = monotonic_us();
        }
        if (rc < 0)
            end(&context, rc, &err);
        if (wall_ms() >= job.metered.time_ms + METER_EVERY_MS)
            meter(&context);
        pthread_mutex_unlock(&job.store_lock);
    }
}

static int store_result(const struct context *context, struct image_row *row, struct error *err)
{
    auto_close int pin_fd = image_retain(context, row->image, err);
    if (pin_fd < 0)
        return pin_fd;

    auto_transaction struct transaction transaction = { 0 };
    int rc = store_begin(context->store, &transaction, err);
    if (rc < 0)
        return rc;

    rc = check_may_go_on(context, err);
    if (rc < 0)
        return rc;

    COPY_TEXT(row->state, IMAGE_READY);
    row->ended_ms = row->used_ms = wall_ms();
    rc = image_row_finish(context->store, row, err);
    if (rc < 0)
        return rc;

    rc = quota_check(context->store, &job.caller.tenant, (struct load){ .snapshot_bytes = 1 }, err);
    if (rc < 0)
        return rc;
    return store_commit(&transaction, err);
}

static int work(const struct context *context, struct image_row *row, struct error *err)
{
    auto_buf struct buf bytes = { 0 };
    int rc = file_read_fd(JOB_FD_SPEC, "the job's spec", MAX_SPEC_BYTES, &bytes, err);
    if (rc < 0)
        return rc;

    struct image_job_spec spec;
    if (!image_job_spec_decode(buf_span(&bytes), &spec))
        return fail(err, ERR_INTERNAL, "the job's spec is malformed");

    pthread_t watcher;
    rc = pthread_create(&watcher, NULL, watch, NULL);
    if (rc != 0)
        return fail_errno(err, -rc, "cannot start a thread");
    return image_job_work(context, &spec, add_to_log, row, err);
}

/* It works with an agent's rights, whoever has started it. */
static int open_job(const char *tenant, const char *id, struct context *context, struct error *err)
{
    int rc = service_open(&(struct service_settings){ add_notice }, &job.service, err);
    if (rc < 0)
        return rc;

    job.caller.role = ROLE_AGENT;
    rc = context_open(context, job.service, &job.caller, MAY_WORK, err);
    if (rc < 0)
        return rc;

    rc = tenant_row_find(context->store, tenant, &job.caller.tenant, err);
    if (rc < 0)
        return rc;

    rc = tenant_row_read_policy(context->store, tenant, &job.ceiling, err);
    if (rc < 0)
        return rc;
    return image_row_find(context->store, tenant, id, &job.row, err);
}

int image_job_main(const char *tenant, const char *id)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid < 0;

    for (enum helper helper = 0; helper < HELPER_COUNT; helper++)
        helper_inherit(helper, JOB_FD_FIRST_HELPER + (int)helper);

    struct context context = { 0 };
    struct error err;
    if (open_job(tenant, id, &context, &err) < 0) {
        log_message("error", "image", id, err.message);
        _exit(1);
    }

    tally_start();
    job.metered.time_ms = job.row.created_ms;
    struct image_row row = job.row;
    int rc = work(&context, &row, &err);
    pthread_mutex_lock(&job.store_lock);
    store_log(&context);
    if (rc >= 0)
        rc = store_result(&context, &row, &err);
    end(&context, rc, &err);
}
