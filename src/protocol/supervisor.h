/*
 * What a supervisor and its clients say to each other, as messages. A client connects, gets HELLO,
 * asks one thing, and reads answers up to a DONE, FAILED or EXIT. Clients are trusted: the socket
 * is in a folder that only its user can enter.
 *
 * A supervisor can outlive an upgrade, so its HELLO has its version, and a client speaks to every
 * version from OLDEST_PROTOCOL_VERSION on. No number below ever gets another meaning.
 */
#pragma once

#include "base/id.h"
#include "protocol/agent.h"
#include "protocol/usage.h"

/* In a machine's folder. */
#define MACHINE_SOCKET "socket"
/* An empty file, so that a supervisor from before the service can be found without a request. */
#define MACHINE_SERVICE_MARK "uses-service"

#define MIN_DISK_BYTES (UINT64_C(32) << 20)
#define MAX_DISK_BYTES (UINT64_C(1) << 40)

enum {
    PROTOCOL_VERSION = 2,
    OLDEST_PROTOCOL_VERSION = 1,
    /* An earlier supervisor opens the store itself, and not through protocol/service.h. */
    FIRST_PROTOCOL_WITH_SERVICE = 2,
    MAX_ASK_BYTES = MAX_REQUEST_BYTES,
    MAX_INPUT_BYTES = MAX_OUTPUT_BYTES,
    MAX_ANSWER_BYTES = MAX_OUTPUT_BYTES,
    /* Beside enum failure. The second is only for a start, and becomes 125 at the end. */
    FAILURE_TIMED_OUT = 124,
    FAILURE_BAD_DISK = 1,
    /* For a policy: the old one stays, or there is no network for either. */
    FAILURE_REFUSED,
    FAILURE_NO_GATEWAY,
    /* For a command: there is none such, it takes no input, or 64 are running. */
    FAILURE_NO_COMMAND,
    FAILURE_NO_INPUT,
    FAILURE_BUSY,
    /* For a start: the image's start command has failed, or a volume does not mount. */
    FAILURE_BAD_IMAGE,
    /* The machine has ended before the request was read, so that has had no effect. */
    FAILURE_UNREAD,
    MOUNT_PATH_SIZE = 256
};

/*
 * The descriptors that a supervisor starts with. The lease is a socket to whoever started it,
 * which first sends a struct boot. It gets FAILED or a struct boot_report in a DONE for the boot,
 * and a struct usage in a DONE at the end. When it closes, the machine ends, unless it has been
 * told to keep running.
 */
enum supervisor_fd {
    SUPERVISOR_LEASE = 3,
    SUPERVISOR_FOLDER,
    SUPERVISOR_DISK,
    SUPERVISOR_IMAGE,
    /* The helpers of its own version. */
    SUPERVISOR_GATEWAY,
    SUPERVISOR_SERVICE,
    SUPERVISOR_KERNEL,
    SUPERVISOR_INITRD,
    SUPERVISOR_FD_COUNT,

    /* An adopter has these two: a connection to the adopted supervisor, and its own lock. */
    ADOPTER_CONNECTION = SUPERVISOR_LEASE,
    ADOPTER_LOCK = SUPERVISOR_DISK
};

enum ask {
    ASK_BOOT = 1, /* struct boot, and only on the lease */
    ASK_BEGIN,    /* struct begin. It wakes a warm machine */
    ASK_START, /* u8 enum start_flag, u64 timeout in ms, struct start. INPUT and END may follow */
    ASK_INPUT,
    ASK_END,
    ASK_ATTACH,       /* u32 id, u8 enum attach_mode */
    ASK_SIGNAL,       /* As REQUEST_SIGNAL */
    ASK_RESIZE,       /* As REQUEST_RESIZE */
    ASK_PUBLISH = 10, /* u32 host port or 0, u32 guest port. DONE has the u32 host port */
    ASK_USAGE,        /* DONE has a struct usage */
    ASK_FREEZE,       /* After DONE the disk is still. END gets a second DONE if it has stayed so */
    ASK_STOP,         /* DONE comes once the disk is free */
    ASK_POLICY,   /* Fields for the sandbox's id, the folder and the environment, and an order */
    ASK_DESCRIBE, /* u32 id, or 0 for all, and u8 waits for its end. Answers: DETAILS for each */
    ASK_FEED,     /* struct feed. DONE has u8 taken, which it is unless it must wait, and u64 fed */
    ASK_CONNECT,  /* u32 guest port. After DONE, the socket is that connection */
    ASK_UNPUBLISH, /* u32 guest port */
    ASK_HALT,      /* As ASK_FREEZE, but the guest is not asked to write out its files */
    ASK_PAUSE,   /* u64 bytes that its memory may take. As ASK_STOP, and the disk has a memory image
                  */
    ASK_CAPTURE, /* u8 syncs, and an id with its NUL. As ASK_FREEZE, and that has a memory image */
    ASK_TYPE_END
};

