/* What a command is to do: the body of agent.h's REQUEST_START, after its id. */
#pragma once

#include "base/reader.h"

/* All but the first are built into the agent, so that they work in any image. */
enum task {
    TASK_PROGRAM,
    TASK_RECEIVE_TREE, /* Arguments: the destination, and the source's name */
    TASK_SEND_TREE,    /* Argument: the source */
    TASK_UNPACK_ROOT,  /* Makes an empty disk into an image, from the tarball on its input */
    TASK_SCRIPT,       /* Runs the script on its input */
    TASK_WRITE_FILES,  /* Unpacks the tarball on its input into its folder. See KEEP_MODES */
    TASK_READ_FILE,    /* Argument: a regular file */
    TASK_MAKE_FOLDER,  /* Arguments: the folder, and any second one to make its parents too */
    /*
     * Applies the OCI layer on its input to the root. Arguments: how many more bytes and entries
     * the image may have. It prints the same two numbers as they stand afterwards.
     */
    TASK_UNPACK_LAYER,
    TASK_FINISH_IMAGE, /* After the last layer. Its input becomes IMAGE_SETTINGS_FILE */
    TASK_PACK_ROOT,    /* Prints a tarball of the image, or of the folder that its argument names */
    TASK_WRITE_FILE,   /* Its input becomes a file. Arguments: the path, and any mode in octal */
    TASK_DESCRIBE_FILE, /* Argument: the path. It prints a struct file_entry of files.h */
    TASK_LIST_FOLDER,   /* The same for each entry of that folder, in order of name */
    /*
     * Prints each struct file_change, until its input ends. Arguments: the folder, and any second
     * one to watch the folders beneath it too.
     */
    TASK_WATCH_FOLDER,
    TASK_REMOVE, /* Arguments: the path, and any second one to remove what it holds too */
    TASK_RENAME, /* Arguments: the old path and the new one */
    TASK_END
};

struct terminal_size {
    uint32_t rows, columns;
};

struct start {
    uint8_t task;
    struct terminal_size terminal;      /* No rows, no terminal. */
    struct span user, folder;           /* Empty for the defaults. */
    struct span arguments, environment; /* Strings, each with its NUL. */
};

static inline void start_encode(struct buf *out, const struct start *start)
{
    buf_add_u8(out, start->task);
    buf_add_u32(out, start->terminal.rows);
    buf_add_u32(out, start->terminal.columns);
    buf_add_field(out, start->user);
    buf_add_field(out, start->folder);
    buf_add_field(out, start->arguments);
    buf_add_field(out, start->environment);
}

static inline bool read_strings(struct reader *in, struct span *out)
{
    return read_field(in, out) && (!out->len || !out->data[out->len - 1]);
}

static inline bool start_decode(struct reader *in, struct start *out)
{
    return read_u8(in, &out->task) && out->task < TASK_END && read_u32(in, &out->terminal.rows) &&
           read_u32(in, &out->terminal.columns) && read_field(in, &out->user) &&
           read_field(in, &out->folder) && read_strings(in, &out->arguments) &&
           read_strings(in, &out->environment) && reader_done(in);
}
