/*
 * Sandboxes: a disk with a row, and a machine while one is needed. A tenant reaches only its own,
 * by their names. The operator reaches all, by their ids, and its own have their names for ids.
 *
 * A call that takes a `struct sandbox *out` fills in NO_SANDBOX with how the sandbox then stands.
 */
#pragma once

#include "policy/document.h"
#include "sandbox/network_log.h"
#include "service/sandboxes/commands.h"
#include "service/tenants/admission.h"
#include "store/sessions.h"
#include "store/snapshots.h"
#include "store/volumes.h"

#include <jansson.h>

/* A tenant knows a snapshot by this and its id. */
#define SNAPSHOT_PREFIX "snap_"
/* For what does not expire. */
#define CENTURY_MS (UINT64_C(36525) * 86400 * 1000)

enum {
    MAX_ENVIRONMENT_BYTES = 256 * 1024
};

struct sandbox {
    struct sandbox_row row;     /* All zero for a session whose sandbox has been removed. */
    struct session_row session; /* Its latest, or the one that was asked for. */
    struct machine machine;     /* From the calls that start it or connect to it. */
};

#define NO_SANDBOX ((struct sandbox){ .machine = NO_MACHINE })

void sandbox_release(struct sandbox *sandbox);

#define auto_sandbox auto_with(sandbox_release)

static inline bool session_is_running(const struct session_row *session)
{
    return session->started_ms && !session->stopped_ms;
}

/* A sandbox, by its name or else by one of its sessions. */
struct sandbox_ref {
    const char *name, *session;
};

#define BY_NAME(text) ((struct sandbox_ref){ .name = (text) })
#define BY_SESSION(text) ((struct sandbox_ref){ .session = (text) })

/* A repository or a tarball, which the guest fetches into its workspace. */
struct sandbox_source {
    bool is_git;
    bool has_own_folder; /* A repository goes into a folder of its name. */
    struct span url, revision;
    const struct span *credentials; /* "USER:PASSWORD". With NULL, those in the URL. */
    uint64_t depth;
    wait_fn *wait; /* For the fetch. */
    void *wait_data;
};

struct snapshot_retention {
    uint64_t count;            /* Zero keeps all. */
    const uint64_t *expiry_ms; /* With NULL, the sandbox's snapshot expiry. */
    bool evicts;               /* Those beyond the count are deleted. */
};

/* What is zero or NULL takes its default, or for a fork or an update stays as it is. */
struct sandbox_spec {
    const char *name;
    const char *image, *snapshot; /* For an update, the second becomes its current snapshot. */
    const struct sandbox_source *source;
    const char *vmm;

    uint64_t vcpus, memory_bytes, disk_bytes;
    uint64_t lifetime_ms, idle_ms, max_age_ms;
    const bool *is_persistent;
    const bool *pauses; /* When it is idle or its time is up, it is paused and not stopped. */
    const uint64_t *snapshot_expiry_ms; /* Zero is no expiry. */
    const struct snapshot_retention *retention;

    const struct buf *ports;       /* Of uint16_t. */
    const struct buf *tags;        /* Each key and then its value, with a NUL after each. */
    const struct buf *environment; /* Each NAME=VALUE, with a NUL after it. */
    const struct buf *mounts;      /* Of struct volume_mount. */
    const struct document *policy;
    /* The operator's only. It is not listed, goes with this process, and needs no name. */
    bool is_temporary;
    bool is_live;       /* A fork gets its source's memory too, and with that its processes. */
    bool copies_disk;   /* A fork gets its source's files as they are now, also without that. */
    bool is_disposable; /* It has one session, and a server removes it after that. */
    bool stays_stopped; /* Only for a fork. */
};

/* Nobody can use one until it is whole, and one that never became so is removed. */
int sandboxes_create(struct service *service, const struct caller *caller,
                     const struct sandbox_spec *spec, struct sandbox *out, struct error *err);

/* Another with the same settings and policy. fork_origin.c says which files it gets. */
int sandboxes_fork(struct service *service, const struct caller *caller, const char *name,
                   const struct sandbox_spec *spec, struct sandbox *out, struct error *err);

int sandboxes_get(struct service *service, const struct caller *caller, struct sandbox_ref ref,
                  struct sandbox *out, struct error *err);

/* The same with its machine, or else ERR_NOT_RUNNING. By its name, one that is paused is woken. */
int sandboxes_connect(struct service *service, const struct caller *caller, struct sandbox_ref ref,
                      struct sandbox *out, struct error *err);

/* The same, but it is started if need be, and then this returns 1. See `session.memory_loss`. */
int sandboxes_start(struct service *service, const struct caller *caller, const char *name,
                    struct sandbox *out, struct error *err);

/* A policy and ports hold at once, and the rest from its next start. */
int sandboxes_update(struct service *service, const struct caller *caller, const char *name,
                     const struct sandbox_spec *spec, struct sandbox *out, struct error *err);

/* If the policy is wrong, the old one stays. By a session, only while that is running. */
int sandboxes_set_policy(struct service *service, const struct caller *caller,
                         struct sandbox_ref ref, const struct document *policy, struct sandbox *out,
                         struct error *err);

/* Gives a running session more time. */
int sandboxes_extend(struct service *service, const struct caller *caller, struct sandbox_ref ref,
                     uint64_t more_ms, struct sandbox *out, struct error *err);