enum start_flag {
    START_DETACHED = 1 << 0,
    START_FED = 1 << 1,      /* Its input comes by ASK_FEED. */
    START_SURVIVES = 1 << 2, /* If its starter leaves, it goes on as a detached one. */
    START_SAVED = 1 << 3,    /* It is to be in the file of saved_commands.h. */
    /* Only in a saved machine: its output waits a while for its starter to come back. */
    START_AWAITS_STARTER = 1 << 4
};

enum attach_mode {
    ATTACH_SO_FAR,
    ATTACH_TO_END,
    ATTACH_AS_STARTER /* The same, and the command waits for this client, if it has no starter. */
};

enum answer {
    ANSWER_HELLO = 1, /* u8 version, u8 uses KVM, and from some a field: its machine_name() */
    ANSWER_DONE,
    ANSWER_FAILED,  /* u8 failure, text */
    ANSWER_STARTED, /* u32 id, and from some the u64 time of its start */
    ANSWER_STDOUT,
    ANSWER_STDERR,
    ANSWER_CUT,  /* u64 bytes of output that are missing here, and from some u64 of them stderr's */
    ANSWER_EXIT, /* u8 enum ending, u8 exit code or signal */
    ANSWER_HELD = 10, /* The id of an approval, at any time after a START */
    ANSWER_DETAILS
};

struct boot_mount {
    char volume[ID_SIZE], path[MOUNT_PATH_SIZE];
    uint8_t is_read_only;
};

struct boot {
    uint64_t vcpus, memory_bytes;
    uint64_t
        format_bytes;  /* Unless zero, the disk is empty, and is to be formatted to this size. */
    uint8_t has_image; /* Without one the disk is the root, as when it is to become an image. */
    uint8_t is_warm;   /* It runs one command, and then waits halted for BEGIN. */
    const char *vmm;   /* Unless NULL or empty, in place of $CORDON_VMM. It is not encoded. */
    /* It starts the service that its image names, and with the second fails if that does. */
    uint8_t runs_service, needs_service;
    uint8_t shares_image;   /* It may map the same pages of its image as other machines do. */
    char tenant[NAME_SIZE]; /* Whose saved memory it may restore. Empty for the operator's. */
    uint8_t mount_count;
    struct boot_mount mounts[MAX_MOUNTS];
};

static inline void boot_encode(struct buf *out, const struct boot *boot)
{
    buf_add_u8(out, PROTOCOL_VERSION);
    buf_add_u64(out, boot->vcpus);
    buf_add_u64(out, boot->memory_bytes);
    buf_add_u64(out, boot->format_bytes);
    buf_add_u8(out, boot->has_image);
    buf_add_u8(out, boot->is_warm);
    buf_add_u8(out, boot->runs_service);
    buf_add_u8(out, boot->needs_service);
    buf_add_u8(out, boot->shares_image);
    buf_add_field(out, span_of(boot->tenant));
    buf_add_u8(out, boot->mount_count);
    for (const struct boot_mount *mount = boot->mounts; mount < boot->mounts + boot->mount_count;
         mount++) {
        buf_add_field(out, span_of(mount->volume));
        buf_add_field(out, span_of(mount->path));
        buf_add_u8(out, mount->is_read_only);
    }
}

static inline bool read_string_field(struct reader *in, char *out, size_t size)
{
    struct span text;
    if (!read_field(in, &text) || text.len >= size)
        return false;

    memcpy(out, text.data, text.len);
    out[text.len] = '\0';
    return true;
}

