#include "api/piston/runtimes.h"

#include "api/piston/execution.h"
#include "api/reply.h"
#include "base/json.h"
#include "base/text.h"
#include "service/sandboxes/machines.h"
#include "service/sandboxes/probe.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#define PROGRAM "/tmp/a.out"
/* As on a terminal. Otherwise a timeout or a crash loses the lines that printf() has in hand. */
#define LINE_BUFFERED "stdbuf -oL "

static const struct runtime runtimes[] = {
    { "python", "py py3 python3", NULL, DEFAULT_IMAGE, "python3 -V", "python3" },
    { "javascript", "node-javascript node-js javascript js", "node", DEFAULT_IMAGE, "node -v",
      "node -r " NODE_PRELOAD },
    { "bash", "sh", NULL, DEFAULT_IMAGE, "bash -c 'echo $BASH_VERSION'", "bash" },
    { "go", "go golang", NULL, "full", "go version", PROGRAM, "go build -ldflags=-w -o " PROGRAM,
      ".go", true },
    { "c", "gcc", "gcc", "full", "gcc -dumpfullversion", LINE_BUFFERED PROGRAM,
      "gcc -std=c11 -o " PROGRAM " -Wl,--no-as-needed -lm", ".c" },
};

/* The first guards what is known. The second is held for as long as an image is being asked. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, asking = PTHREAD_MUTEX_INITIALIZER;
static struct installed known[ARRAY_LEN(runtimes)];

const struct runtime *runtime_named(struct span name)
{
    for (size_t i = 0; i < ARRAY_LEN(runtimes); i++)
        if (span_is(name, runtimes[i].language) || text_among(name, runtimes[i].aliases))
            return &runtimes[i];
    return NULL;
}

/* Whether the answer is at hand. Only the default image is built unasked, as for a sandbox. */
static bool recall(struct request *r, const struct runtime *runtime, struct installed *out)
{
    struct image image;
    *out = (struct installed){ 0 };
    if (images_find(r->service, &r->caller, runtime->image, &image, &r->err) < 0)
        return strcmp(runtime->image, DEFAULT_IMAGE) != 0;
    pthread_mutex_lock(&lock);
    *out = known[runtime - runtimes];
    pthread_mutex_unlock(&lock);
    return strcmp(out->image.digest, image.digest) == 0;
}

static int ask_version(struct request *r, const struct temporary_machine *machine,
                       const struct runtime *runtime, struct installed *out)
{
    auto_buf struct buf text = { 0 };
    const uint64_t *parts = out->version.parts;
    int rc = probe_run(&r->caller, machine, NULL, runtime->version_script, &text, &r->err);
    if (rc == 0 && version_find(buf_span(&text), &out->version))
        snprintf(out->version_text, sizeof(out->version_text), "%" PRIu64 ".%" PRIu64 ".%" PRIu64,
                 parts[0], parts[1], parts[2]);
    return MIN(rc, 0);
}

/* Every tenant gets these answers, so they come from a machine that runs nothing of any tenant. */
static int ask_image(struct request *r, const struct runtime *wanted, struct installed *out)
{
    auto_temporary_machine struct temporary_machine machine = NO_TEMPORARY_MACHINE;
    struct machine_spec spec = { wanted->image };
    int rc = machines_boot(r->service, &r->caller, &spec, &machine, &r->err);
    if (rc < 0)
        return rc;

    for (size_t i = 0; i < ARRAY_LEN(runtimes); i++) {
        if (strcmp(runtimes[i].image, wanted->image) != 0)
            continue;

        struct installed found = { machine.image };
        rc = ask_version(r, &machine, &runtimes[i], &found);
        if (rc < 0)
            return rc == ERR_NOT_RUNNING ? ERR_INTERNAL : rc;

        pthread_mutex_lock(&lock);
        known[i] = found;
        pthread_mutex_unlock(&lock);
        if (&runtimes[i] == wanted)
            *out = found;
    }
    return 0;
}

int runtime_find(struct request *r, const struct runtime *runtime, struct installed *out)
{
    int rc = machines_are_available(r->service, &r->err);
    if (rc < 0 || recall(r, runtime, out))
        return rc;

    pthread_mutex_lock(&asking);
    if (!recall(r, runtime, out))
        rc = ask_image(r, runtime, out);
    pthread_mutex_unlock(&asking);
    return rc;
}

static void describe(const struct runtime *runtime, const char *version, struct buf *out)
{
    json_add_separator(out);
    buf_add_char(out, '{');
    json_add_text_member(out, "language", runtime->language);
    json_add_text_member(out, "version", version);
    json_add_text_member(out, "runtime", runtime->engine);
    json_add_raw_member(out, "aliases", span_of("["));
    for (struct span rest = span_of(runtime->aliases), alias; rest.len;) {
        span_cut(&rest, ' ', &alias);
        json_add_separator(out);
        json_add_string(out, alias);
    }
    buf_add_str(out, "]}");
}

int get_runtimes(struct request *r)
{
    auto_buf struct buf json = { 0 };
    buf_add_char(&json, '[');
    for (size_t i = 0; i < ARRAY_LEN(runtimes); i++) {
        struct installed installed;
        int rc = runtime_find(r, &runtimes[i], &installed);
        if (rc < 0)
            return rc;
        if (installed.version_text[0])
            describe(&runtimes[i], installed.version_text, &json);
    }
    buf_add_char(&json, ']');
    return reply_json(r, 200, &json);
}
