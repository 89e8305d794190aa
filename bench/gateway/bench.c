/* The gateway beside nginx. This process stands in for both the guest and the supervisor. */
#include "../measure.h"
#include "base/file.h"
#include "base/io.h"
#include "base/locate.h"
#include "base/process.h"
#include "base/time.h"
#include "channel/link.h"
#include "channel/message.h"
#include "client.h"
#include "origin.h"
#include "protocol/gateway.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum {
    ROUNDS = 9,
    GUEST_ROUNDS = 3,
    GUEST_BYTES = 64 << 20,
    SMALL_REQUESTS = 5000,
    SMALL_BYTES = 1024,
    MAX_PRIVATE_MIB = 16,
    WATCH_US = 20000,
    /* As nginx.conf and policy.json have them. */
    PASSED_ADDRESS = 0x0a4d0001,
    BROKERED_ADDRESS,
    NGINX_ADDRESS,
    NGINX_STREAM_PORT = 7001,
    NGINX_TLS_PORT
};

static struct event_base *loop;
static struct channel *channel;
static pid_t gateway_pid;
static uint64_t peak_private_kib;
static struct error error;
static int missed;

static int check(int rc)
{
    if (rc < 0)
        errx(1, "%s", error.message);
    return rc;
}

static int return_to(const void *folder)
{
    return chdir(folder);
}

static pid_t spawn(char *const *argv, const int *fds, size_t fd_count)
{
    auto_free char *program = NULL;
    auto_free char *folder = getcwd(NULL, 0);
    if (locate_program(argv[0], &program) < 0)
        errx(1, "there is no %s: run bench/gateway/run.sh", argv[0]);
    return check(process_spawn(
        &(struct launch){ program, argv, environ, fds, fd_count, SIGKILL, return_to, folder },
        &error));
}

static void on_fault(void *data, int code, const char *message)
{
    errx(1, "the gateway failed: %s", message);
}

/* A supervisor would write them to the log, as nginx writes its own. */
static void on_reports(int fd, short events, void *log_fd)
{
    char bytes[64 * 1024];
    ssize_t len = read(fd, bytes, sizeof(bytes));
    if (len <= 0 || io_write(*(int *)log_fd, (struct span){ bytes, (size_t)len }) < 0)
        errx(1, "the gateway has gone");
}

static void watch_memory(int fd, short events, void *data)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/status", gateway_pid);
    uint64_t kib = io_read_counter(AT_FDCWD, path, "\nRssAnon:");
    if (!kib)
        errx(1, "cannot read %s", path);
    peak_private_kib = MAX(peak_private_kib, kib);
}

static void give_policy(int fd)
{
    auto_buf struct buf text = { 0 };
    auto_buf struct buf values = { 0 };
    auto_buf struct buf order = { 0 };
    check(file_read("policy.json", MAX_ORDER_BYTES, &text, &error));
    buf_add_field(&values, span_of(CREDENTIAL));
    policy_order_encode(&order, &(struct policy_order){ buf_span(&text), span_of(""), span_of(""),
                                                        .values = buf_span(&values) });
    auto_buf struct buf storage = { 0 };
    struct message report;
    /* The first report is of its authority. */
    if (message_send(fd, ORDER_POLICY, buf_span(&order)) < 0 ||
        message_receive(fd, MAX_REPORT_BYTES, NEVER, &storage, &report) < 0 ||
        message_receive(fd, MAX_REPORT_BYTES, NEVER, &storage, &report) < 0)
        errx(1, "the gateway has gone");
    if (report.type != REPORT_APPLIED)
        errx(1, "the policy is refused: %.*s", SPAN_ARGS(report.body));
}

static void start_gateway(void)
{
    static int log_fd;
    int control[2], egress[2];
    if ((log_fd = open("reports", O_WRONLY | O_CREAT | O_CLOEXEC, 0600)) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, egress) < 0)
        err(1, "cannot start the gateway");
    int fds[GATEWAY_FD_COUNT] = { -1, -1, STDERR_FILENO, control[1], egress[1], -1 };
    gateway_pid = spawn((char *[]){ "cordon-gateway", NULL }, fds, ARRAY_LEN(fds));
    close(control[1]);
    close(egress[1]);
    give_policy(control[0]);
    if (!(channel = channel_new(NULL)) || !link_new(loop, egress[0], channel, on_fault, NULL) ||
        event_add(event_new(loop, control[0], EV_READ | EV_PERSIST, on_reports, &log_fd), NULL) ||
        event_add(event_new(loop, -1, EV_PERSIST, watch_memory, NULL),
                  &(struct timeval){ 0, WATCH_US }))
        errx(1, "out of memory");
}