static inline bool boot_decode_mounts(struct reader *in, struct boot *out)
{
    if (!read_u8(in, &out->mount_count) || out->mount_count > MAX_MOUNTS)
        return false;

    for (struct boot_mount *mount = out->mounts; mount < out->mounts + out->mount_count; mount++)
        if (!read_string_field(in, mount->volume, sizeof(mount->volume)) ||
            !read_string_field(in, mount->path, sizeof(mount->path)) ||
            !read_u8(in, &mount->is_read_only))
            return false;
    return true;
}

/* False too if the sender has another version, as it may while Cordon is being upgraded. */
static inline bool boot_decode(struct reader *in, struct boot *out)
{
    uint8_t version;
    return read_u8(in, &version) && version == PROTOCOL_VERSION && read_u64(in, &out->vcpus) &&
           read_u64(in, &out->memory_bytes) && read_u64(in, &out->format_bytes) &&
           read_u8(in, &out->has_image) && read_u8(in, &out->is_warm) &&
           read_u8(in, &out->runs_service) && read_u8(in, &out->needs_service) &&
           read_u8(in, &out->shares_image) &&
           read_string_field(in, out->tenant, sizeof(out->tenant)) && boot_decode_mounts(in, out) &&
           reader_done(in);
}

enum boot_kind {
    BOOTED_FROM_FILES,
    BOOTED_WITH_SERVICE, /* The same, and its image's service is ready. */
    BOOTED_FROM_MEMORY   /* Its processes go on at BEGIN. */
};

struct boot_report {
    uint8_t kind;
    struct span notices;
    struct span memory_loss; /* Why the memory image of its disk could not be used, if so. */
};

static inline void boot_report_encode(struct buf *out, const struct boot_report *report)
{
    buf_add_u8(out, report->kind);
    buf_add_field(out, report->notices);
    buf_add_field(out, report->memory_loss);
}

static inline bool boot_report_decode(struct reader *in, struct boot_report *out)
{
    return read_u8(in, &out->kind) && read_field(in, &out->notices) &&
           read_field(in, &out->memory_loss);
}

struct begin {
    uint64_t lifetime_ms, idle_ms; /* Zero is no limit. */
    uint8_t keeps_running;         /* After its launcher has gone. */
    struct span session;           /* For the record of its stop. It may be empty. */
    uint8_t pauses;                /* At either limit it is paused, and not stopped. */
    struct span tenant;  /* As in struct boot, which a warm machine has had without one. */
    uint32_t holder_pid; /* Unless zero, it ends with this process. */
};

static inline void begin_encode(struct buf *out, const struct begin *begin)
{
    buf_add_u64(out, begin->lifetime_ms);
    buf_add_u64(out, begin->idle_ms);
    buf_add_u8(out, begin->keeps_running);
    buf_add_field(out, begin->session);
    buf_add_u8(out, begin->pauses);
    buf_add_u32(out, begin->holder_pid);
    buf_add_field(out, begin->tenant);
}

static inline bool begin_decode(struct reader *in, struct begin *out)
{
    return read_u64(in, &out->lifetime_ms) && read_u64(in, &out->idle_ms) &&
           read_u8(in, &out->keeps_running) && read_field(in, &out->session) &&
           read_u8(in, &out->pauses) && read_u32(in, &out->holder_pid) &&
           read_field(in, &out->tenant);
}

#define FEED_AT_END UINT64_MAX

/* What comes before the end of the input so far is skipped, so it is safe to send twice. */
struct feed {
    uint32_t id;
    uint64_t offset;
    uint8_t closes;
    struct span bytes;
};

struct details {
    uint32_t id;
    uint8_t ending, value;
    uint64_t started_ms, ended_ms; /* The second is zero while it runs. */
    struct span folder, arguments; /* Cut, if they are very long. */
};

static inline void details_encode(struct buf *out, const struct details *details)
{
    buf_add_u32(out, details->id);
    buf_add_u8(out, details->ending);
    buf_add_u8(out, details->value);
    buf_add_u64(out, details->started_ms);
    buf_add_u64(out, details->ended_ms);
    buf_add_field(out, details->folder);
    buf_add_field(out, details->arguments);
}

static inline bool details_decode(struct reader *in, struct details *out)
{
    return read_u32(in, &out->id) && read_u8(in, &out->ending) && read_u8(in, &out->value) &&
           read_u64(in, &out->started_ms) && read_u64(in, &out->ended_ms) &&
           read_field(in, &out->folder) && read_field(in, &out->arguments);
}
