/*
 * With a default route to a dummy interface, and in nft's words:
 *
 *   table inet relay { chain out { type nat hook output priority -100
 *       oif dummy0 meta l4proto tcp redirect to :15001
 *       oif dummy0 udp dport 53 redirect to :15001
 *       oif dummy0 meta l4proto udp redirect to :15002 } }
 *
 * In the relay's namespace for containers, a prerouting chain has the same rules for iif.
 *
 * This is no guard. Without it, packets go to the dummy, which drops them.
 */
#include "guest/machine.h"
#include "guest/netlink.h"
#include "guest/network.h"
#include "protocol/egress.h"

#include <net/if.h>
#include <netinet/in.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>

#define TABLE "relay"

enum {
    NAT_PRIORITY = -100
};

struct addresses {
    uint32_t v4;
    uint8_t v6[16];
};

static const struct addresses guests = { GUEST_ADDRESS, { 0xfd, 0x00, 0xc0, 0xd0, [15] = 1 } };
static const struct addresses relays = { RELAY_ADDRESS, { 0xfd, 0x00, 0xc0, 0xd0, [15] = 3 } };

static const struct diversion {
    uint8_t protocol;
    uint16_t from_port, to_port;
} diversions[] = {
    { IPPROTO_TCP, 0, RELAY_PORT },
    { IPPROTO_UDP, DNS_PORT, RELAY_PORT },
    /* So that a program that tries QUIC is told at once, and goes on to TCP. */
    { IPPROTO_UDP, 0, DEAD_END_PORT },
};

static void add_address(struct buf *out, uint32_t device, uint8_t family, const void *address,
                        size_t len)
{
    struct ifaddrmsg own = { family, (uint8_t)(8 * len), IFA_F_NODAD, .ifa_index = device };
    size_t start = netlink_begin(out, RTM_NEWADDR, NLM_F_CREATE, &own, sizeof(own));
    netlink_add(out, IFA_LOCAL, address, len);
    netlink_end(out, start);
}

static void add_default_route(struct buf *out, uint32_t device, uint8_t family)
{
    struct rtmsg route = { family, .rtm_table = RT_TABLE_MAIN, .rtm_protocol = RTPROT_BOOT,
                           .rtm_type = RTN_UNICAST };
    size_t start =
        netlink_begin(out, RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, &route, sizeof(route));
    netlink_add(out, RTA_OIF, &device, sizeof(device));
    netlink_end(out, start);
}

/* `own` may be NULL. */
static int route_to(uint32_t device, const struct addresses *own)
{
    auto_buf struct buf messages = { 0 };
    struct ifinfomsg link = { .ifi_index = (int)device,
                              .ifi_flags = IFF_UP | IFF_NOARP,
                              .ifi_change = IFF_UP | IFF_NOARP };
    netlink_end(&messages, netlink_begin(&messages, RTM_NEWLINK, 0, &link, sizeof(link)));
    if (own) {
        add_address(&messages, device, AF_INET, &(uint32_t){ htonl(own->v4) }, sizeof(own->v4));
        add_address(&messages, device, AF_INET6, own->v6, sizeof(own->v6));
    }
    add_default_route(&messages, device, AF_INET);
    add_default_route(&messages, device, AF_INET6);
    return netlink_send(NETLINK_ROUTE, &messages);
}

static size_t begin_object(struct buf *out, uint16_t type)
{
    return netlink_begin(out, (uint16_t)(NFNL_SUBSYS_NFTABLES << 8 | type),
                         NLM_F_CREATE | NLM_F_APPEND, &(struct nfgenmsg){ NFPROTO_INET },
                         sizeof(struct nfgenmsg));
}

static void add_batch_mark(struct buf *out, uint16_t type)
{
    struct nfgenmsg head = { .res_id = htons(NFNL_SUBSYS_NFTABLES) };
    netlink_end(out, netlink_begin(out, type, 0, &head, sizeof(head)));
}

struct expression {
    const char *name;
    struct {
        uint16_t type;
        uint32_t value;
    } numbers[5];
    uint16_t data_type;
    const void *data;
    size_t data_len;
};

static void add_expression(struct buf *out, struct expression expression)
{
    size_t item = netlink_nest(out, NFTA_LIST_ELEM);
    netlink_add_text(out, NFTA_EXPR_NAME, expression.name);
    size_t body = netlink_nest(out, NFTA_EXPR_DATA);
    for (size_t i = 0; expression.numbers[i].type; i++)
        netlink_add_big_u32(out, expression.numbers[i].type, expression.numbers[i].value);
    if (expression.data) {
        size_t data = netlink_nest(out, expression.data_type);
        netlink_add(out, NFTA_DATA_VALUE, expression.data, expression.data_len);
        netlink_unnest(out, data);
    }
    netlink_unnest(out, body);
    netlink_unnest(out, item);
}

