#include "sandbox/vmm/probe.h"

#include "base/file.h"
#include "base/locate.h"
#include "base/text.h"
#include "channel/message.h"
#include "policy/policy.h"
#include "protocol/gateway.h"
#include "sandbox/vmm/host.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum {
    MAX_WORDS_BYTES = 4096
};

/* What a program has written to a file in memory. */
static void read_words(int fd, struct buf *words)
{
    struct error ignored;
    if (lseek(fd, 0, SEEK_SET) == 0)
        file_read_fd(fd, "", MAX_WORDS_BYTES, words, &ignored);
    buf_truncate(words, text_trim_end(buf_span(words)).len);
}

static int fail_with_words(const char *name, int code, const struct buf *words, struct error *err)
{
    if (words->len)
        return fail(err, -EIO, "%s", words->data);
    return fail(err, -EIO, "%s ended with status %d", name, code);
}

int probe_vmm(const struct vmm_driver *driver, struct buf *version, struct error *err)
{
    auto_free char *vmm_program = NULL;
    int rc = driver->locate(&vmm_program, err);
    if (rc < 0)
        return rc;

    auto_free char *supervisor = NULL;
    rc = locate_helper("cordon-supervisor", &supervisor, err);
    if (rc < 0)
        return rc;

    auto_close int words_fd = memfd_create("words", MFD_CLOEXEC);
    if (words_fd < 0)
        return fail_errno(err, -errno, "cannot start %s", supervisor);

    auto_words struct words environment = { 0 };
    words_add(&environment, "CORDON_VMM=%s", driver->name);
    words_add(&environment, "%s=%s", driver->variable, vmm_program);
    words_add(&environment, "PATH=%s", span_of(setting("PATH")).data);
    words_add(&environment, "CORDON_GUEST_TIMEOUT=%s",
              span_of(setting("CORDON_GUEST_TIMEOUT")).data);
    char *argv[] = { "cordon-supervisor", PROBE_FLAG, NULL };
    int fds[] = { -1, words_fd, words_fd };
    struct launch launch = { supervisor, argv,           words_finish(&environment),
                             fds,        ARRAY_LEN(fds), SIGKILL };
    pid_t pid = process_spawn(&launch, err);
    if (pid < 0)
        return pid;

    int code = process_wait(pid);
    read_words(words_fd, version);
    return code == 0 ? 0 : fail_with_words(argv[0], code, version, err);
}

static bool applies_policy(int control_fd)
{
    auto_buf struct buf order = { 0 };
    policy_order_encode(&order, &(struct policy_order){ .text = span_of(POLICY_DENY_ALL) });
    if (order.failed || message_send(control_fd, ORDER_POLICY, buf_span(&order)) < 0)
        return false;

    /* Its authority, and entries for its log, may come first. */
    auto_buf struct buf storage = { 0 };
    struct message report = { REPORT_DECISION };
    uint64_t deadline_us = host_deadline_us(1);
    while (report.type == REPORT_DECISION || report.type == REPORT_AUTHORITY)
        if (message_receive(control_fd, MAX_REPORT_BYTES, deadline_us, &storage, &report) < 0)
            return false;
    return report.type == REPORT_APPLIED;
}

/* Returns our end, and leaves the other in `theirs`. */
static int open_socket(int *theirs)
{
    int ends[2] = { -1, -1 };
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
    *theirs = ends[1];
    return ends[0];
}

int probe_gateway(struct error *err)
{
    auto_free char *program = NULL;
    int rc = locate_helper("cordon-gateway", &program, err);
    if (rc < 0)
        return rc;

    auto_close int their_control_fd = -1;
    auto_close int their_egress_fd = -1;
    auto_close int control_fd = open_socket(&their_control_fd);
    auto_close int egress_fd = open_socket(&their_egress_fd);
    auto_close int words_fd = memfd_create("words", MFD_CLOEXEC);
    if (control_fd < 0 || egress_fd < 0 || words_fd < 0)
        return fail_errno(err, -errno, "cannot start %s", program);

    char *argv[] = { "cordon-gateway", "probe", NULL };
    int fds[GATEWAY_FD_COUNT] = { -1,
                                  -1,
                                  words_fd,
                                  [GATEWAY_CONTROL] = their_control_fd,
                                  [GATEWAY_EGRESS] = their_egress_fd,
                                  [GATEWAY_IDENTITY] = -1 };
    struct launch launch = { program, argv, (char *[]){ NULL }, fds, ARRAY_LEN(fds), SIGKILL };
    pid_t pid = process_spawn(&launch, err);
    if (pid < 0)
        return pid;

    close_fd(&their_control_fd);
    bool works = applies_policy(control_fd);
    kill(pid, SIGKILL);
    int code = process_wait(pid);
    if (works)
        return 0;

    auto_buf struct buf words = { 0 };
    read_words(words_fd, &words);
    return fail_with_words(argv[0], code, &words, err);
}
