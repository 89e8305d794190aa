#include "cli/server/private.h"

#include "base/startup.h"
#include "cli/sandbox/commands.h"
#include "server/private_server.h"

#include <pthread.h>

static struct service *service;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buf temporary_names;

/* If this fails, the sandbox ends with the process all the same, and a sweep removes it. */
static void on_temporary(const char *name)
{
    pthread_mutex_lock(&lock);
    strings_add(&temporary_names, name);
    pthread_mutex_unlock(&lock);
}

static void on_held(const char *approval)
{
    approval_prompt(service, approval, false);
}

/* A package warns of emulation in its language's own way. */
static void on_notice(const char *text)
{
    if (!span_starts(span_of(text), "using software emulation"))
        notify(text);
}

static void remove_temporaries(void)
{
    /* It stays locked, since the process is about to end. */
    pthread_mutex_lock(&lock);
    struct span names = buf_span(&temporary_names);
    for (const char *name; (name = strings_next(&names));) {
        struct error err;
        summarise_blocked_in_sandbox(service, name);
        struct removal_spec spec = { .keeps_snapshots = true };
        int rc = sandboxes_remove(service, cli_caller(), name, spec, &err);
        if (rc < 0 && rc != ERR_NOT_FOUND)
            notify(err.message);
    }
}

int serve_privately(struct error *err)
{
    startup_prepare(notify);
    store_expect_threads();
    struct service_settings settings = { on_notice, .publishes_on_loopback = true };
    int rc = service_open(&settings, &service, err);
    if (rc < 0)
        return rc;

    static struct private_program program = { .on_temporary = on_temporary, .on_held = on_held };
    program.caller = cli_caller();
    sandboxes_sweep(service);
    rc = private_server_run(service, &program, err);
    remove_temporaries();
    return rc;
}