/*
 * Ends its session, and keeps its memory for the next. It succeeds for one that is paused already,
 * and gives ERR_NOT_RUNNING for one that is stopped. After any other failure it is still running.
 */
int sandboxes_pause(struct service *service, const struct caller *caller, struct sandbox_ref ref,
                    struct sandbox *out, struct error *err);

/* One that is paused loses its memory. ERR_FILES_LOST if it has stopped, now or earlier, without
 * writing all of its files. */
int sandboxes_stop(struct service *service, const struct caller *caller, struct sandbox_ref ref,
                   struct sandbox *out, struct error *err);

/* Stops it, and goes back to the snapshot, to the other image, or with neither to its own. */
int sandboxes_reset(struct service *service, const struct caller *caller, const char *name,
                    const char *snapshot, const char *image, struct error *err);

struct removal_spec {
    bool keeps_snapshots;
    /* Unless NULL, it sees the sandbox after its stop, while its usage and policy can be read. */
    void (*on_stopped)(void *data, const struct sandbox *sandbox);
    void *data;
};

int sandboxes_remove(struct service *service, const struct caller *caller, const char *name,
                     struct removal_spec spec, struct error *err);

/* An array of struct sandbox, without machines. The operator gets all, whatever the query. */
int sandboxes_list(struct service *service, const struct caller *caller,
                   const struct sandbox_query *query, struct buf *out, struct error *err);

/* An array of struct session_row, of one sandbox's if its name is not NULL. */
int sandboxes_list_sessions(struct service *service, const struct caller *caller, const char *name,
                            struct page page, struct buf *out, struct error *err);

/* For one of the operator's that is given no idle time. */
#define DEFAULT_IDLE_MS (UINT64_C(15) * 60 * 1000)

struct sandbox_usage {
    bool is_running, is_emulated;
    bool is_stopping;     /* Its row does not yet say how that went. */
    struct usage now;     /* Of its machine. */
    struct usage earlier; /* Of its sessions that have stopped. */
    uint64_t earlier_duration_ms;
};

/* These two take the id of a sandbox, as a row or a session has it. */
int sandboxes_read_usage(struct service *service, const struct caller *caller, const char *id,
                         struct sandbox_usage *out, struct error *err);
int sandboxes_read_policy(struct service *service, const struct caller *caller, const char *id,
                          struct document *out, struct error *err);

/* As network_log_read(). A tenant is told nothing of the operator's network, files or commands. */
int sandboxes_read_network_log(struct service *service, const struct caller *caller,
                               const char *name, struct log_query query,
                               void (*visit)(const json_t *entry, void *data), void *data,
                               struct error *err);

/* Removes what crashes have left and what has expired. What it cannot, it leaves for next time. */
void sandboxes_sweep(struct service *service);

/* ---- Ports ---------------------------------------------------------------------------------- */

/* Takes the first of a sandbox's ports, or of a session's routes. */
bool ports_next(struct span *rest, uint32_t *guest_port, uint32_t *host_port);
bool ports_find(const char *ports, uint32_t guest_port, uint32_t *host_port);

/* A connection to a published port. It counts against its tenant's quota until it is closed. */
struct port_socket {
    int fd;
    char tenant[NAME_SIZE];
    struct admission admission;
};

#define NO_PORT_SOCKET ((struct port_socket){ -1 })

/* For anyone who has the port's address. ERR_GUEST_FAILED if nothing there takes it. */
int sandboxes_connect_port(struct service *service, struct span route_key, uint32_t port,
                           struct port_socket *out, struct error *err);
void port_socket_close(struct port_socket *socket);

/* ---- Snapshots ------------------------------------------------------------------------------ */

struct snapshot_spec {
    uint64_t expiry_ms; /* Zero for the sandbox's own. */
    bool ends_session;  /* It is stopped first, and this becomes its current snapshot. */
    bool is_live;       /* It has the memory too. Not together with the former. */
};

/* ERR_FILES_LOST if the guest cannot write its files. */
int snapshots_create(struct service *service, const struct caller *caller, struct sandbox_ref ref,
                     struct snapshot_spec spec, struct snapshot_row *out, struct sandbox *sandbox,
                     struct error *err);

int snapshots_get(struct service *service, const struct caller *caller, const char *id,
                  struct snapshot_row *out, struct error *err);

int snapshots_remove(struct service *service, const struct caller *caller, const char *id,
                     struct snapshot_row *out, struct error *err);

/* An array, of one sandbox's if its name is not NULL. The operator gets all, whatever the page. */
int snapshots_list(struct service *service, const struct caller *caller, const char *name,
                   struct page page, struct buf *out, struct error *err);

/* ---- Scratch sandboxes ---------------------------------------------------------------------- */

/*
 * A scratch sandbox is one of a tenant's that is removed once it has stopped. It is known by a key
 * of the caller's choosing, and has the tenant's ceiling for a policy, or else no network.
 *
 * This gives its machine, and returns 1 if that is new. If there is none and `creates` is
 * false, it fails with ERR_NOT_RUNNING.
 */
int scratch_open(struct service *service, const struct caller *caller, const char *key,
                 bool creates, struct machine *out, struct error *err);
int scratch_remove(struct service *service, const struct caller *caller, const char *key,
                   struct error *err);
