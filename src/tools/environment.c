#include "tools/environment.h"

/* The last two are not a tool's business, and the rest are ours to set. */
static const char *const withheld_variables[] = { "CORDON_IDEMPOTENCY_KEY=",
                                                  "CORDON_RESOLUTION=",
                                                  "CORDON_TENANT=",
                                                  "CORDON_HTTP=",
                                                  "CORDON_LINK=",
                                                  "CORDON_MAX_OUTPUT_BYTES=",
                                                  "CORDON_SECRET=",
                                                  "CORDON_PREVIOUS_SECRETS=" };

struct buf environment_for_tool(const char *tenant, struct buf *ours)
{
    if (tenant)
        buf_printf(ours, "CORDON_TENANT=%s%c", tenant, '\0');
    struct buf list = { .failed = ours->failed };
    for (char *entry = ours->data; !list.failed && entry < ours->data + ours->len;
         entry += strlen(entry) + 1)
        buf_add(&list, &entry, sizeof(entry));
    for (char **entry = environ; *entry; entry++) {
        bool withheld = false;
        for (size_t i = 0; i < ARRAY_LEN(withheld_variables); i++)
            withheld |= span_starts(span_of(*entry), withheld_variables[i]);
        if (!withheld)
            buf_add(&list, entry, sizeof(*entry));
    }
    buf_add(&list, &(char *){ NULL }, sizeof(char *));
    return list;
}
