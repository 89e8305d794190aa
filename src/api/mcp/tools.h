/* What the tools share. Each of those reads its arguments, and adds content to its result. */
#pragma once

#include "api/mcp/mcp.h"

enum {
    /* Of one text, before its middle is cut out. */
    MAX_SHOWN_BYTES = 32 * 1024,
    CHOSEN_NAME_SIZE = 41
};

struct tool_result {
    struct buf content;        /* Blocks, with commas between them. */
    struct buf input_requests; /* Members, if the client is first to ask its user. */
    char request_state[HANDLE_SIZE + 16];
    bool is_error;
    const char *notice; /* For after the rest. */
};

/* Its failure, whose message is in `call->err`, becomes a result that is an error. */
typedef int tool_fn(struct mcp_call *call, const struct field *arguments, struct tool_result *out);

tool_fn tool_run_script, tool_search, tool_exec, tool_read_file, tool_write_file, tool_poll;

/* catalog.c */
void catalog_add_tools(const struct mcp_client *client, struct buf *out);

/* NULL unless this client has such a tool. `keys` are those of its arguments. */
tool_fn *catalog_find(const struct mcp_client *client, const char *name, const char **keys);

/* functions.c: the end of run_script's description, and whether that leaves some out. */
void functions_describe(const struct mcp_client *client, struct buf *out);
bool functions_need_search(const struct mcp_client *client);

/* content.c */
void result_add_text(struct tool_result *result, struct span text);
void result_add_buf(struct tool_result *result, const struct buf *text);

/* The start and the end of a stream, or the whole of an image. */
struct clip {
    struct buf head, tail;
    uint64_t total_bytes;
    bool has_gap;
};

void clip_add(struct clip *clip, struct span bytes);
void clip_skip(struct clip *clip, uint64_t count);

/* As text, with a note in place of what is cut. */
void clip_show(const struct clip *clip, struct buf *out);

/* False, having added nothing, unless it is a whole image. */
bool clip_show_image(const struct clip *clip, struct tool_result *result);
void clip_free(struct clip *clip);

/* pending.c: requests under way. */
void pending_add(struct mcp_call *call);
void pending_remove(struct mcp_call *call);
void pending_cancel(const char *scope, const struct span *id); /* All of them if `id` is NULL. */

/* operation.c: a run or a command, which can wait for a person and outlast a request. */
struct operation {
    char handle[HANDLE_SIZE];
    const char *run, *machine; /* One of them says which approvals are its own. */
    /* Waits a little unless it is the first time. Returns 1, with the result, once it has ended. */
    int (*step)(struct mcp_call *call, struct operation *operation, bool is_first,
                struct tool_result *out);
};

/* Ends with its result, a question for the client, or its handle. */
int operation_follow(struct mcp_call *call, struct operation *operation, bool is_poll,
                     struct tool_result *out);

/* Whichever the handle names. */
int operation_resume(struct mcp_call *call, const char *handle, bool is_poll,
                     struct tool_result *out);
int script_resume(struct mcp_call *call, const char *handle, bool is_poll, struct tool_result *out);
int exec_resume(struct mcp_call *call, const char *handle, bool is_poll, struct tool_result *out);

/* A stateless client repeats its request with the answers, and with the state that this reads. */
bool operation_read_state(const struct mcp_call *call, char handle[HANDLE_SIZE], uint64_t *round);

/* elicit.c. A prompt is a pending approval, as a person is to be asked about it. */
struct prompt {
    char id[ID_SIZE];
    struct buf text; /* Empty if it is too long for a dialog. */
};

void elicit_add_request(const struct prompt *prompt, struct buf *out);

/* Returns 1 if the client's result has decided it. */
int elicit_apply(struct mcp_call *call, const char *id, const struct field *result);

/*
 * questions.c: sends the form, unless it is still open or this request has asked already. Returns
 * 1 while an answer can come, and 0 once the user has put it off.
 */
int question_ask(struct mcp_call *call, const struct prompt *prompt, bool is_again);

/* Has the client close that approval's form, if it is open. */
void question_withdraw(struct mcp_call *call, const char *approval);

/* For a message that is a response. */
void question_answer(struct mcp_call *call);
