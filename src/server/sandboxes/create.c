/* New sandboxes. Nobody can use one until it is whole, and one that never became so is removed. */
#include "base/log.h"
#include "base/text.h"
#include "base/time.h"
#include "sandbox/bootstrap.h"
#include "sandbox/image_build.h"
#include "sandbox/network.h"
#include "server/metrics.h"
#include "server/sandboxes/service.h"
#include "server/sandboxes/settings.h"

#include <stdio.h>

#define DEFAULT_TIMEOUT_MS (UINT64_C(5) * 60 * 1000)
#define DEFAULT_EXPIRY_MS (UINT64_C(30) * 86400 * 1000)

static int read_name(struct request *r, struct box *box)
{
    static const char allowed[] =
        "-_.abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    snprintf(box->name, sizeof(box->name), "%s", box->id);
    int rc = or_bad_request(r, field_copy(BODY(r, "name"), box->name, sizeof(box->name), &r->err));
    if (rc == 0 && (!box->name[0] || box->name[0] == '.' || box->name[strspn(box->name, allowed)] ||
                    text_among(span_of(box->name), "sessions snapshots drives")))
        return refuse(r, 400, "bad_request",
                      "name has ASCII letters, digits, dashes, underscores and dots, starts with "
                      "no dot, and is none of sessions, snapshots and drives");
    return rc;
}

/* Gives it ids of its own, and its turn. Its settings stay as they are. */
static int christen(struct request *r, struct sandbox *it)
{
    struct box *box = &it->box;
    char key[OBJECT_ID_SIZE];
    int rc = object_id_new("sbx", box->id, &r->err) ?: object_id_new("key", key, &r->err);
    if (rc < 0)
        return rc;
    snprintf(box->route_key, sizeof(box->route_key), "%s", strchr(key, '_') + 1);
    snprintf(it->record.name, sizeof(it->record.name), "%s", box->id);
    memcpy(box->tenant, r->tenant.name, sizeof(box->tenant));
    box->session[0] = box->snapshot[0] = '\0';
    box->created_ms = wall_ms();
    it->turn = turn_take(box->id, true);
    return read_name(r, box);
}

static void start_from(struct sandbox *it, const char snapshot[ID_SIZE])
{
    memcpy(it->record.origin, snapshot, ID_SIZE);
    memcpy(it->box.snapshot, snapshot, ID_SIZE);
}

static void log_progress(const char *text)
{
    log_message("info", "image", NULL, text);
}

static int choose_image(struct request *r, struct sandbox *it)
{
    char name[256] = DEFAULT_IMAGE;
    struct image image;
    int rc = or_bad_request(r, field_copy(BODY(r, "image"), name, sizeof(name), &r->err));
    if (rc < 0)
        return rc;
    /* Vercel's default, under the name that its documents give it. */
    if (span_starts(span_of(name), "vercel/sandbox/universal"))
        snprintf(name, sizeof(name), DEFAULT_IMAGE);
    rc = name_check(name, &r->err) < 0 ? -ENOENT : image_find(r->places, name, &image, &r->err);
    if (rc == -ENOENT && !bootstrap_packages(name))
        return refuse(r, 400, "unsupported",
                      "there is no image \"%s\": there are base, full, and those that the operator "
                      "has added, and no registry",
                      name);
    if (rc == -ENOENT && image_ensure(r->places, name, log_progress, &image, &r->err) == 0)
        rc = 0;
    if (rc < 0)
        return rc;
    memcpy(it->record.image, image.digest, sizeof(it->record.image));
    memcpy(it->record.image_name, image.name, sizeof(it->record.image_name));
    return 0;
}

static int boot(struct request *r, struct sandbox *it, const struct document *policy)
{
    bool is_warm = spares_take(&it->record, &it->machine);
    ++*(is_warm ? &metrics.warm_starts : &metrics.other_starts);
    if (is_warm)
        return sandbox_adopt(r->places, &it->record, policy, &it->machine, &r->err);
    int rc = sandbox_create(r->places, &it->record, policy, &r->err)
                 ?: machine_find(r->places, it->record.disk, &it->machine, &r->err);
    if (rc == -EUCLEAN && it->record.origin[0])
        return refuse(r, 409, "sandbox_broken", "the snapshot does not boot");
    return rc;
}

static int conclude(struct request *r, struct sandbox *it, const struct secrets *secrets, int rc,
                    const char *source)
{
    struct error trouble;
    if (rc == 0 && secrets->environment.text.len)
        rc = environment_store(r->places, it->box.id, &secrets->environment, &r->err);
    if (rc == 0 &&
        (rc = box_go_live(r, it, source ? "sandbox.fork" : "sandbox.create", source)) == 0)
        return 0;
    machine_drop(&it->machine);
    if (it->box.is_unsettled && box_discard(r->places, it->box.id, &trouble) < 0)
        log_message("error", "sandbox", it->box.id, trouble.message);
    return rc;
}

