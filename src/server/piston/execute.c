/* One job, from its request to its answer. Its machine has gone by the time that is sent. */
#include "base/json.h"
#include "server/metrics.h"
#include "server/piston/stage.h"
#include "server/reply.h"

#include <stdio.h>

enum {
    MAX_BODY_BYTES = 6 * 1024 * 1024
};

static int choose(struct request *r, const struct job *job, struct installed *out)
{
    const struct runtime *runtime = job->runtime;
    int rc = runtime_find(r, runtime, out);
    if (rc < 0 || (out->version_text[0] && version_satisfies(out->version, span_of(job->range))))
        return rc;
    char hint[128];
    if (out->version_text[0])
        snprintf(hint, sizeof(hint), "this server has %s %s", runtime->language, out->version_text);
    else if (out->image.digest[0])
        snprintf(hint, sizeof(hint), "the image %s lacks it", runtime->image);
    else
        snprintf(hint, sizeof(hint), "the operator can add it with `cordon image build %s`",
                 runtime->image);
    return refuse(r, 400, "bad_request", "%s-%s runtime is unknown: %s", job->language, job->range,
                  hint);
}

/* What the guest refuses, such as a file and a folder of one name, is the client's to mend. */
static int write_files(const struct rental *rental, const struct job *job)
{
    struct request *r = rental->r;
    struct start start = { TASK_RECEIVE_TREE,
                           .arguments = { GUEST_WORKSPACE, sizeof(GUEST_WORKSPACE) } };
    auto_close int fd = stage_open_input(buf_span(&job->tree), &r->err);
    return fd < 0 ? fd
                  : refuse_on(r, session_run_task(&rental->machine, &start, fd, -1, NULL, &r->err),
                              EREMOTEIO, 400, "file_error");
}

/* Where the compiler fails, Piston gives its result for both stages. */
static int run_stages(const struct rental *rental, const struct job *job, struct buf *json)
{
    auto_buf struct buf compiled = { 0 };
    int rc = job->runtime->compile ? stage_run(rental, &job->compile, &compiled) : 1;
    json_add_raw_member(json, "compile", buf_span(&compiled));
    json->failed |= compiled.failed;
    json_add_key(json, "run");
    if (rc == 0)
        buf_add_span(json, buf_span(&compiled));
    else if (rc == 1)
        rc = stage_run(rental, &job->run, json);
    return MIN(rc, 0);
}

static int execute(struct request *r, const struct job *job, const struct installed *installed,
                   struct buf *json)
{
    auto_rental struct rental rental = NO_RENTAL(r);
    int rc =
        rental_admit(&rental, job->machine_memory_bytes)
            ?: request_audit(r, "code.execute", job->runtime->language, installed->version_text);
    metrics.executions += rc == 0;
    return rc ?: rental_boot(&rental, &installed->image) ?: write_files(&rental, job) ?: run_stages(&rental, job, json);
}

int piston_execute(struct request *r)
{
    auto_with(job_free) struct job job = { 0 };
    auto_buf struct buf json = { 0 };
    struct installed installed;
    int rc = request_read_json(r, MAX_BODY_BYTES)
                 ?: or_bad_request(r, job_read(&(struct field){ buf_span(&r->json) }, &r->tenant,
                                               &job, &r->err));
    buf_free(&r->json);
    if (rc || (rc = choose(r, &job, &installed)) < 0)
        return rc;
    buf_add_char(&json, '{');
    json_add_text_member(&json, "language", job.runtime->language);
    json_add_text_member(&json, "version", installed.version_text);
    rc = execute(r, &job, &installed, &json);
    buf_add_char(&json, '}');
    return rc ?: reply_json(r, 200, &json);
}
