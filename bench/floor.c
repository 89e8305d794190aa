/* The least that each job can cost: QuickJS, a fork and the real filter, with none of Cordon. */
#include "measure.h"
#include "worker/jail.h"

#include <err.h>
#include <quickjs.h>
#include <signal.h>
#include <sys/socket.h>

static JSContext *context;

static int evaluate(const char *source)
{
    int32_t number = -1;
    JSValue value = JS_Eval(context, source, strlen(source), "floor.js", JS_EVAL_TYPE_GLOBAL);
    JS_ToInt32(context, &number, value);
    return number;
}

/* The child answers each byte with one: 1 by evaluating `return 1`, or any other by echoing it. */
static int fork_child(bool waits)
{
    int pair[2];
    pid_t parent = getpid();
    pid_t pid = socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 ? fork() : -1;
    if (pid < 0)
        err(1, "fork");
    if (pid > 0) {
        close(pair[1]);
        return pair[0];
    }
    char byte = 1;
    if (jail_enter(pair[1], parent) != JAIL_READY)
        _exit(1);
    while (!waits || read(WIRE_FD, &byte, 1) == 1) {
        if (byte == 1)
            byte = (char)evaluate("(function(){return 1})()");
        if (write(WIRE_FD, &byte, 1) != 1 || byte == 1)
            break;
    }
    _exit(0);
}

static void exchange(int fd, char byte, bool sends)
{
    char answer;
    if ((sends && write(fd, &byte, 1) != 1) || read(fd, &answer, 1) != 1 || answer != byte)
        errx(1, "a child gave no answer");
}

static double time_fork(void)
{
    double start = now_ms();
    auto_close int fd = fork_child(false);
    exchange(fd, 1, false);
    return now_ms() - start;
}

static double time_waiting_child(char byte)
{
    auto_close int fd = fork_child(true);
    exchange(fd, 2, true);
    double start = now_ms();
    exchange(fd, byte, true);
    return now_ms() - start;
}

/* In a child, which pays for fresh pages as a worker does, and leaves this heap small. */
static double time_rows(void)
{
    int pair[2];
    double ms;
    if (pipe(pair) < 0)
        err(1, "pipe");
    if (fork() == 0) {
        struct buf json = rows_json();
        double start = now_ms();
        JS_SetPropertyStr(context, JS_GetGlobalObject(context), "rows",
                          JS_ParseJSON(context, json.data, json.len, "rows"));
        int sum = evaluate("rows.reduce((sum, row) => sum + row.amount, 0)");
        ms = now_ms() - start;
        _exit(sum != ROWS_SUM || write(pair[1], &ms, sizeof(ms)) < 0);
    }
    close(pair[1]);
    if (read(pair[0], &ms, sizeof(ms)) != sizeof(ms))
        errx(1, "the rows gave a wrong sum");
    close(pair[0]);
    return ms;
}

int main(void)
{
    signal(SIGCHLD, SIG_IGN);
    context = JS_NewContext(JS_NewRuntime());
    if (jail_prepare() != JAIL_READY)
        err(1, "prepare the jail");
    for (char floor; read(STDIN_FILENO, &floor, 1) == 1;) {
        double ms = floor == FLOOR_FORK           ? time_fork()
                    : floor == FLOOR_FORKED_AHEAD ? time_waiting_child(1)
                    : floor == FLOOR_ROUND_TRIP   ? time_waiting_child(2)
                                                  : time_rows();
        if (write(STDOUT_FILENO, &ms, sizeof(ms)) < 0)
            return 1;
    }
    return 0;
}
