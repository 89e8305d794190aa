/* A request in Piston's format. No name of a file may reach a compiler as an option. */
#include "base/value_check.h"
#include "fuzz/fuzz.h"
#include "protocol/agent.h"
#include "server/piston/job.h"

enum {
    MAX_DEPTH = 16
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct tenant tenant = { .max_memory_bytes = 1 << 30,
                                          .max_run_ms = 5000,
                                          .max_lifetime_ms = 9000 };
    auto_buf struct buf body = { 0 };
    auto_with(job_free) struct job job = { 0 };
    struct error err;
    buf_add(&body, data, size);
    if (value_check(buf_span(&body), MAX_DEPTH, &err) < 0 ||
        job_read(&(struct field){ buf_span(&body) }, &tenant, &job, &err) < 0)
        return 0;
    version_satisfies((struct version){ { 1, 2, 3 } }, span_of(job.range));
    must(job.machine_memory_bytes <= tenant.max_memory_bytes);
    must(job.run.timeout_ms && job.run.timeout_ms <= tenant.max_run_ms);
    if (!job.runtime->compile)
        return 0;
    struct span sources = span_skip(buf_span(&job.compile.words), strlen(job.runtime->compile) + 1);
    must(sources.len);
    for (const char *name; (name = strings_next(&sources));)
        must(!strchr("-@/", name[0]) && !strstr(name, "/../"));
    return 0;
}
