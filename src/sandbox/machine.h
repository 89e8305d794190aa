/* A running microVM, as its supervisor's client sees it. Every call blocks. */
#pragma once

#include "channel/message.h"
#include "protocol/supervisor.h"
#include "sandbox/places.h"

#include <sys/types.h>

struct machine {
    char id[ID_SIZE]; /* Its disk's. */
    int folder_fd;
    int lease_fd; /* With `pid`, only in the process that launched it. */
    pid_t pid;
    bool is_emulated; /* Only from machine_find(). */
};

#define NO_MACHINE ((struct machine){ .folder_fd = -1, .lease_fd = -1 })

#define DEFAULT_VCPUS 1
#define DEFAULT_MEMORY_BYTES (UINT64_C(512) << 20)
#define DEFAULT_DISK_BYTES (UINT64_C(8) << 30)

/* Refuses, with the limits, what no guest could boot with. */
int machine_check_size(uint64_t vcpus, uint64_t memory_bytes, uint64_t disk_bytes,
                       struct error *err);

/*
 * Starts a supervisor, which shares the disk's lock, and does not wait for the boot. The machine
 * ends with this process, until machine_begin() says otherwise.
 */
int machine_launch(const struct places *places, const struct claim *disk, int image_fd,
                   const struct boot *boot, struct machine *out, struct error *err);

/* The same on a new disk of `boot->format_bytes`, which goes with it unless a row names it. */
int machine_launch_fresh(const struct places *places, int image_fd, const struct boot *boot,
                         struct machine *out, struct error *err);

/* Waits for the boot, which makes `lease_fd` readable. -EUCLEAN if the disk is to blame. */
int machine_await(const struct machine *machine, struct error *err);

/* Starts its clocks, where zero is no limit. */
int machine_begin(const struct machine *machine, uint64_t lifetime_ms, uint64_t idle_ms,
                  bool keeps_running, struct error *err);

/* Finds one that anyone has launched. -ESRCH if it is not running. */
int machine_find(const struct places *places, const char *id, struct machine *out,
                 struct error *err);

/* Whether its supervisor still lives, even if that is stuck or ending. It never waits. */
bool machine_is_alive(const struct places *places, const char *id);

/*
 * Stops one that anyone has launched. Afterwards its disk is free, or about to be. -ESRCH if it was
 * not running, and -ENODATA if it has stopped without writing all of its files.
 */
int machine_stop(const struct places *places, const char *id, struct error *err);

/* The same for a disk that is to go, so that neither of those two matters. */
int machine_abandon(const struct places *places, const char *id, struct error *err);

/* Ends one that this process launched, and waits until nothing of it is left. */
void machine_end(struct machine *machine, struct usage *usage);

/* Lets go of one that keeps running. Its supervisor, if a child, is the caller's to collect. */
void machine_forget(struct machine *machine);

/* machine_end() or machine_forget(), for a machine that is not to outlive a scope. */
void machine_drop(struct machine *machine);

#define auto_machine auto_with(machine_drop)

/* One request, and its answers. */
struct exchange {
    int fd;
    struct buf storage;
    struct message answer;
    uint8_t failure; /* After a failure, the exit code that suits it. */
};

#define NO_EXCHANGE ((struct exchange){ .fd = -1, .failure = FAILURE_OURS })

int exchange_open(struct exchange *exchange, const struct machine *machine, enum ask type,
                  const struct buf *body, struct error *err);

/* Waits for the next answer, which lasts until the next call. A FAILED one is an error. */
int exchange_next(struct exchange *exchange, uint64_t deadline_us, struct error *err);

/* Both, for a request that has one answer, and soon. `body` may be NULL. */
int exchange_ask(struct exchange *exchange, const struct machine *machine, enum ask type,
                 const struct buf *body, struct error *err);

/* Ends an ASK_FREEZE. It fails if the disk has not been still all the while. */
int exchange_thaw(struct exchange *exchange, struct error *err);

void exchange_close(struct exchange *exchange);

#define auto_exchange auto_with(exchange_close)

int machine_usage(const struct machine *machine, struct usage *out, struct error *err);
int machine_signal(const struct machine *machine, uint32_t id, int signal_number,
                   struct error *err);
int machine_resize(const struct machine *machine, uint32_t id, struct terminal_size size,
                   struct error *err);

/* A `host_port` of zero becomes a free one. */
int machine_publish(const struct machine *machine, uint32_t *host_port, uint32_t guest_port,
                    struct error *err);
int machine_unpublish(const struct machine *machine, uint32_t guest_port, struct error *err);

/* Returns a socket that leads to that port. -EPIPE if nothing listens there. */
int machine_connect(const struct machine *machine, uint32_t guest_port, struct error *err);

/* -EAGAIN, having given none, if it must wait. -ENOSTR if it takes none, -ECHILD if it has ended.
 */
int machine_feed(const struct machine *machine, const struct feed *feed, uint64_t *fed_bytes,
                 struct error *err);
