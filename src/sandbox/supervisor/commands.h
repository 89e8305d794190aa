/* What commands.c shares with command_queries.c. */
#pragma once

#include "sandbox/supervisor/output_log.h"

struct kept_command {
    TAILQ_ENTRY(kept_command) link;
    uint32_t id;
    uint8_t flags;
    uint64_t started_ms, ended_ms;
    struct buf arguments, folder;
    bool is_program; /* Copies are not listed or logged. */
    bool is_script, has_started, has_all_input, timed_out;
    struct agent_call *call; /* NULL once it has ended. */
    uint8_t exit[2];
    struct event *timer, *stall_timer;
    struct supervisor_client *starter;
    LIST_HEAD(, supervisor_client) watchers;
    struct output_log log;
    uint64_t fed_bytes;
};

extern TAILQ_HEAD(command_list, kept_command) commands;

/* NULL, having failed the client, if there is no such program. */
struct kept_command *command_find(uint32_t id, struct supervisor_client *client);

/* Finishes the client once the command has ended, which may be now. */
void command_watch(struct kept_command *command, struct supervisor_client *client);

void command_encode_details(const struct kept_command *command, struct buf *out);
void command_describe(const struct kept_command *command, struct supervisor_client *client);

/* saving.c: for the machine's end. If that fails, they end with the machine. */
void commands_save(void);
