/* What the commands share. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "cordon.h"

enum {
    EXIT_COMPLETED = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_PAUSED = 75
};

/* Of a command that has failed with this error. */
static inline int exit_code_of(int error)
{
    return error == ERR_INVALID ? EXIT_USAGE : EXIT_FAILED;
}

/* Each takes the words after its name, and returns the exit code. */
int command_run(char **words);
int command_resume(char **words);
int command_runs(char **words);
int command_exec(char **words);
int command_sandbox(char **words);
int command_image(char **words);
int command_volume(char **words);
int command_approvals(char **words);
int command_serve(char **words);
int command_mcp(char **words);
int command_key(char **words);
int command_tenant(char **words);
int command_usage(char **words);
int command_backup(char **words); /* Also for restore and check. */
int command_doctor(char **words);

/* Prints to stderr with hidden characters spelt out, since any argument may be a script's text. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Says each of a tools file's. */
void say_warnings(const struct buf *lines);

/* Says the error after "cordon: ", and returns `exit_code`. */
int complain(const char *message, int exit_code);

/* Whether a person's answer is this word, or its start. */
bool answer_means(struct span answer, const char *word);