static void add_comparison(struct buf *out, const void *value, size_t len)
{
    add_expression(
        out, (struct expression){ "cmp",
                                  { { NFTA_CMP_SREG, NFT_REG_1 }, { NFTA_CMP_OP, NFT_CMP_EQ } },
                                  NFTA_CMP_DATA,
                                  value,
                                  len });
}

static void add_meta_test(struct buf *out, uint32_t key, const void *value, size_t len)
{
    add_expression(out, (struct expression){
                            "meta", { { NFTA_META_DREG, NFT_REG_1 }, { NFTA_META_KEY, key } } });
    add_comparison(out, value, len);
}

struct chain {
    const char *name;
    uint32_t hook, device_key;
};

static const struct chain leaving = { "out", NF_INET_LOCAL_OUT, NFT_META_OIF };
static const struct chain arriving = { "in", NF_INET_PRE_ROUTING, NFT_META_IIF };

static void add_rule(struct buf *out, const struct chain *chain, uint32_t device,
                     const struct diversion *diversion)
{
    size_t start = begin_object(out, NFT_MSG_NEWRULE);
    netlink_add_text(out, NFTA_RULE_TABLE, TABLE);
    netlink_add_text(out, NFTA_RULE_CHAIN, chain->name);
    size_t list = netlink_nest(out, NFTA_RULE_EXPRESSIONS);
    add_meta_test(out, chain->device_key, &device, sizeof(device));
    add_meta_test(out, NFT_META_L4PROTO, &diversion->protocol, sizeof(diversion->protocol));
    if (diversion->from_port) {
        add_expression(out,
                       (struct expression){ "payload",
                                            { { NFTA_PAYLOAD_DREG, NFT_REG_1 },
                                              { NFTA_PAYLOAD_BASE, NFT_PAYLOAD_TRANSPORT_HEADER },
                                              { NFTA_PAYLOAD_OFFSET, sizeof(uint16_t) },
                                              { NFTA_PAYLOAD_LEN, sizeof(uint16_t) } } });
        add_comparison(out, &(uint16_t){ htons(diversion->from_port) }, sizeof(uint16_t));
    }
    add_expression(out, (struct expression){ "immediate",
                                             { { NFTA_IMMEDIATE_DREG, NFT_REG_1 } },
                                             NFTA_IMMEDIATE_DATA,
                                             &(uint16_t){ htons(diversion->to_port) },
                                             sizeof(uint16_t) });
    add_expression(out,
                   (struct expression){ "redir", { { NFTA_REDIR_REG_PROTO_MIN, NFT_REG_1 } } });
    netlink_unnest(out, list);
    netlink_end(out, start);
}

static int install_chain(const struct chain *chain, uint32_t device)
{
    auto_buf struct buf out = { 0 };
    add_batch_mark(&out, NFNL_MSG_BATCH_BEGIN);
    size_t start = begin_object(&out, NFT_MSG_NEWTABLE);
    netlink_add_text(&out, NFTA_TABLE_NAME, TABLE);
    netlink_end(&out, start);

    start = begin_object(&out, NFT_MSG_NEWCHAIN);
    netlink_add_text(&out, NFTA_CHAIN_TABLE, TABLE);
    netlink_add_text(&out, NFTA_CHAIN_NAME, chain->name);
    netlink_add_text(&out, NFTA_CHAIN_TYPE, "nat");
    size_t hook = netlink_nest(&out, NFTA_CHAIN_HOOK);
    netlink_add_big_u32(&out, NFTA_HOOK_HOOKNUM, chain->hook);
    netlink_add_big_u32(&out, NFTA_HOOK_PRIORITY, (uint32_t)NAT_PRIORITY);
    netlink_unnest(&out, hook);
    netlink_end(&out, start);

    for (size_t i = 0; i < ARRAY_LEN(diversions); i++)
        add_rule(&out, chain, device, &diversions[i]);
    add_batch_mark(&out, NFNL_MSG_BATCH_END);
    return netlink_send(NETLINK_NETFILTER, &out);
}

static int redirect(const char *device_name, const struct chain *chain, const struct addresses *own)
{
    uint32_t device = if_nametoindex(device_name);
    int rc = device ? install_chain(chain, device) : -errno;
    return rc < 0 ? rc : route_to(device, own);
}

int redirect_install(struct error *err)
{
    int rc = machine_load_modules("/modules/network", err);
    if (rc < 0)
        return rc;
    rc = redirect("dummy0", &leaving, &guests);
    return rc < 0 ? fail_errno(err, rc, "redirect connections to the relay") : 0;
}

int redirect_leaving(const char *device_name)
{
    return redirect(device_name, &leaving, NULL);
}

int redirect_arriving(const char *device_name)
{
    return redirect(device_name, &arriving, &relays);
}
