/*
 * The client of a machine, which is one running microVM. exec.h runs its commands, and files.h
 * moves its files. Every call blocks.
 *
 * Any request can fail with ERR_NOT_RUNNING, with ERR_MACHINE_LOST if the supervisor goes away
 * during it, and with ERR_GUEST_FAILED in the supervisor's or the guest's own words.
 */
#pragma once

#include "blobs/drafts.h"
#include "blobs/paths.h"
#include "protocol/supervisor.h"

#include <sys/types.h>

struct machine {
    char id[ID_SIZE]; /* Its disk's. */
    int folder_fd;
    int lease_fd; /* With `pid`, only in the process that launched it. */
    pid_t pid;
    /* These two only from machine_find(). */
    bool is_emulated;
    uint8_t version; /* Of its supervisor's protocol. */
    /* These two only from machine_await(). */
    uint8_t boot_kind;
    char memory_loss[MEMORY_LOSS_SIZE];
};

#define NO_MACHINE ((struct machine){ .folder_fd = -1, .lease_fd = -1 })

#define DEFAULT_VCPUS 1
#define DEFAULT_MEMORY_BYTES (UINT64_C(512) << 20)
#define DEFAULT_DISK_BYTES (UINT64_C(8) << 30)

/* ---- Starting and ending: launch.c ---------------------------------------------------------- */

/* Refuses, with the limits, what no guest could boot with. */
int machine_check_size(uint64_t vcpus, uint64_t memory_bytes, uint64_t disk_bytes,
                       struct error *err);

/* Whether this VMM can use a disk that has a base. An empty name is as in struct boot. */
bool machine_takes_layers(const char *vmm);

/*
 * Starts a supervisor, which shares the disk's lock, and does not wait for the boot. With no disk
 * it gets a new one, which goes with it unless a row names it. The machine ends with this process,
 * until machine_begin() says otherwise.
 */
int machine_launch(const struct paths *paths, const struct locked_file *disk, int image_fd,
                   const struct boot *boot, struct machine *out, struct error *err);

/* For a process that starts in another folder: the variables that hold paths, made absolute. */
struct words;
void machine_add_path_settings(struct words *words, const struct paths *paths);

/* Waits for the boot, which makes `lease_fd` readable. ERR_BAD_DISK if the disk is to blame. */
int machine_await(struct machine *machine, struct error *err);

/* Both of those, for the image with this digest. With NULL, the disk is the root. */
int machine_boot(const struct paths *paths, const struct locked_file *disk, const char *image,
                 struct boot boot, struct machine *out, struct error *err);

/* Ends one that this process launched, and waits until nothing of it is left. Lets any other go. */
void machine_end(struct machine *machine);
struct usage machine_end_with_usage(struct machine *machine);

#define auto_machine auto_with(machine_end)

/* Gives up the lease of one that keeps running. Returns its supervisor, for the caller to reap. */
pid_t machine_detach(struct machine *machine);

/*
 * For one whose supervisor is from before the service: starts an adopter, which records its end.
 * That shares `lock_fd`, which is from machine_lock_adopter(). Returns it, for the caller to reap.
 */
pid_t machine_adopt(const struct paths *paths, const struct machine *machine, const char *session,
                    int lock_fd, struct error *err);

/* ---- Requests: machine.c -------------------------------------------------------------------- */

/* Finds one that anyone has launched. */
int machine_find(const struct paths *paths, const char *id, struct machine *out, struct error *err);

/* Whether its supervisor still lives, even if that is stuck or ending. It never waits. */
bool machine_is_alive(const struct paths *paths, const char *id);

/* Whether it is alive, and its supervisor may be from before the service. It never waits. */
bool machine_may_lack_service(const struct paths *paths, const char *id);

/* Returns the lock that its adopter is to have, or ERR_BUSY if it has an adopter. */
int machine_lock_adopter(const struct paths *paths, const char *id, struct error *err);

/* Whether a request that failed with `rc` did so because the machine has ended. */
bool machine_has_ended(const struct machine *machine, int rc);

/* Starts its clocks, or starts them again. */
int machine_begin(const struct machine *machine, const struct begin *begin, struct error *err);

/*
 * Stops one that anyone has launched. Afterwards its disk is free, or about to be. ERR_NOT_RUNNING
 * if it was not running, and ERR_FILES_LOST if it has stopped without writing all of its files.
 */
int machine_stop(const struct paths *paths, const char *id, struct error *err);

/* The same for a disk that is to go, so that neither of those two matters. */
int machine_abandon(const struct paths *paths, const char *id, struct error *err);

/*
 * Ends it, and leaves its disk a memory image, from which the next machine on that disk goes on.
 * After a failure it is still running. ERR_OVER_QUOTA if its memory takes more than `max_bytes`.
 */
int machine_pause(const struct machine *machine, uint64_t max_bytes, struct error *err);

/*
 * `request` is from network_prepare(). Once this returns, the policy is in force. It can fail with
 * ERR_POLICY_REFUSED, which leaves the old one, or with ERR_NO_GATEWAY, which leaves no network.
 */
int machine_set_policy(const struct machine *machine, const struct buf *request, struct error *err);

/* Returns a descriptor. Until that is closed, or given to machine_thaw(), the disk is still. */
int machine_freeze(const struct machine *machine, struct error *err);

/* The same without the guest's help, so the disk is as a power cut would leave it. */
int machine_halt(const struct machine *machine, struct error *err);

/* As machine_freeze(), and it first saves the memory image that goes with a copy of the disk. */
int machine_capture(const struct machine *machine, const char *copy_id, bool syncs,
                    struct error *err);

/* It fails if the disk has not been still all the while. */
int machine_thaw(int *freeze_fd, struct error *err);

int machine_usage(const struct machine *machine, struct usage *out, struct error *err);

/* A `host_port` of zero becomes a free one. */
int machine_publish(const struct machine *machine, uint32_t *host_port, uint32_t guest_port,
                    struct error *err);
int machine_unpublish(const struct machine *machine, uint32_t guest_port, struct error *err);

/* Returns a socket that leads to that port of the guest's. */
int machine_connect(const struct machine *machine, uint32_t guest_port, struct error *err);
