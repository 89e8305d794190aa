/* cordon-gateway: one sandbox's only way to a network. It denies all until it gets a policy. */
#include "base/file.h"
#include "base/open_files.h"
#include "base/time.h"
#include "channel/link.h"
#include "channel/message.h"
#include "gateway/certificates.h"
#include "gateway/dns.h"
#include "gateway/exchange.h"
#include "gateway/jail.h"
#include "gateway/secrets.h"
#include "gateway/trust.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

enum {
    /* Buffers come and go at every read, and fresh pages cost more than filling them. */
    KEPT_HEAP_BYTES = 4 * 1024 * 1024,
    /* Its channels, its event loop and its resolver's sockets. */
    OWN_FILES = 64
};

/* The jail has no way to ask for it. */
static uint64_t files_limit;

/* Its supervisor logs this line. */
static _Noreturn void die(const char *message)
{
    fprintf(stderr, "%s\n", message);
    _exit(1);
}

/* Each connection has one socket. */
static void log_shortage_of_files(void)
{
    uint64_t needed = OWN_FILES + gateway.policy->limits.connections;
    struct error shortage;
    if (open_files_check(files_limit, needed, "the gateway", &shortage) == 0)
        return;
    static const struct destination nowhere;
    struct decision_subject subject = { "gateway", &nowhere, span_of(""), span_of("") };
    log_outcome(&subject, "fail", "limits.connections", shortage.message);
}

static int apply_policy(struct reader *in, struct error *err)
{
    struct policy_order order;
    if (!policy_order_decode(in, &order))
        return fail(err, -EBADMSG, "the gateway got a malformed order");
    auto_policy struct policy *policy = NULL;
    auto_with(proxy_free) struct proxy proxy = { 0 };
    int rc = policy_parse_under(order.text, order.ceiling, &policy, err);
    if (rc < 0)
        return rc;
    rc = proxy_parse(&proxy, &order, err);
    if (rc < 0)
        return rc;
    if (!secrets_replace(policy, order.values, order.resolved_us))
        return fail(err, -EBADMSG, "the gateway got a value that no header can have");
    struct policy *old_policy = gateway.policy;
    proxy_free(&gateway.proxy);
    gateway.policy = take_pointer(&policy);
    gateway.proxy = proxy;
    gateway.generation++;
    proxy = (struct proxy){ 0 };
    connections_review();
    policy_free(old_policy);
    log_shortage_of_files();
    return 0;
}

static void on_policy(struct reader *in)
{
    struct error err;
    auto_buf struct buf body = { 0 };
    int rc = apply_policy(in, &err);
    if (rc < 0)
        buf_add_str(&body, err.message);
    report_send(rc < 0 ? REPORT_REFUSED : REPORT_APPLIED, &body);
}

static void on_order(int fd, short events, void *data)
{
    auto_buf struct buf storage = { 0 };
    struct message order;
    if (message_receive(fd, MAX_ORDER_BYTES, NEVER, &storage, &order) < 0)
        die("its supervisor has gone");
    struct reader in = { order.body };
    if (order.type == ORDER_POLICY)
        on_policy(&in);
    else if (order.type == ORDER_SECRET)
        secrets_renew(&in);
    else if (order.type == ORDER_VERDICT)
        hold_answer(&in);
    connections_wake();
}

static void on_fault(void *data, int code, const char *message)
{
    struct error err;
    error_format(&err, 0, "%s%s", code == -EPROTO ? "the guest sent garbage: " : "", message);
    die(err.message);
}

/* In the jail, since the gateway that reported it may have been taken over. */
static int assume_identity(struct span bytes, struct error *err)
{
    struct reader in = { bytes };
    struct span key = { 0 }, certificate = { 0 }, names;
    uint64_t first_number;
    if (bytes.len && (!read_field(&in, &key) || !read_field(&in, &certificate) ||
                      !read_u64(&in, &first_number) || !read_field(&in, &names) ||
                      !dns_restore(first_number, names)))
        return fail(err, -EBADMSG, "the gateway could not take over its guest's names");
    if (key.len)
        return certificates_restore_ca(key, certificate, err);

    auto_buf struct buf report = { 0 };
    int rc = certificates_create_ca(&report, err);
    if (rc == 0)
        report_send(REPORT_AUTHORITY, &report);
    return rc;
}

static int enter_jail(struct error *err)
{
    auto_buf struct buf identity = { 0 };
    int rc = file_read_fd(GATEWAY_IDENTITY, "its identity", SIZE_MAX - 1, &identity, err);
    close(GATEWAY_IDENTITY);
    if (rc == 0)
        rc = certificates_prepare(err);
    if (rc == 0)
        rc = jail_enter(err);
    if (rc < 0)
        return rc;

    return assume_identity(buf_span(&identity), err);
}

static int serve(struct error *err)
{
    if (!(gateway.loop = event_base_new()))
        return fail_memory(err);
    files_limit = open_files_raise();
    trust_read_roots();
    int rc = policy_parse(span_of(POLICY_DENY_ALL), &gateway.policy, err);
    if (rc < 0)
        return rc;
    rc = resolver_open(err);
    if (rc < 0)
        return rc;
    rc = enter_jail(err);
    if (rc < 0)
        return rc;

    struct channel *channel = channel_new(connection_accept);
    struct event *orders =
        event_new(gateway.loop, GATEWAY_CONTROL, EV_READ | EV_PERSIST, on_order, NULL);
    if (!channel || !orders || event_add(orders, NULL) < 0 ||
        !link_new(gateway.loop, GATEWAY_EGRESS, channel, on_fault, NULL))
        return fail_memory(err);
    event_base_dispatch(gateway.loop);
    return fail(err, -EIO, "its event loop failed");
}

int main(void)
{
    prctl(PR_SET_NAME, "cordon-gateway");
    struct error err;
    if (fcntl(GATEWAY_EGRESS, F_GETFD) < 0) {
        fputs("cordon-gateway is for cordon to start\n", stderr);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    mallopt(M_MMAP_THRESHOLD, KEPT_HEAP_BYTES);
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP_BYTES);
    serve(&err);
    die(err.message);
}
