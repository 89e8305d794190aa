#include "gateway/dns.h"

#include "gateway/gateway.h"
#include "protocol/egress.h"

#include <ldns/ldns.h>

enum {
    TTL_SECONDS = 10
};

static struct stand_in {
    char *name;
    uint32_t address;
} stand_ins[KEPT_NAMES];
static uint64_t given_count;

/* Zero if memory has run out. */
static uint32_t give_next_address(const char *name)
{
    char *copy = strdup(name);
    if (!copy)
        return 0;

    struct stand_in *slot = &stand_ins[given_count % KEPT_NAMES];
    free(slot->name);
    *slot = (struct stand_in){ copy, FIRST_STAND_IN + (uint32_t)(given_count++ % STAND_IN_COUNT) };
    return slot->address;
}

static uint32_t placeholder_for(const char *name)
{
    for (size_t i = 0; i < MIN(given_count, (uint64_t)KEPT_NAMES); i++)
        if (stand_ins[i].name && strcmp(stand_ins[i].name, name) == 0)
            return stand_ins[i].address;

    uint32_t address = give_next_address(name);
    auto_buf struct buf report = { 0 };
    buf_add_str(&report, name);
    if (address)
        report_send(REPORT_NAME, &report);
    return address;
}

bool dns_restore(uint64_t first_number, struct span names)
{
    given_count = first_number;
    for (const char *name; (name = strings_next(&names));)
        if (!give_next_address(name))
            return false;
    return true;
}

const char *dns_name_of(const struct address *address)
{
    for (size_t i = 0; address_is_v4(address) && i < MIN(given_count, (uint64_t)KEPT_NAMES); i++)
        if (stand_ins[i].address == address_to_v4(address))
            return stand_ins[i].name;
    return NULL;
}

static bool add_address(ldns_pkt *reply, const ldns_rr *question, uint32_t address)
{
    ldns_rr *record = address ? ldns_rr_clone(question) : NULL;
    ldns_rdf *data = ldns_rdf_new_frm_data(LDNS_RDF_TYPE_A, 4, &(uint32_t){ htonl(address) });
    if (!record || !data || !ldns_rr_push_rdf(record, data)) {
        ldns_rdf_deep_free(data);
        ldns_rr_free(record);
        return false;
    }
    ldns_rr_set_question(record, false);
    ldns_rr_set_ttl(record, TTL_SECONDS);
    if (ldns_pkt_push_rr(reply, LDNS_SECTION_ANSWER, record))
        return true;
    ldns_rr_free(record);
    return false;
}

static ldns_pkt_rcode answer_question(ldns_pkt *reply, const ldns_rr *question)
{
    ldns_rr_type type = ldns_rr_get_type(question);
    /* ldns escapes a dot or a stray byte in a label, and no host has a backslash. */
    auto_free char *name = ldns_rdf2str(ldns_rr_owner(question));
    auto_free char *type_name = ldns_rr_type2str(type);
    struct destination to = { 0 };
    bool is_valid = name && host_parse(span_of(name), &to.host);
    struct decision_subject attempt = { "dns", &to, span_of(type_name) };
    if (limits_admit(&attempt).status)
        return LDNS_RCODE_SERVFAIL;
    if (!is_valid) {
        log_outcome(&attempt, "deny", NULL, "it asks for what is not the name of a host");
        return LDNS_RCODE_NXDOMAIN;
    }
    struct verdict verdict = decide(gateway.policy, &to, NULL);
    /* No other type is ever answered, so allowing the name would change nothing. */
    if (type != LDNS_RR_TYPE_A && type != LDNS_RR_TYPE_AAAA)
        verdict.hint.text[0] = '\0';
    if (log_verdict(&attempt, &verdict).status)
        return LDNS_RCODE_NXDOMAIN;
    if (type != LDNS_RR_TYPE_A || ldns_rr_get_class(question) != LDNS_RR_CLASS_IN)
        return LDNS_RCODE_NOERROR;
    return add_address(reply, question, placeholder_for(to.host.text)) ? LDNS_RCODE_NOERROR
                                                                       : LDNS_RCODE_SERVFAIL;
}

static ldns_pkt_rcode answer(ldns_pkt *reply, const ldns_pkt *query)
{
    if (!query || ldns_rr_list_rr_count(ldns_pkt_question(query)) != 1)
        return LDNS_RCODE_FORMERR;
    ldns_pkt_set_opcode(reply, ldns_pkt_get_opcode(query));
    if (ldns_pkt_get_opcode(query) != LDNS_PACKET_QUERY)
        return LDNS_RCODE_NOTIMPL;
    ldns_rr *question = ldns_rr_clone(ldns_rr_list_rr(ldns_pkt_question(query), 0));
    if (question && ldns_pkt_push_rr(reply, LDNS_SECTION_QUESTION, question))
        return answer_question(reply, question);
    ldns_rr_free(question);
    return LDNS_RCODE_SERVFAIL;
}

static void packet_free(ldns_pkt **packet)
{
    ldns_pkt_free(*packet);
}

bool dns_answer(struct span bytes, struct buf *out)
{
    const uint8_t *wire = (const uint8_t *)bytes.data;
    if (bytes.len < LDNS_HEADER_SIZE || LDNS_QR_WIRE(wire))
        return false;
    auto_with(packet_free) ldns_pkt *query = NULL;
    auto_with(packet_free) ldns_pkt *reply = ldns_pkt_new();
    if (!reply)
        return false;
    /* A question has no records, and left uncounted they never reach ldns's many decoders. */
    uint8_t question[MAX_DNS_BYTES];
    size_t len = MIN(bytes.len, sizeof(question));
    memcpy(question, wire, len);
    memset(question + LDNS_ANCOUNT_OFF, 0, LDNS_HEADER_SIZE - LDNS_ANCOUNT_OFF);
    if (LDNS_QDCOUNT(wire) == 1)
        ldns_wire2pkt(&query, question, len);

    ldns_pkt_set_id(reply, LDNS_ID_WIRE(wire));
    ldns_pkt_set_qr(reply, true);
    ldns_pkt_set_rd(reply, LDNS_RD_WIRE(wire));
    ldns_pkt_set_ra(reply, true);
    ldns_pkt_set_rcode(reply, (uint8_t)answer(reply, query));
    auto_free uint8_t *written = NULL;
    if (ldns_pkt2wire(&written, reply, &len) != LDNS_STATUS_OK)
        return false;
    buf_add(out, written, len);
    return !out->failed;
}
