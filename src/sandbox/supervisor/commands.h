/* What commands.c shares with the other files that are about commands. */
#pragma once

#include "sandbox/supervisor/output_log.h"

struct kept_command {
    TAILQ_ENTRY(kept_command) link;
    uint32_t id;
    uint8_t flags;
    uint64_t started_ms, ended_ms;
    struct buf arguments, folder;
    bool is_program; /* Copies are not listed or logged. */
    bool
        is_service; /* Its image has started it, so it does not keep the machine from being idle. */
    bool is_script, has_started, has_all_input, timed_out;
    struct agent_call *call; /* NULL once it has ended. */
    uint8_t exit[2];
    uint64_t deadline_us; /* When `timer` is due, or zero. */
    struct event *timer, *stall_timer;
    struct supervisor_client *starter;
    LIST_HEAD(, supervisor_client) watchers;
    struct output_log log;
    uint64_t fed_bytes;
};

extern TAILQ_HEAD(command_list, kept_command) commands;

extern uint32_t commands_last_id;

/* NULL if there is no such program. */
struct kept_command *command_with_id(uint32_t id);

/* NULL, having failed the client, if there is no such program. */
struct kept_command *command_find(uint32_t id, struct supervisor_client *client);

/* Finishes the client once the command has ended, which may be now. */
void command_watch(struct kept_command *command, struct supervisor_client *client);

void command_encode_details(const struct kept_command *command, struct buf *out);
void command_describe(const struct kept_command *command, struct supervisor_client *client);

/* Returns its id, or zero if memory has run out. */
uint32_t commands_start_service(struct span arguments);

/* Takes a new record into the list. */
void command_remember(struct kept_command *command);

/* For one of those that was running when its guest was saved. `in` has its call. */
bool command_resume(struct kept_command *command, uint64_t timeout_ms, struct reader *in);

/* command_state.c */
void commands_encode(struct buf *out);
bool commands_decode(struct reader *in);

/* saving.c: for the machine's end. If that fails, they end with the machine. */
void commands_save(void);
