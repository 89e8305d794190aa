/* A request in Piston's format. No name of a file may reach a compiler as an option. */
#include "api/piston/execution.h"
#include "base/value_check.h"
#include "fuzz/fuzz.h"
#include "protocol/agent.h"

enum {
    MAX_DEPTH = 16
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct tenant tenant = { .max_memory_bytes = 1 << 30,
                                          .max_run_ms = 5000,
                                          .max_lifetime_ms = 9000 };
    auto_buf struct buf body = { 0 };
    auto_with(execution_free) struct execution execution = { 0 };
    struct error err;
    buf_add(&body, data, size);
    if (value_check(buf_span(&body), MAX_DEPTH, &err) < 0 ||
        execution_read(&(struct field){ buf_span(&body) }, &tenant, &execution, &err) < 0)
        return 0;
    version_satisfies((struct version){ { 1, 2, 3 } }, span_of(execution.range));
    must(execution.machine_memory_bytes <= tenant.max_memory_bytes);
    must(execution.run.timeout_ms && execution.run.timeout_ms <= tenant.max_run_ms);
    if (!execution.runtime->compile)
        return 0;
    struct span sources =
        span_skip(buf_span(&execution.compile.words), strlen(execution.runtime->compile) + 1);
    must(sources.len);
    for (const char *name; (name = strings_next(&sources));)
        must(!strchr("-@/", name[0]) && !strstr(name, "/../"));
    return 0;
}
