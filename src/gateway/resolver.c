#include "gateway/resolver.h"

#include "gateway/gateway.h"

#include <ares.h>
#include <linux/rtnetlink.h>

enum {
    MAX_LOOKUPS = 2 * MAX_CONNECTIONS_LIMIT,
    MAX_SOCKETS = 32
};

static ares_channel resolver;
static struct event *timer, *watches[MAX_SOCKETS];
static size_t lookup_count;
static int route_fd = -1;

static void set_timer(void)
{
    struct timeval wait;
    if (ares_timeout(resolver, NULL, &wait))
        evtimer_add(timer, &wait);
}

static void on_ready(int fd, short events, void *data)
{
    ares_process_fd(resolver, events & EV_READ ? fd : ARES_SOCKET_BAD,
                    events & EV_WRITE ? fd : ARES_SOCKET_BAD);
    set_timer();
}

/* A socket that gets no event only makes its queries time out. */
static void on_socket(void *data, int fd, int reads, int writes)
{
    for (size_t i = 0; i < MAX_SOCKETS; i++)
        if (watches[i] && event_get_fd(watches[i]) == fd)
            event_free(take_pointer(&watches[i]));
    short events = (short)((reads ? EV_READ : 0) | (writes ? EV_WRITE : 0));
    for (size_t i = 0; events && i < MAX_SOCKETS; i++) {
        if (watches[i])
            continue;
        if ((watches[i] =
                 event_new(gateway.loop, fd, (short)(events | EV_PERSIST), on_ready, NULL)))
            event_add(watches[i], NULL);
        return;
    }
}

int resolver_open(struct error *err)
{
    struct ares_options options = { .sock_state_cb = on_socket };
    int rc = ares_init_options(&resolver, &options, ARES_OPT_SOCK_STATE_CB);
    if (rc != ARES_SUCCESS)
        return fail(err, -EIO, "cannot read the resolver's settings: %s", ares_strerror(rc));
    if (!(timer = evtimer_new(gateway.loop, on_ready, NULL)))
        return fail_memory(err);
    route_fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
    return route_fd < 0 ? fail_errno(err, -errno, "cannot ask for the host's addresses") : 0;
}

/* Up to half of the room each, so that a long list of one family leaves the other its turn. */
static void add_family(struct lookup *lookup, const struct ares_addrinfo *found, int family)
{
    size_t end = lookup->count + MAX_ADDRESSES / 2;
    for (const struct ares_addrinfo_node *node = found->nodes; node; node = node->ai_next) {
        if (node->ai_family != family || lookup->count == end)
            continue;
        struct address *address = &lookup->addresses[lookup->count++];
        const void *raw = node->ai_addr;
        if (family == AF_INET)
            *address = address_from_v4(ntohl(((const struct sockaddr_in *)raw)->sin_addr.s_addr));
        else
            memcpy(address, &((const struct sockaddr_in6 *)raw)->sin6_addr, sizeof(*address));
    }
}

static void on_found(void *data, int status, int timeouts, struct ares_addrinfo *found)
{
    struct lookup *lookup = data;
    lookup_count--;
    if (found) {
        add_family(lookup, found, AF_INET);
        add_family(lookup, found, AF_INET6);
        ares_freeaddrinfo(found);
    }
    lookup->is_done = true;
    if (!lookup->count)
        lookup->failure = ares_strerror(status ?: ARES_ENODATA);
    if (lookup->wake)
        lookup->wake(lookup->owner);
    else
        free(lookup);
}

struct lookup *lookup_start(const struct host *host, void (*wake)(void *owner), void *owner)
{
    struct lookup *lookup = lookup_count < MAX_LOOKUPS ? malloc(sizeof(*lookup)) : NULL;
    if (!lookup)
        return NULL;
    *lookup = (struct lookup){ .wake = wake, .owner = owner };
    if (host->is_address) {
        lookup->count = address_parse(span_of(host->text), lookup->addresses);
        lookup->is_done = true;
        return lookup;
    }
    lookup_count++;
    struct ares_addrinfo_hints hints = { ARES_AI_NOSORT, AF_UNSPEC, SOCK_STREAM };
    ares_getaddrinfo(resolver, host->text, NULL, &hints, on_found, lookup);
    set_timer();
    return lookup;
}

void lookup_drop(struct lookup *lookup)
{
    if (lookup && !lookup->is_done)
        lookup->wake = NULL;
    else
        free(lookup);
}

/* Asked each time, since addresses come and go, and a whole range can be routed to the host. */
static bool is_routed_here(const struct address *address)
{
    bool is_v4 = address_is_v4(address);
    unsigned short len = is_v4 ? 4 : sizeof(*address);
    struct {
        struct nlmsghdr header;
        struct rtmsg route;
        struct rtattr attribute;
        uint8_t bytes[sizeof(*address)];
    } question = {
        { (uint32_t)(NLMSG_LENGTH(sizeof(struct rtmsg)) + RTA_LENGTH(len)), RTM_GETROUTE,
          NLM_F_REQUEST },
        { is_v4 ? AF_INET : AF_INET6, (uint8_t)(8 * len) },
        { (unsigned short)RTA_LENGTH(len), RTA_DST },
    };
    memcpy(question.bytes, address->bytes + sizeof(*address) - len, len);
    struct {
        struct nlmsghdr header;
        union {
            struct rtmsg route;
            int error;
        };
    } answer;
    if (send(route_fd, &question, question.header.nlmsg_len, 0) < 0 ||
        recv(route_fd, &answer, sizeof(answer), 0) != sizeof(answer))
        return true;
    if (answer.header.nlmsg_type == RTM_NEWROUTE)
        return answer.route.rtm_type == RTN_LOCAL || answer.route.rtm_type == RTN_ANYCAST;
    /* These are the answers for no route, for one that rejects, and for a kernel without IPv6. */
    return answer.error != -ENETUNREACH && answer.error != -EHOSTUNREACH &&
           answer.error != -EACCES && answer.error != -EINVAL && answer.error != -EOPNOTSUPP;
}

bool address_is_own(const struct address *address)
{
    struct address inner = address_unwrap(address);
    return is_routed_here(address) ||
           (address_is_v4(&inner) != address_is_v4(address) && is_routed_here(&inner));
}
