/*
 * A stand-in for Firecracker, written from its API specification, its documents and its source. It
 * checks the calls, and then becomes an emulated QEMU. A library in there is the vsock device and
 * the rest of the API. So the driver, its jail and the guest's virtio drivers are all the real
 * ones.
 *
 * Its file's name can end in a fault to show, as in firecracker-refuses, or in a version.
 */
#pragma once

#include "base/buf.h"

#include <jansson.h>

#define EXPORTED __attribute__((visibility("default")))

/* The first three are from the `bwrap` beside this file, and the rest last across the exec. */
enum stand_in_fd {
    FD_MONITOR = 100, /* The two ends of QMP. */
    FD_MONITOR_FOR_QEMU,
    FD_MEMORY, /* QEMU takes it for the guest's memory. */
    FD_API,
    FD_MACHINE, /* A struct machine. That of a snapshot has QEMU's state after it. */
    FD_LOADED_MEMORY,
    FD_VHOST, /* An eventfd, which QEMU takes for the kernel's vsock device. */
    FD_VSOCK_LISTENER,
    FD_FIRST_DRIVE
};

enum {
    MAX_DRIVES = 8,
    PATH_SIZE = 108,
    FIRST_HOST_PORT = 1 << 30
};

#define MACHINE_MAGIC "stand-in's state"

/* What a snapshot remembers, beside the state of QEMU. */
struct machine {
    char magic[sizeof(MACHINE_MAGIC)];
    char fault[32];
    json_int_t vcpus, memory_mib, cid;
    char vsock_path[PATH_SIZE];
    uint32_t next_host_port;
    int drive_count;
    struct drive {
        char path[PATH_SIZE];
        int is_read_only;
    } drives[MAX_DRIVES];
    bool has_balloon, reports_free_pages, is_loaded;
};

/* requests.c: what the API has in common before the boot and after it. */
extern struct machine machine;
extern json_error_t problem;

bool shows(const char *fault);

/* With JSON_STRICT, a member that the format leaves out is an error, as it is for Firecracker. */
#define unpack(body, ...) (json_unpack_ex(body, &problem, JSON_STRICT, __VA_ARGS__) == 0)

struct route {
    const char *start; /* A method and a path. One that ends in a slash takes a name after it. */
    const char *(*serve)(json_t *body, const char *name); /* Returns why it refuses, or NULL. */
};

/* Reads a request from FD_API, and gives it to one of the routes, which end at an empty one. */
const char *request_serve(const struct route *routes);
void request_answer(const char *refusal);

/* emulator.c. The three texts are NULL for a machine that is loaded. */
_Noreturn void emulator_become(const char *kernel, const char *initrd, const char *kernel_line);

/* monitor.c: each exits if QEMU refuses. `fd` has, or gets, the devices' state at its offset. */
void monitor_execute(const char *command);
void monitor_open(void);
void monitor_migrate(const char *command, int fd);

/* memory.c: NULL until QEMU has mapped it. */
extern char *guest_memory;

/* queues.c: the kernel's vhost, as far as one vsock device needs it. */
enum queue_index {
    TO_GUEST,
    FROM_GUEST
};

/* For all of the calls below, and all of the device's state. */
void queues_lock(void);
void queues_unlock(void);

/* Negative unless the guest runs and its driver is ready. */
int queue_kick_fd(enum queue_index index);

/* How many bytes the guest's next buffer holds, or zero if there is none. */
size_t queue_room(void);
void queue_give(struct span packet);
bool queue_take(struct buf *packet);

/* vsock.c */
_Noreturn void vsock_serve(void);

/* Ends the guest's connections, and tells the host nothing. */
void vsock_reset(void);

/* Between these two, nothing from the host is delivered. */
void vsock_hold(void);
void vsock_release_after_reset(void);
