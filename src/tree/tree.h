/*
 * A file or a folder as a stream, for copies in both directions. Both calls block.
 *
 * Each entry is a u8 type and a field, with a file's bytes after that. A folder's entries
 * lie between its FOLDER and a LEAVE, so a name is one component and never a path. The first entry
 * has no name: where it lands is the receiver's choice alone.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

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

struct file_id {
    uint64_t device, inode;
};

static inline int file_id_compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct file_id));
}

/* Each moves exactly `len` bytes. -EPIPE if the stream has ended, and -ENODATA if the file has. */
struct tree_stream {
    int (*read)(struct tree_stream *stream, void *out, size_t len);
    int (*read_file)(struct tree_stream *stream, int to_fd, uint64_t len);
    int (*write)(struct tree_stream *stream, struct span bytes);
    int (*write_file)(struct tree_stream *stream, int from_fd, uint64_t len);
};

struct tree_pipe {
    struct tree_stream stream;
    int fd;
};

struct tree_pipe tree_pipe(int fd);

/* Follows `path` itself if it is a link. It skips sockets, pipes and devices, and can warn. */
int tree_send(const char *path, struct tree_stream *stream, void (*on_warning)(const char *line),
              struct error *err);

/* Zero sends all. */
struct tree_choice {
    /* `name` is in that folder, and `path` leads to it from the top. */
    bool (*skips)(const void *data, int folder_fd, const char *name, const char *path);
    const void *data;
    bool omits_times;
};

int tree_send_some(const char *path, const struct tree_choice *choice, struct tree_stream *stream,
                   void (*on_warning)(const char *line), struct error *err);

struct tree_destination {
    const char *path;
    /* If `path` is a folder, the copy goes into it under this name. With ".", it is merged. */
    const char *name;
    /* A hostile sender's set-id bits are dropped, and its links are marked. */
    bool trusts_sender;
    uint64_t max_bytes;
};

/* Returns -ENODATA if the stream stops short, which the sender is best placed to explain. */
int tree_receive(struct tree_stream *stream, const struct tree_destination *to, struct error *err);

/* The last component of a source, to free, as `name` above. NULL if memory runs out. */
char *tree_source_name(const char *path);
