/*
 * Commands and files in a running machine, whether that is a sandbox's or a temporary one. Each
 * call does what its namesake in sandbox/ does, and adds the service's rules: the caller's role,
 * the sandbox's own variables, and a line in its tenant's audit log.
 *
 * A call that fails because the machine has ended gives ERR_NOT_RUNNING.
 */
#pragma once

#include "sandbox/copy.h"
#include "sandbox/files.h"
#include "service/service.h"

int commands_start(struct service *service, const struct caller *caller,
                   const struct machine *machine, struct exec_spec spec, struct exec *out,
                   struct error *err);
int commands_run(struct service *service, const struct caller *caller,
                 const struct machine *machine, struct exec_spec spec,
                 const struct exec_input *input, const struct exec_handler *handler,
                 struct exec *out, struct error *err);

int commands_attach(const struct caller *caller, const struct machine *machine, uint32_t id,
                    bool follows, struct exec *out, struct error *err);
/* For its starter, after a wake. The command again gets no further than that reads. */
int commands_take_over(const struct caller *caller, const struct machine *machine, uint32_t id,
                       struct exec *out, struct error *err);
int commands_next(const struct machine *machine, struct exec *exec, struct exec_event *out,
                  struct error *err);
int commands_describe(const struct caller *caller, const struct machine *machine,
                      const struct exec_query *query, struct error *err);
int commands_ask(const struct caller *caller, const struct machine *machine,
                 const struct exec_query *query, struct exec *out, struct error *err);
int commands_take_answer(const struct machine *machine, struct exec *exec,
                         const struct exec_query *query, struct error *err);
int commands_signal(const struct caller *caller, const struct machine *machine, uint32_t id,
                    int signal_number, struct error *err);
int commands_resize(const struct caller *caller, const struct machine *machine, uint32_t id,
                    struct terminal_size size, struct error *err);
int commands_feed(const struct caller *caller, const struct machine *machine,
                  const struct feed *feed, uint64_t *fed_bytes, struct error *err);

enum file_action {
    FILE_READ,
    FILE_WRITE,
    FILE_UNPACK,
    FILE_MAKE_FOLDER,
    FILE_WRITE_BY_COMMAND,
    FILE_DESCRIBE,
    FILE_LIST,
    FILE_REMOVE,
    FILE_RENAME,
    /* These two move a stream of tree/tree.h, which the host does not read. */
    FILE_SEND_TREE,
    FILE_RECEIVE_TREE
};

struct file_request {
    enum file_action action;
    struct span path;     /* With a NUL after it, except for FILE_UNPACK. */
    const uint64_t *mode; /* For FILE_WRITE. */
    bool is_recursive;    /* For FILE_MAKE_FOLDER and FILE_REMOVE. */
    const char *other;    /* For FILE_RENAME the new path, and for FILE_RECEIVE_TREE the source. */
    file_entry_fn *visit; /* For FILE_DESCRIBE and FILE_LIST. It gets the transfer's data. */
    /* For FILE_WRITE_BY_COMMAND, whose path is only for the audit log. */
    const struct start *command;
    struct transfer transfer;
};

int commands_transfer(struct service *service, const struct caller *caller,
                      const struct machine *machine, const struct file_request *request,
                      struct error *err);

/* Starts TASK_WATCH_FOLDER, which ends once `out` is closed. */
int commands_watch(struct service *service, const struct caller *caller,
                   const struct machine *machine, const char *path, bool is_recursive,
                   struct exec *out, struct error *err);

/* These two reach the host's files and ports, so they are only for the operator. */
int commands_copy(struct service *service, const struct caller *caller,
                  const struct machine *machine, const struct copy *copy, struct error *err);
int commands_publish(struct service *service, const struct caller *caller,
                     const struct machine *machine, uint32_t *host_port, uint32_t guest_port,
                     struct error *err);
