/* The environment that a tool's process gets. */
#include "base/text.h"
#include "tools/tools.h"

/* The last two are not a tool's business, and the rest are ours to set. */
#define WITHHELD                                                                                   \
    "CORDON_IDEMPOTENCY_KEY CORDON_RESOLUTION CORDON_TENANT CORDON_HTTP CORDON_LINK "              \
    "CORDON_MAX_OUTPUT_BYTES CORDON_SECRET CORDON_PREVIOUS_SECRETS"

static bool is_withheld(const char *entry)
{
    struct span value = span_of(entry), name;
    return span_cut(&value, '=', &name) && text_among(name, WITHHELD);
}

char *const *environment_for_tool(const char *tenant, struct words *ours)
{
    if (tenant)
        words_add(ours, "CORDON_TENANT=%s", tenant);
    for (char **entry = environ; *entry; entry++)
        if (!is_withheld(*entry))
            strings_add(&ours->text, *entry);
    return words_finish(ours);
}
