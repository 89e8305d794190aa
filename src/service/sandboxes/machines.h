/*
 * Temporary machines, which are no sandbox's. One has no row: it ends with this process, and its
 * share of the quotas is in this process's memory. So a crash leaves nothing of it to count.
 */
#pragma once

#include "blobs/images.h"
#include "policy/document.h"
#include "service/sandboxes/commands.h"
#include "service/tenants/quotas.h"
#include "store/sessions.h"

#include <jansson.h>

/* What is zero or NULL takes its default. */
struct machine_spec {
    const char *image;
    bool has_no_image; /* Its empty disk is the root, which is enough to see that it boots. */
    uint64_t vcpus, memory_bytes, disk_bytes, lifetime_ms;
    const struct document *policy; /* Only the operator's can have any network. */
    bool hides_emulation;          /* Its caller is told of that in another way. */
    /* For the audit log. A tenant that runs its own code must give them, and have that role. */
    const char *language, *version;
};

struct temporary_machine {
    struct machine machine;
    struct image image;
    struct service *service;
    char tenant[NAME_SIZE];
    struct load load;
    bool is_billed; /* It runs its tenant's code. */
    uint64_t started_ms;
    struct usage usage; /* From machines_release(). */
};

#define NO_TEMPORARY_MACHINE ((struct temporary_machine){ NO_MACHINE })

/* The longest that a tenant's code may run in one. */
static inline uint64_t machines_max_command_ms(const struct tenant *tenant)
{
    return MIN(tenant->max_run_ms, tenant->max_lifetime_ms);
}

/* Finds what is wrong with a spec, without a boot. */
int machines_check(const struct machine_spec *spec, struct error *err);

/* `out` needs releasing either way. */
int machines_boot(struct service *service, const struct caller *caller,
                  const struct machine_spec *spec, struct temporary_machine *out,
                  struct error *err);

/* Waits until nothing of it is left. */
void machines_release(struct temporary_machine *machine);

#define auto_temporary_machine auto_with(machines_release)

/* For the operator: one that any process has booted. */
int machines_find(struct service *service, const struct caller *caller, const char *id,
                  struct machine *out, struct error *err);

int machines_read_network_log(struct service *service, const struct caller *caller, const char *id,
                              void (*visit)(const json_t *entry, void *data), void *data,
                              struct error *err);

/* For any machine's supervisor, which still holds the disk's lock. */
int machines_record_end(struct service *service, const struct stop_report *end, struct error *err);

/* For a server, at its start. Finds whether this host may boot any. */
void machines_check_host(struct service *service, bool allows_emulation);

/* After that: ERR_NO_SANDBOXES, with the reason, if it may not. */
int machines_are_available(const struct service *service, struct error *err);

/* For a supervisor's service: ERR_VERSION once a later version has migrated the store. */
int machines_check_store(struct service *service, struct error *err);
