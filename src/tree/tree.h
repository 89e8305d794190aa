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
    TREE_ENTRY_BYTES = 4096,
    /*
     * A guest moves a file in pieces of this size past its page cache, which under emulation costs
     * more than all the rest of a copy, and would hold the host's memory afterwards.
     */
    TREE_DIRECT_BYTES = 512 * 1024
};

/* Each but the last has: u32 mode, u64 time of change in ns, u64 size, name, target. */
enum tree_entry {
    TREE_FILE = 1,
    TREE_FOLDER,
    TREE_SYMLINK,
    TREE_HARD_LINK, /* The target is the path of an earlier file, from the top folder. */
    TREE_LEAVE
};

struct tree_source {
    const char *path; /* Followed if it is a link. */
    /* Sockets, pipes and devices are skipped, with a warning. */
    void (*on_warning)(const char *line);
    bool in_guest;
};

int tree_send(const struct tree_source *from, int pipe_fd, struct error *err);

struct tree_destination {
    const char *path;
    /* If `path` is a folder, the copy goes into it under this name. With ".", it is merged. */
    const char *name;
    /* Elsewhere the sender is hostile: set-id bits are dropped, and a link at `path` is refused. */
    bool in_guest;
    uint64_t max_bytes;
};

/* Returns -ENODATA if the stream stops short, which the sender is best placed to explain. */
int tree_receive(int pipe_fd, const struct tree_destination *to, struct error *err);

/* The last component of a source, to free, as `name` above. NULL if memory runs out. */
char *tree_source_name(const char *path);
