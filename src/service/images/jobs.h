/*
 * Tenants' own images. Each is made by a job, which is a process of its own: a restart of the
 * server does not end it, and ending it ends all of its machines. A job holds the lock of its id.
 */
#pragma once

#include "service/images/images.h"
#include "store/images.h"

enum image_job_kind {
    JOB_PULL,
    JOB_IMPORT, /* Its upload is from `docker save`, or an OCI archive. */
    JOB_BUILD   /* Its upload is a tarball of a folder with a Dockerfile. */
};

/* Each span has a NUL after it, and is empty if it is not given. */
struct image_job_spec {
    uint8_t kind;
    struct span name;   /* For a pull, the reference. */
    struct span logins; /* For registries, in the form of Docker's config.json. */
    /* For a build. */
    struct span file, target;
    struct span arguments; /* NAME=VALUE, each with its NUL. */
    struct span policy;    /* Empty for the tenant's default. */
    uint8_t skips_cache;
};

struct upload {
    /* Gives the next piece, which is empty at the end. */
    int (*read)(void *data, struct span *bytes);
    void *data;
};

/* It returns once the job has its upload. A pull that is under way is shared. */
int image_jobs_start(struct service *service, const struct caller *caller,
                     const struct image_job_spec *spec, const struct upload *upload,
                     struct image_row *out, struct error *err);

/* owned.c. An array of struct image_row, with the newest first. */
int tenant_images_list(struct service *service, const struct caller *caller, struct page page,
                       struct buf *out, struct error *err);
int tenant_images_get(struct service *service, const struct caller *caller, const char *id,
                      struct image_row *out, struct error *err);

/* Adds what is kept of its job's log after that offset, and gives the offset of the end. */
int tenant_images_read_log(struct service *service, const struct caller *caller, const char *id,
                           uint64_t after, struct buf *out, uint64_t *end, struct error *err);

/* It ends its job, if that is running. Sandboxes and snapshots that use it keep it. */
int tenant_images_remove(struct service *service, const struct caller *caller, const char *id,
                         struct image_row *out, struct error *err);

/* job_process.c: the whole life of a job's process. Returns its exit code. */
int image_job_main(const char *tenant, const char *id);

/* ---- For the service itself ----------------------------------------------------------------- */

#define IMAGE_JOB_COMMAND "image-job"
#define JOB_ID_PREFIX "img"

/* A job's descriptors. The helpers follow, in the order of their enum. */
enum {
    JOB_FD_SPEC = 3,
    JOB_FD_UPLOAD,
    JOB_FD_LOCK,
    JOB_FD_FIRST_HELPER
};

void image_job_spec_encode(const struct image_job_spec *spec, struct buf *out);

/* It borrows the bytes. */
bool image_job_spec_decode(struct span bytes, struct image_job_spec *out);

/* Starts to pull an image that the tenant lacks, or joins that pull, and waits for it. */
int image_job_pull_and_wait(const struct context *context, const char *reference,
                            struct error *err);

/* If its process has gone without a word, it fails from now on. */
int image_job_reconcile(const struct context *context, struct image_row *row, struct error *err);

/* How many bytes one more image of the caller's tenant may have. */
int image_job_read_room(const struct context *context, uint64_t *bytes, struct error *err);

/* owned.c: the one spelling of a tenant's name for an image, which can be a reference. */
int tenant_image_spell(const char *given, char out[IMAGE_NAME_SIZE], struct error *err);

/* One that is ready. Finding it counts as a use. */
int tenant_image_find(const struct context *context, const char *name, struct image_row *out,
                      struct error *err);

/* Fails the jobs whose processes have gone, and removes what has long been unused. */
void tenant_images_sweep(const struct context *context);

/* Its caches have only the room that is left in its quota, so they never cause a refusal. */
void tenant_images_trim_caches(const struct context *context, const struct tenant *tenant);

/* For a tenant whose rows have been removed: its caches, and the network logs of its jobs. */
void tenant_images_remove_files(const struct context *context, const char *tenant);

/* job_work.c: fills in the row's source and image. Returns what keeps that from being swept. */
int image_job_work(const struct context *context, const struct image_job_spec *spec,
                   void (*on_output)(struct span bytes), struct image_row *row, struct error *err);

/* job_network_log.c: adds to the job's own log the hosts that its machines were refused. */
void job_report_blocked(const struct context *context, const char *id);

/* Removes those that are a week old, and those of jobs that have been removed. */
void job_network_logs_sweep(const struct context *context);
