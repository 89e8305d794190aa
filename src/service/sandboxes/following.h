/*
 * Waiting on a command or on a folder, across the pauses of their sandbox. Nothing here wakes a
 * sandbox, or waits for its guest. While the sandbox is paused, a wait has no descriptor, and its
 * caller asks again after PAUSED_POLL_US.
 */
#pragma once

#include "sandbox/file_records.h"
#include "service/sandboxes/sandboxes.h"

enum {
    PAUSED_POLL_US = 200000
};

/* As sandboxes_connect(), but ERR_TRY_AGAIN while it is paused, pausing or waking. */
int sandboxes_connect_if_awake(struct service *service, const struct caller *caller,
                               const char *name, struct sandbox *out, struct error *err);

/* Each boot numbers its commands from 1, so an id has the time of the command's start too. */
struct command_id {
    uint32_t number;
    uint64_t started_ms;
};

struct command_id_text {
    char text[sizeof("4294967295-18446744073709551615")];
};

struct command_id_text command_id_format(struct command_id id);

/* ERR_NOT_FOUND unless it is one. */
int command_id_parse(const char *text, struct command_id *out, struct error *err);

/* ERR_NOT_FOUND if it has no such command, and ERR_MACHINE_LOST if an earlier boot may have had. */
int command_id_check(const struct caller *caller, const struct sandbox *sandbox,
                     struct command_id id, struct error *err);

/* What both kinds of wait have. The caller must outlive it. */
struct sandbox_follower {
    struct service *service;
    const struct caller *caller;
    char sandbox[SANDBOX_NAME_SIZE];
    struct machine machine;
    struct exec exec; /* Its `connection.fd` is what to wait for, unless that is negative. */
    /* The last session that it saw end in a pause for which nobody had asked, and if that is new.
     */
    char paused_session[OBJECT_ID_SIZE];
    bool has_new_pause;
};

struct sandbox_follower follower_new(struct service *service, const struct caller *caller,
                                     const char *sandbox);

/* True once for each time that the sandbox has paused by itself, as when its time was up. */
bool follower_take_pause(struct sandbox_follower *follower);

/* ---- A command's output --------------------------------------------------------------------- */

struct command_follower {
    struct sandbox_follower follower;
    struct command_id id;
    bool owns_command; /* It kills the command, if it is closed before that has ended. */
    /* Of stdout and of stderr, with any gaps. Nothing before the first of these is given again. */
    uint64_t given_bytes[2], received_bytes[2];
};

/*
 * Starts a command in a sandbox whose machine it takes. Unless the spec is START_DETACHED, this
 * owns the command, which waits for it if it is slow. For a command that has started, set `id`.
 */
int command_follower_start(struct command_follower *command, struct sandbox *sandbox,
                           struct exec_spec spec, struct error *err);

/* Returns 1 with an event, or 0 if there is none yet. After EXEC_END, `exec` has the ending. */
int command_follower_next(struct command_follower *command, struct exec_event *out,
                          struct error *err);
void command_follower_close(struct command_follower *command);

/* ---- A command's input ---------------------------------------------------------------------- */

struct command_feeder {
    struct sandbox_follower follower;
    struct command_id id;
    struct buf bytes;
    bool closes;
    bool was_cut_off; /* Then the command may have its bytes already, from `offset` on. */
    uint64_t offset;
};

/*
 * Returns 1 once the command has the bytes, which it gets only once, or 0 to be asked again.
 * ERR_STALE_EPOCH if a pause and another writer leave it unknown whether it has them.
 */
int command_feeder_try(struct command_feeder *feeder, struct error *err);
void command_feeder_close(struct command_feeder *feeder);

/* ---- A folder's changes --------------------------------------------------------------------- */

struct folder_follower {
    struct sandbox_follower follower;
    struct buf path;
    bool is_recursive;
    bool was_ready;
    struct file_records records;
    struct error last_words;
};

/* Returns 1 with a change, or 0 if there is none yet. A wake gives CHANGE_MISSED. */
int folder_follower_next(struct folder_follower *folder, struct file_change *out,
                         struct error *err);
void folder_follower_close(struct folder_follower *folder);
