/*
 * A session is stored before its machine is started, and ended only once that has gone. So the
 * quotas count every machine, whatever crashes, and a new server has nothing to look for.
 */
#include "base/log.h"
#include "base/time.h"
#include "blobs/sparse.h"
#include "sandbox/disk.h"
#include "sandbox/label.h"
#include "sandbox/sweep.h"
#include "server/metrics.h"
#include "server/sandboxes/sandbox.h"
#include "server/sandboxes/service.h"

#include <stdio.h>

bool box_is_running(const struct places *places, struct sandbox *it)
{
    struct error ignored;
    machine_forget(&it->machine);
    return !it->session.stopped_ms &&
           machine_find(places, it->record.disk, &it->machine, &ignored) == 0;
}

/* It waits for a supervisor that is ending, which writes its usage before it lets the disk go. */
static int measure_disk(const struct places *places, struct sandbox *it, struct error *err)
{
    struct claim disk = NO_CLAIM;
    int rc = sandboxes_find(places->store, it->box.id, &it->record, err)
                 ?: disk_claim(places, it->record.disk, &disk, err);
    auto_close int fd = disk.fd;
    it->box.stored_bytes = rc == 0 ? sparse_stored_bytes(fd) : 0;
    return rc == -ENOENT ? 0 : rc;
}

/* A store that was restored from a backup may not know that a tenant counts on these files. */
static bool is_promised(const struct places *places, const struct sandbox_record *record)
{
    struct label label;
    return label_read(places, record->disk, &label) && label.is_persistent;
}

static int discard_files(const struct places *places, struct sandbox *it, struct error *err)
{
    int rc = sandbox_reset(places, it->box.id, NULL, NULL, err);
    if (rc < 0)
        return rc;
    it->box.needs_restore = true;
    return measure_disk(places, it, err);
}

int box_settle(const struct places *places, struct sandbox *it, struct error *err)
{
    struct box *box = &it->box;
    struct error trouble;
    machine_forget(&it->machine);
    /* One that lost its last writes has stopped all the same, and its session says so. */
    if (sandbox_stop(places, box->id, &trouble) == -ENODATA)
        log_message("warn", "sandbox", box->id, trouble.message);

    int rc = measure_disk(places, it, err);
    if (rc < 0)
        return rc;

    rc = sessions_close(places->store, &it->record, err);
    if (rc < 0)
        return rc;

    if (!box->is_persistent && is_promised(places, &it->record))
        box->is_persistent = true;
    if (!box->is_persistent && box->is_unsettled)
        rc = discard_files(places, it, err);
    if (rc < 0)
        return rc;

    box->is_unsettled = false;
    rc = boxes_put(places->store, box, err);
    return rc < 0 ? rc : sandbox_complete(places, it, err);
}

int or_files_lost(struct request *r, int rc)
{
    return refuse_on(r, rc, ENODATA, 409, "files_not_saved");
}

struct step {
    struct request *r;
    struct sandbox *it;
    const char *action, *detail;
};

static int store_pending(struct cordon_store *store, void *data, struct error *err)
{
    const struct step *step = data;
    const struct box *box = &step->it->box;
    struct box other;
    struct span name = { box->name, strlen(box->name) };
    int rc = boxes_find(store, box->tenant, name, &other, err);
    if (rc == 0 && strcmp(other.id, box->id) != 0)
        return refuse(step->r, 409, "sandbox_already_exists", "there is already a sandbox \"%s\"",
                      box->name);
    return (rc == -ENOENT ? 0 : rc) ?: boxes_put(store, box, err) ?: sessions_add(store, &step->it->session, err)
               ?: quota_check(store, &step->r->tenant, (struct load){ .sandboxes = 1, .memory_bytes = 1, .snapshot_bytes = 1 }, err);
}

int box_admit(struct request *r, struct sandbox *it)
{
    const struct sandbox_record *record = &it->record;
    struct box_session *session = &it->session;
    if (boxes_refusal())
        return refuse(r, 403, "sandboxes_unavailable", "%s", boxes_refusal());
    *session =
        (struct box_session){ .vcpus = record->vcpus,
                              .memory_bytes = record->memory_bytes,
                              .timeout_ms = MIN(record->lifetime_ms, r->tenant.max_lifetime_ms),
                              .created_ms = wall_ms() };
    memcpy(session->tenant, it->box.tenant, sizeof(session->tenant));
    memcpy(session->box, it->box.id, sizeof(session->box));
    memcpy(session->box_name, it->box.name, sizeof(session->box_name));
    memcpy(session->snapshot, record->origin, sizeof(session->snapshot));
    it->box.is_unsettled = true;
    /* Then once more, for a run or a job that was admitted before this session could be seen. */
    return or_over_quota(r, object_id_new("ses", session->id, &r->err)
                                ?: store_transact(r->places->store, store_pending, &(struct step){ r, it }, &r->err)
                                ?: quota_check(r->places->store, &r->tenant, (struct load){ .sandboxes = 1, .memory_bytes = 1 }, &r->err));
}

