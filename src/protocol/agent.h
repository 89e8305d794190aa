/*
 * What the supervisor and the agent say to each other. The agent writes GUEST_BANNER once it has
 * booted, and the channel follows. Only the supervisor opens a stream. It sends one request and
 * then any input, as plain bytes, and resets the stream after the last reply.
 *
 * A guest can outlive its supervisor, so the agent announces AGENT_VERSION on every connection, and
 * answers a request that it does not know with FAILED. Raise the version with any change here or in
 * egress.h. Raise OLDEST_AGENT_VERSION when the supervisor can no longer serve an older agent.
 *
 * The host may drop either channel at any moment, and connect again:
 *
 * - On vsock it connects to the same port, and the new connection replaces the old.
 * - A serial port has no connections, and may still hold old bytes in both directions. So the host
 *   writes a line to RESET_PORT_NAME: the other port's name, and a new random marker that starts
 *   with RESET_MARKER_START. The agent leaves the old connection and writes the marker to that
 *   port. The host drops all up to the marker and writes it back, and the agent does the same.
 *
 * A START's stream has the command's id, by which the host attaches it again: see channel.h. Every
 * other request has an id above those, except CONNECT, which ends with the connection.
 */
#pragma once

#include "protocol/task.h"

#define GUEST_BANNER "cordon agent\n"
#define GUEST_PORT_NAME "control"
#define RESET_PORT_NAME "reset"
#define RESET_MARKER_START '#'
#define GUEST_WORKSPACE "/workspace"
/* Strings, each with its NUL, such as env=NAME=VALUE. docs/internals/formats.md has the rest. */
#define IMAGE_SETTINGS_FILE "/etc/cordon/image"
/* A command that has this variable is told that the image's default user has called sudo. */
#define SUDO_COMMAND "SUDO_COMMAND="
/* For TASK_WRITE_FILES: an entry with DEFAULT_FILE_MODE leaves an existing file's mode as it is. */
#define KEEP_MODES "keep-modes"

enum {
    AGENT_VERSION = 2,
    OLDEST_AGENT_VERSION = 1,
    GUEST_VSOCK_PORT = 1,
    GUEST_UID = 1000,
    DEFAULT_FILE_MODE = 0644,
    FIRST_COMMAND_ID = 1,
    GUEST_SEED_BYTES = 64,
    GUEST_FRAME_BYTES = 2 * 1024 * 1024,
    MAX_MOUNTS = 4,
    MAX_REQUEST_BYTES = 1024 * 1024,
    /* With its headers, this fills a power of two, which is what libevent allocates. */
    MAX_OUTPUT_BYTES = 128 * 1024 - 256,
    MAX_REASON_BYTES = 400,
    MAX_IMAGE_SETTINGS_BYTES = 256 * 1024,
    MAX_START_COMMAND_BYTES = 16 * 1024, /* An image's start command, or its readiness check. */
    /* From a task. Its other failures give 1. */
    EXIT_NO_SUCH_FILE = 2
};

/* Unless it says otherwise, the reply to each is DONE or FAILED. */
enum request_type {
    /*
     * u8 has_image, u64 wall clock in µs, seed, and the image's window: u64 sizes of that, of its
     * zeros and of the image, a u32 count, and u64 offset and length for each extent. RESULT has
     * fields for the image's start command and its readiness check.
     */
    REQUEST_SET_UP = 1,
    REQUEST_PING,
    REQUEST_START,   /* u32 id, struct start. Replies: STARTED, STDOUT and STDERR, EXIT */
    REQUEST_SIGNAL,  /* u32 id, u8 signal. SIGKILL is for all that the command has started */
    REQUEST_RESIZE,  /* u32 id, u32 rows, u32 columns */
    REQUEST_CONNECT, /* u32 port. Replies: STARTED, STDOUT, STDOUT_END, DONE */
    REQUEST_FREEZE,  /* Writes everything to the disk, and holds further writes back */
    REQUEST_WAKE,    /* u64 wall clock in µs. After any halt. It ends a freeze or a suspension */
    REQUEST_SHUT_DOWN,
    REQUEST_TRUST,          /* The certificate of the gateway's authority, in PEM */
    REQUEST_CLOSE_DETACHED, /* Ends what the host has not attached again, and kills its commands */
    /*
     * u8 frees memory. Stops all other processes, and writes everything to the disks. RESULT has a
     * bit for each GUEST_FRAME_BYTES of its addresses, set for those that it leaves unused for now.
     */
    REQUEST_SUSPEND,
    REQUEST_RELEASE_MEMORY, /* It may use those frames again, whatever they now hold */
    REQUEST_RESUME,         /* u8 is a copy, u64 wall clock in µs, seed. After it has been saved */
    REQUEST_MOUNT, /* u8 volume, u8 is read-only, and a path with its NUL. It may be there already
                    */
    REQUEST_TYPE_END
};

enum reply_type {
    REPLY_DONE = 1,
    REPLY_FAILED, /* u8 enum failure, text */
    REPLY_STARTED,
    REPLY_STDOUT,
    REPLY_STDERR,
    REPLY_STDOUT_END,
    REPLY_EXIT,  /* u8 enum ending, u8 exit code or signal */
    REPLY_RESULT /* As DONE, with bytes */
};

/* They are the exit codes that shells give these cases. */
enum failure {
    FAILURE_OURS = 125,
    FAILURE_CANNOT_RUN = 126,
    FAILURE_NOT_FOUND = 127
};

enum ending {
    ENDING_EXITED,
    ENDING_SIGNALLED,
    ENDING_OUT_OF_MEMORY, /* With SIGKILL, also if the victim was a child and a shell said 137. */
    ENDING_TIMED_OUT      /* Only the supervisor says this. */
};
