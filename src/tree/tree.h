/*
 * A file or a folder as a stream, for copies in both directions. Both calls block.
 *
 * The stream is a message for each entry, with a file's bytes after its message. A folder's entries
 * lie between its FOLDER and a LEAVE, so a name is one component and never a path. The first entry
 * has no name: where it lands is the receiver's choice alone.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    TREE_MAX_DEPTH = 256,
    /* What an entry counts for in a limit, beside its contents. */
    TREE_ENTRY_BYTES = 4096
};

/* Each but the last has: u32 mode, u64 time of change in ns, u64 size, name, target. */
enum tree_entry {
    TREE_FILE = 1,
    TREE_FOLDER,
    TREE_SYMLINK,
    TREE_HARD_LINK, /* The target is the path of an earlier file, from the top folder. */
    TREE_LEAVE
};

/* Follows `path` itself if it is a link. It skips sockets, pipes and devices, with a warning. */
int tree_send(const char *path, int pipe_fd, void (*on_warning)(const char *line),
              struct error *err);

struct tree_destination {
    const char *path;
    /* If `path` is a folder, the copy goes into it under this name. With ".", it is merged. */
    const char *name;
    /* A hostile sender's set-id bits are dropped, and a link at `path` is not followed. */
    bool trusts_sender;
    uint64_t max_bytes;
};

/* Returns -ENODATA if the stream stops short, which the sender is best placed to explain. */
int tree_receive(int pipe_fd, const struct tree_destination *to, struct error *err);

/* The last component of a source, to free, as `name` above. NULL if memory runs out. */
char *tree_source_name(const char *path);