static struct sandbox usual_sandbox(const struct request *r)
{
    return (struct sandbox){ { .is_persistent = true, .expiry_ms = DEFAULT_EXPIRY_MS },
                             { .vcpus = DEFAULT_VCPUS,
                               .memory_bytes = DEFAULT_MEMORY_BYTES,
                               .disk_bytes = DEFAULT_DISK_BYTES,
                               .lifetime_ms = MIN(DEFAULT_TIMEOUT_MS, r->tenant.max_lifetime_ms) },
                             .machine = NO_MACHINE };
}

int box_create_passing(struct request *r, const char *name, const struct document *policy,
                       struct sandbox *it)
{
    *it = usual_sandbox(r);
    it->box.is_persistent = false;
    it->record.lifetime_ms = r->tenant.max_lifetime_ms;
    int rc = christen(r, it);
    snprintf(it->box.name, sizeof(it->box.name), "%s", name);
    rc = rc ?: box_admit(r, it) ?: choose_image(r, it) ?: boot(r, it, policy);
    return conclude(r, it, &(struct secrets){ 0 }, rc, NULL);
}

int boxes_create(struct request *r)
{
    auto_sandbox struct sandbox it = usual_sandbox(r);
    auto_with(secrets_free) struct secrets secrets = { 0 };
    auto_with(origin_free) struct origin origin = { 0 };
    int rc = request_read_json(r, MAX_SETTINGS_BYTES) ?: christen(r, &it) ?: settings_read(r, "name image source", &it, &secrets)
                 ?: origin_read(r, BODY(r, "source"), &origin);
    bool has_snapshot = origin.snapshot.id[0];
    if (rc == 0 && has_snapshot && field_is_set(BODY(r, "image")))
        return refuse(r, 400, "bad_request", "a snapshot has its own image");
    if (rc == 0 && has_snapshot && !secrets.has_policy)
        rc = network_load(r->places, origin.snapshot.id, true, &secrets.policy, &r->err);
    start_from(&it, origin.snapshot.id);
    rc = rc ?: box_admit(r, &it) ?: (has_snapshot ? 0 : choose_image(r, &it)) ?: boot(r, &it, &secrets.policy);
    if (rc == 0 && origin.arguments.len)
        rc = origin_fetch(r, &it, &origin, &secrets.policy);
    return conclude(r, &it, &secrets, rc, NULL) ?: reply_sandbox(r, &it, WITH_ALL);
}

static int copy_and_start(struct request *r, const struct sandbox *source, struct sandbox *it,
                          const struct secrets *secrets)
{
    struct cordon_store *store = r->places->store;
    metrics.other_starts++;
    int rc = or_files_lost(r, sandbox_fork(r->places, source->box.id, it->box.id, &r->err));
    if (rc < 0)
        return rc;
    return sandboxes_update(store, &it->record, &r->err)
               ?: sandbox_set_policy(r->places, it->box.id, &secrets->policy, &r->err)
               ?: sandboxes_find(store, it->box.id, &it->record, &r->err) ?: sandbox_open(r->places, it->box.id, &it->machine, &r->err);
}

int boxes_fork(struct request *r)
{
    auto_sandbox struct sandbox source = NO_SANDBOX;
    auto_with(secrets_free) struct secrets secrets = { 0 };
    int rc = request_read_json(r, MAX_SETTINGS_BYTES) ?: find_by_name(r, span_of(r->parameters[0]), true, &source)
                 ?: network_load(r->places, source.box.id, false, &secrets.policy, &r->err)
                 ?: environment_load(r->places, source.box.id, &secrets.environment, &r->err);
    if (rc < 0)
        return rc;
    if (field_is_set(BODY(r, "image")))
        return refuse(r, 400, "unsupported",
                      "image is not supported here: a fork has the image of its source");
    auto_sandbox struct sandbox it = { source.box, source.record, .machine = NO_MACHINE };
    it.box.is_unsettled = false;
    bool has_files = box_is_running(r->places, &source) ||
                     (source.box.is_persistent && !source.box.needs_restore);
    rc = christen(r, &it) ?: settings_read(r, "name image", &it, &secrets);
    if (rc == 0 && !has_files) {
        start_from(&it, source.box.snapshot);
        rc = box_check_snapshot(r, &it.box);
    }
    rc = rc ?: box_admit(r, &it) ?: has_files ? copy_and_start(r, &source, &it, &secrets) : boot(r, &it, &secrets.policy);
    return conclude(r, &it, &secrets, rc, source.box.name) ?: reply_sandbox(r, &it, WITH_ALL);
}
