/* Starting a helper program with exactly the descriptors that it is meant to have. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <sys/types.h>

enum {
    MAX_LAUNCH_FDS = 32
};

struct launch {
    const char *path;
    char *const *argv, *const *envp;
    /* fds[n] becomes its descriptor n. A negative one stands for /dev/null. */
    const int *fds;
    size_t fd_count;
    /* What it gets when the calling thread ends. With zero it lives on. */
    int death_signal;
    /* Runs in the child, before its descriptors are moved. Returns a negative errno. */
    int (*prepare)(const void *data);
    const void *data;
    /* Unless zero, the program, and `path` is only for messages. */
    int program_fd;
};

/* Returns its pid. It starts in the root folder, with its own session and default signals. */
pid_t process_spawn(const struct launch *launch, struct error *err);

/* The same with no input, and a pipe for each of its two outputs in place of `launch.fds`. */
pid_t process_spawn_piped(struct launch launch, int *stdout_fd, int *stderr_fd, struct error *err);

/* Returns the exit code, or 128 plus the signal. */
int process_wait(pid_t pid);

/* Runs a program from $PATH to its end, with `fd` as descriptor 3. It must exit with 0. */
int process_run(const char *const *argv, int fd, struct buf *output, struct error *err);

/* An argv under construction. If either buffer runs out of memory, `text.failed` is set. */
struct words {
    struct buf text, pointers;
};

void words_add(struct words *words, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Adds each of the space-separated words. */
void words_add_all(struct words *words, const char *line);

/* NULL if memory ran out at any point. */
char *const *words_finish(struct words *words);
void words_free(struct words *words);

#define auto_words auto_with(words_free)
