/*
 * A tool's program, with every process that it starts. They all run under cordon-reaper, which
 * adopts orphans, so that none gets away by a new session or a double fork. The reaper kills them
 * when its owner says so or dies, and is itself the last to exit.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* What the reaper has, besides the program's three standard descriptors. */
enum {
    REAPER_SOCKET_FD = 3,
    REAPER_FOLDER_FD,
    REAPER_HOLD_FD,
    REAPER_PROGRAM_FD, /* Only if the program is a helper. */
    REAPER_FD_COUNT
};

/* The reaper sends one when the program has started, and one when it has exited. */
struct tree_report {
    pid_t pid;       /* Of the program, and of its process group. */
    int start_errno; /* Not zero if it never started. */
    bool has_exited;
    bool has_left_processes;
    int wait_status;
};

struct process_tree {
    pid_t reaper;
    int fd; /* Readable when process_tree_receive() has news. */
    struct tree_report report;
};

struct tree_launch {
    const char *path; /* Perhaps relative to the folder. */
    char *const *argv, *const *envp;
    int stdio[3];
    int folder_fd;
    int hold_fd;         /* From cordon_call_hold(), or negative. */
    bool is_http_helper; /* `path` is then only for messages. */
};

/* After a failure, the program has not started. */
int process_tree_start(const struct tree_launch *launch, struct process_tree *out,
                       struct error *err);

/* Waits for news, and updates `report`. Returns false once every process has ended. */
bool process_tree_receive(struct process_tree *tree);

/* These two do not wait. The first sends SIGTERM, and SIGKILL after that time. */
void process_tree_terminate(const struct process_tree *tree, uint32_t grace_ms);
void process_tree_kill(const struct process_tree *tree);

/* Kills what is left, and waits a moment. A process that survives keeps its reaper and hold. */
void process_tree_free(struct process_tree *tree);