static const char *judge(bool is_met)
{
    missed += !is_met;
    return is_met ? "met" : "MISSED";
}

/* The two take turns, so that the machine's drift hits both. */
static void compare(const char *name, size_t request_count, size_t body_bytes)
{
    struct client_spec ours = { loop,
                                channel,
                                request_count ? BROKERED_ADDRESS : PASSED_ADDRESS,
                                ORIGIN_PORT,
                                request_count,
                                body_bytes },
                       theirs = { loop,          NULL,
                                  NGINX_ADDRESS, request_count ? NGINX_TLS_PORT : NGINX_STREAM_PORT,
                                  request_count, body_bytes };
    auto_buf struct buf our_ms = { 0 };
    auto_buf struct buf their_ms = { 0 };
    for (int round = 0; round < ROUNDS; round++) {
        samples_add(&our_ms, client_run(&ours));
        samples_add(&their_ms, client_run(&theirs));
    }
    bool is_download = body_bytes == DOWNLOAD_BYTES;
    double amount = 1000.0 * (double)(is_download ? DOWNLOAD_BYTES >> 20 : request_count),
           our_rate = amount / samples_percentile(&our_ms, 50),
           their_rate = amount / samples_percentile(&their_ms, 50);
    printf("  %-34s gateway %5.0f, nginx %5.0f %-5s  %.2f%s%s\n", name, our_rate, their_rate,
           is_download ? "MiB/s" : "a second", our_rate / their_rate,
           is_download ? "  target 0.7: " : "",
           is_download ? judge(our_rate >= 0.7 * their_rate) : "");
}

static void measure_channel(void)
{
    spawn((char *[]){ "nginx", "-p", ".", "-c", "nginx.conf", "-e", "stderr", NULL },
          (int[]){ -1, -1, STDERR_FILENO }, 3);
    start_gateway();
    printf("From a host process, medians of %d\n", ROUNDS);
    compare("1 GiB, passed through", 0, DOWNLOAD_BYTES);
    compare("1 GiB, TLS with a header set", 1, DOWNLOAD_BYTES);
    double mib = (double)peak_private_kib / 1024;
    compare("1 KiB requests, one at a time", SMALL_REQUESTS, SMALL_BYTES);
    printf("  the gateway's private memory at most %.1f MiB  target %d: %s\n", mib, MAX_PRIVATE_MIB,
           judge(mib < MAX_PRIVATE_MIB));
    kill(gateway_pid, SIGKILL);
}

static double download_in_guest(const char *options, long status)
{
    auto_words struct words argv = { 0 };
    words_add_all(&argv,
                  "cordon exec --policy policy.json --copy cert.pem:cert.pem -- "
                  "curl -sS -o /dev/null -w %{http_code},%{size_download},%{speed_download}");
    words_add_all(&argv, options);
    words_add(&argv, "--request-target");
    words_add(&argv, "/%d", GUEST_BYTES);
    auto_close int output_fd = memfd_create("output", MFD_CLOEXEC);
    int code = process_wait(spawn(words_finish(&argv), (int[]){ -1, output_fd, output_fd }, 3));
    char output[1024] = "", *rest = output;
    /* Its figures follow Cordon's notices. */
    if (pread(output_fd, output, sizeof(output) - 1, 0) > 0 && strrchr(output, '\n'))
        rest = strrchr(output, '\n') + 1;
    if (code || strtol(rest, &rest, 10) != status || strtol(rest + 1, &rest, 10) != GUEST_BYTES)
        errx(1, "the download failed: %s", output);
    return strtod(rest + 1, NULL) / (1 << 20);
}

static void measure_guest(void)
{
    auto_buf struct buf passed = { 0 };
    auto_buf struct buf brokered = { 0 };
    for (int round = 0; round < GUEST_ROUNDS; round++) {
        samples_add(&passed, download_in_guest("--cacert cert.pem https://10.77.0.1:7000", 203));
        samples_add(&brokered, download_in_guest("https://10.77.0.2:7000", 200));
    }
    printf("%d MiB with curl in a guest, medians of %d\n", GUEST_BYTES >> 20, GUEST_ROUNDS);
    printf("  TLS, passed through    %5.1f MiB/s\n", samples_percentile(&passed, 50));
    printf("  TLS with a header set  %5.1f MiB/s\n", samples_percentile(&brokered, 50));
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGPIPE, SIG_IGN);
    origin_start();
    loop = event_base_new();
    if (argc < 2 || strcmp(argv[1], "channel") == 0)
        measure_channel();
    if (argc < 2 || strcmp(argv[1], "guest") == 0)
        measure_guest();
    return missed > 0;
}