bool ports_next(struct span *rest, uint32_t *guest_port, uint32_t *host_port)
{
    struct span host, guest;
    uint64_t numbers[2] = { 0 };
    if (!span_cut(rest, ' ', &host))
        return false;
    span_cut(&host, ':', &guest);
    span_to_number(guest, UINT16_MAX, &numbers[0]);
    span_to_number(host, UINT16_MAX, &numbers[1]);
    *guest_port = (uint32_t)numbers[0];
    *host_port = (uint32_t)numbers[1];
    return true;
}

bool ports_find(const char *ports, uint32_t guest_port, uint32_t *host_port)
{
    struct span rest = span_of(ports);
    for (uint32_t each; ports_next(&rest, &each, host_port);)
        if (each == guest_port)
            return true;
    *host_port = 0;
    return false;
}

int box_publish(struct sandbox *it, struct error *err)
{
    char published[PORTS_SIZE] = "";
    uint32_t guest_port, host_port;
    int rc = 0;
    for (struct span old = span_of(it->session.routes);
         rc == 0 && ports_next(&old, &guest_port, &host_port);)
        if (!ports_find(it->box.ports, guest_port, &host_port))
            rc = machine_unpublish(&it->machine, guest_port, err);
    for (struct span wanted = span_of(it->box.ports);
         rc == 0 && ports_next(&wanted, &guest_port, &host_port);) {
        if (!ports_find(it->session.routes, guest_port, &host_port) && !server.settings.ports_url)
            rc = machine_publish(&it->machine, &host_port, guest_port, err);
        snprintf(strchr(published, '\0'), sizeof("65535:65535 "), "%u:%u ", (uint16_t)guest_port,
                 (uint16_t)host_port);
    }
    memcpy(it->session.routes, published, sizeof(published));
    return rc;
}

static int store_live(struct cordon_store *store, void *data, struct error *err)
{
    const struct step *step = data;
    const struct sandbox *it = step->it;
    return sandboxes_update(store, &it->record, err) ?: sessions_update(store, &it->session, err) ?: boxes_put(store, &it->box, err)
               ?: request_audit(step->r, step->action, it->box.name, step->detail);
}

int box_go_live(struct request *r, struct sandbox *it, const char *action, const char *detail)
{
    /* Its disk is its own by now, and need not keep a snapshot from being deleted. */
    it->record.origin[0] = '\0';
    it->box.needs_restore = false;
    it->box.updated_ms = it->session.started_ms = wall_ms();
    memcpy(it->box.session, it->session.id, sizeof(it->box.session));
    int rc = machine_begin(&it->machine, it->session.timeout_ms, 0, true, &r->err);
    if (rc < 0)
        return rc;

    rc = box_publish(it, &r->err);
    if (rc < 0)
        return rc;

    struct step step = { r, it, action, detail };
    rc = store_transact(r->places->store, store_live, &step, &r->err);
    if (rc == 0)
        label_write(r->places, it->record.disk);
    return rc;
}

static int restore(struct request *r, struct sandbox *it)
{
    return sandbox_reset(r->places, it->box.id, it->record.origin, NULL, &r->err)
               ?: sandboxes_find(r->places->store, it->box.id, &it->record, &r->err);
}

int box_discard(const struct places *places, const char *id, struct error *err)
{
    int rc = sandbox_remove(places, id, true, err);
    sweep(places);
    return rc == -ENOENT ? boxes_remove(places->store, id, err) : rc;
}

int box_discard_unfinished(const struct places *places, const char *id, struct error *err)
{
    struct sandbox_record record;
    int rc = sandboxes_find(places->store, id, &record, err);
    if (rc == 0 && is_promised(places, &record))
        return sandboxes_forget(places->store, id, err);
    return rc == 0 || rc == -ENOENT ? box_discard(places, id, err) : rc;
}

int box_check_snapshot(struct request *r, const struct box *box)
{
    struct snapshot_record snapshot;
    int rc = snapshots_find(r->places->store, box->snapshot, &snapshot, &r->err);
    if (rc == -ENOENT || (rc == 0 && snapshot.expires_ms <= wall_ms()))
        return refuse(
            r, 410, "snapshot_not_found",
            "the sandbox's files have not been kept, and it has no snapshot to start from");
    return rc;
}

int box_resume(struct request *r, struct sandbox *it)
{
    if (box_is_running(r->places, it))
        return 0;
    int rc = it->box.is_unsettled ? box_settle(r->places, it, &r->err) : 0;
    if (rc == 0 && it->box.needs_restore && (rc = box_check_snapshot(r, &it->box)) == 0)
        memcpy(it->record.origin, it->box.snapshot, sizeof(it->record.origin));
    if (rc < 0 || (rc = box_admit(r, it)) < 0 ||
        (it->box.needs_restore && (rc = restore(r, it)) < 0))
        return rc;
    metrics.other_starts++;
    rc = sandbox_open(r->places, it->box.id, &it->machine, &r->err)
             ?: box_go_live(r, it, "sandbox.resume", NULL);
    if (rc == -EUCLEAN)
        return refuse(r, 409, "sandbox_broken",
                      "the sandbox does not boot: set its currentSnapshotId, or delete it");
    return rc ?: 1;
}
