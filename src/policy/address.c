#include "policy/address.h"

#include <arpa/inet.h>
#include <assert.h>

#define PRIVATE "its address is private"
#define RESERVED "its address is reserved"

/* From IANA's special-purpose registries. The first that holds an address counts. */
static const struct {
    const char *range, *kind;
} ranges[] = {
    { "0.0.0.0/8", RESERVED },
    { "10.0.0.0/8", PRIVATE },
    { "100.64.0.0/10", "its address is shared" },
    { "127.0.0.0/8", "its address is loopback" },
    { "168.63.129.16/32", "its address is a cloud's metadata service" },
    { "169.254.0.0/16", "its address is link-local" },
    { "172.16.0.0/12", PRIVATE },
    { "192.0.0.0/24", RESERVED },
    { "192.0.2.0/24", RESERVED },
    { "192.88.99.0/24", RESERVED },
    { "192.168.0.0/16", PRIVATE },
    { "198.18.0.0/15", RESERVED },
    { "198.51.100.0/24", RESERVED },
    { "203.0.113.0/24", RESERVED },
    { "224.0.0.0/4", "its address is multicast" },
    { "240.0.0.0/4", RESERVED },
    { "0.0.0.0/0", NULL },
    { "::1/128", "its address is loopback" },
    { "fc00::/7", PRIVATE },
    { "fe80::/10", "its address is link-local" },
    { "ff00::/8", "its address is multicast" },
    { "2001::/23", RESERVED },
    { "2001:db8::/32", RESERVED },
    { "2002::/16", RESERVED },
    { "3fff::/20", RESERVED },
    { "2000::/3", NULL },
};

enum {
    /* For what the table leaves out: IPv6 outside the global range. */
    UNASSIGNED_BITS = 16
};

static const uint8_t mapped[12] = { [10] = 0xff, 0xff };

static struct address from_v4_bytes(const void *bytes)
{
    struct address address;
    memcpy(address.bytes, mapped, sizeof(mapped));
    memcpy(address.bytes + sizeof(mapped), bytes, 4);
    return address;
}

struct address address_from_v4(uint32_t host_order)
{
    return from_v4_bytes(&(uint32_t){ htonl(host_order) });
}

bool address_is_v4(const struct address *address)
{
    return memcmp(address->bytes, mapped, sizeof(mapped)) == 0;
}

uint32_t address_to_v4(const struct address *address)
{
    uint32_t v4;
    memcpy(&v4, address->bytes + sizeof(mapped), sizeof(v4));
    return ntohl(v4);
}

bool address_parse(struct span text, struct address *out)
{
    char copy[INET6_ADDRSTRLEN] = "";
    struct in_addr v4;
    if (text.len >= sizeof(copy) || memchr(text.data, '\0', text.len))
        return false;
    memcpy(copy, text.data, text.len);
    if (inet_pton(AF_INET, copy, &v4) != 1)
        return inet_pton(AF_INET6, copy, out->bytes) == 1;
    *out = from_v4_bytes(&v4);
    return true;
}

void address_format(const struct address *address, char out[INET6_ADDRSTRLEN])
{
    bool is_v4 = address_is_v4(address);
    inet_ntop(is_v4 ? AF_INET : AF_INET6, address->bytes + (is_v4 ? sizeof(mapped) : 0), out,
              INET6_ADDRSTRLEN);
}

struct address address_behind_nat64(const struct address *address)
{
    static const uint8_t nat64[12] = { 0x00, 0x64, 0xff, 0x9b };
    return memcmp(address->bytes, nat64, sizeof(nat64)) == 0
               ? from_v4_bytes(address->bytes + sizeof(nat64))
               : *address;
}

struct address address_unwrap(const struct address *address)
{
    static const uint8_t six_to_four[] = { 0x20, 0x02 };
    return memcmp(address->bytes, six_to_four, sizeof(six_to_four)) == 0
               ? from_v4_bytes(address->bytes + sizeof(six_to_four))
               : address_behind_nat64(address);
}

static struct address first_bits(struct address address, unsigned bits)
{
    for (unsigned i = 0; i < sizeof(address.bytes); i++, bits -= MIN(bits, 8u))
        address.bytes[i] &= (uint8_t)(0xff00 >> MIN(bits, 8u));
    return address;
}

bool subnet_parse(struct span text, struct subnet *out)
{
    struct span base;
    bool has_bits = span_cut(&text, '/', &base);
    struct subnet subnet = { .bits = 128 };
    uint64_t bits;
    if (!address_parse(base, &subnet.base) || (has_bits && !span_to_number(text, 128, &bits)))
        return false;
    if (has_bits)
        subnet.bits = (unsigned)bits + (memchr(base.data, ':', base.len) ? 0 : V4_OFFSET_BITS);
    if (subnet.bits > 128 || !subnet_contains(&subnet, &subnet.base))
        return false;
    *out = subnet;
    return true;
}

bool subnet_contains(const struct subnet *subnet, const struct address *address)
{
    struct address start = first_bits(*address, subnet->bits);
    return address_is_v4(address) == address_is_v4(&subnet->base) &&
           memcmp(&start, &subnet->base, sizeof(start)) == 0;
}

const char *address_special(const struct address *address, unsigned *bits)
{
    for (size_t i = 0; i < ARRAY_LEN(ranges); i++) {
        struct subnet range = { 0 };
        bool is_valid = subnet_parse(span_of(ranges[i].range), &range);
        assert(is_valid);
        (void)is_valid;
        *bits = range.bits;
        if (subnet_contains(&range, address))
            return ranges[i].kind;
    }
    *bits = UNASSIGNED_BITS;
    return RESERVED;
}
