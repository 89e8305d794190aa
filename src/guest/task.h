/* What the child of a command does. */
#pragma once

#include "base/error.h"
#include "guest/shared_pipe.h"
#include "protocol/agent.h"

/*
 * Takes `streams` as its standard three, of which a copy's input or output is its shared pipe's
 * socket. If it cannot start, it writes the body of a FAILED reply to `status_fd`, which otherwise
 * just closes.
 */
_Noreturn void task_run(const struct start *start, const int streams[3], struct shared_pipe *shared,
                        int status_fd);

/* Unpacks the tarball on standard input, plain or with gzip, into the root. */
int unpack_root(struct error *err);

/* The same into the current folder, as files that are new and the user's. */
int unpack_files(bool keeps_modes, struct error *err);

/* layer.c: TASK_UNPACK_LAYER. */
int layer_unpack(struct span arguments, struct error *err);

/* pack.c: writes a tarball to standard output. A NULL folder stands for the image. */
int pack_root(const char *folder, struct error *err);

/* files.c */
int file_print(const char *path, struct error *err);
int file_write(const char *path, const char *mode, struct error *err);
int file_describe(const char *path, struct error *err);
int file_remove(const char *path, bool is_recursive, struct error *err);
int file_rename(const char *from, const char *to, struct error *err);
int folder_make(const char *path, bool makes_parents, struct error *err);
int folder_describe(const char *path, struct error *err);
int record_print(const struct buf *record, struct error *err);

/* watch.c */
int folder_watch(const char *path, bool is_recursive, struct error *err);

/*
 * user.c: becomes "NAME" or "UID", with an optional ":GROUP", and sets HOME, USER and SHELL to
 * match. With `keeps_capabilities`, it keeps root's access, and the user only owns what it creates.
 */
int user_become(const char *user, bool keeps_capabilities, struct error *err);

/* Sets SUDO_USER, SUDO_UID and SUDO_GID to that user's. */
void user_export_as_sudoer(const char *user);

/* Whether /etc/passwd has this name or number. */
bool user_is_listed(const char *name);

/* Gives a path to a user that is written as above. */
int user_give(const char *path, const char *user, struct error *err);

/* Adds to an image what it lacks of the default user: account, folders and sudo. */
int user_create_default(struct error *err);

/* The same without the account, for a container image: a Dockerfile may go on to add its own. */
int user_prepare_image(struct error *err);
