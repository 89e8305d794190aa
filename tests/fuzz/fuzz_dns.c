/* A guest's DNS message. Only a name that the policy allows may get an address. */
#include "fuzz/fuzz.h"
#include "gateway/dns.h"
#include "gateway/gateway.h"

#include <ldns/ldns.h>

/* These take the place of the supervisor's socket and of the rate limit. */
int send_nothing(int fd, uint8_t type, struct span body) __asm__("__wrap_message_send");
struct refusal admit_all(const struct decision_subject *attempt) __asm__("__wrap_limits_admit");

int send_nothing(int fd, uint8_t type, struct span body)
{
    return 0;
}

struct refusal admit_all(const struct decision_subject *attempt)
{
    return (struct refusal){ 0 };
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    must(gateway.policy ||
         policy_parse(span_of("{\"allow\":[\"*.a.test\"]}"), &gateway.policy, &err) == 0);
    auto_buf struct buf answer = { 0 };
    if (!dns_answer((struct span){ (const char *)data, size }, &answer))
        return 0;
    ldns_pkt *reply;
    must(ldns_wire2pkt(&reply, (const uint8_t *)answer.data, answer.len) == LDNS_STATUS_OK);
    must(memcmp(answer.data, data, 2) == 0 && ldns_pkt_qr(reply) && answer.len <= 512);
    if (ldns_pkt_ancount(reply)) {
        const ldns_rr *record = ldns_rr_list_rr(ldns_pkt_answer(reply), 0);
        struct address address =
            address_from_v4(ldns_read_uint32(ldns_rdf_data(ldns_rr_rdf(record, 0))));
        ldns_rdf *name = ldns_dname_new_frm_str(dns_name_of(&address)),
                 *parent = ldns_dname_new_frm_str("a.test");
        must(ldns_dname_compare(name, ldns_rr_owner(record)) == 0);
        ldns_dname2canonical(name);
        must(ldns_dname_is_subdomain(name, parent));
        ldns_rdf_deep_free(name);
        ldns_rdf_deep_free(parent);
    }
    ldns_pkt_free(reply);
    return 0;
}
