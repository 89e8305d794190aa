/* `cordon key`. */
#include "service/tenants/keys.h"

#include "base/text.h"
#include "cli/action.h"
#include "cli/table.h"

static int create(struct service *service, struct options *options, struct error *err)
{
    struct key key = { .lifetime_ms = options->lifetime_ms };
    auto_buf struct buf secret = { 0 };
    struct span label = span_of(options->label);
    if (!options->tenant || !options->role)
        return fail(err, ERR_INVALID, "give --tenant NAME and --role agent, approver or admin");
    if (label.len >= sizeof(key.label) || !text_is_plain(label))
        return fail(err, ERR_INVALID, "a label is UTF-8 text of up to %zu bytes",
                    sizeof(key.label) - 1);
    snprintf(key.tenant, sizeof(key.tenant), "%s", options->tenant);
    snprintf(key.role, sizeof(key.role), "%s", options->role);
    memcpy(key.label, label.data, label.len);
    int rc = name_check(options->tenant, err);
    if (rc < 0)
        return rc;

    rc = keys_create(service, cli_caller(), &key, &secret, err);
    if (rc == 0)
        puts(secret.data);
    return rc;
}

static int list(struct service *service, struct options *options, struct error *err)
{
    auto_buf struct buf keys = { 0 };
    int rc = keys_list(service, cli_caller(), options->tenant, &keys, err);
    if (rc < 0)
        return rc;
    struct table table = table_new(options->json ? "keys" : NULL);
    buf_each(&keys, const struct key, key) {
        table_row(&table);
        table_text(&table, "ID", "id", key->id);
        table_text(&table, "TENANT", "tenant", key->tenant);
        table_text(&table, "ROLE", "role", key->role);
        table_text(&table, "LABEL", "label", key->label);
        table_time(&table, "CREATED", "createdAtMs", key->created_ms);
        table_time(&table, "EXPIRES", key->expires_ms ? "expiresAtMs" : NULL, key->expires_ms);
        table_time(&table, "REVOKED", key->revoked_ms ? "revokedAtMs" : NULL, key->revoked_ms);
    }
    return table_print(&table, "there are no keys");
}

static int read_grace(const char *text, uint64_t *ms, struct error *err)
{
    *ms = text ? 0 : DEFAULT_KEY_GRACE_MS;
    if (!text || text_among(span_of(text), "0 0s"))
        return 0;

    int rc = parse_duration_ms(text, ms, err);
    return rc < 0 ? fail(err, rc, "--grace: %s, or 0", err->message) : 0;
}

static int rotate(struct service *service, struct options *options, struct error *err)
{
    uint64_t grace_ms;
    int rc = read_grace(options->grace, &grace_ms, err);
    if (rc < 0)
        return rc;

    auto_buf struct buf secret = { 0 };
    rc = keys_rotate(service, cli_caller(), options->operands.words[0], grace_ms,
                     &(struct key){ 0 }, &secret, err);
    if (rc == 0)
        puts(secret.data);
    return rc;
}

static int revoke_one(struct service *service, struct options *options, struct error *err)
{
    return keys_revoke(service, cli_caller(), options->operands.words[0], &(struct key){ 0 }, err);
}

static const struct flag tenant_flags[] = {
    { "--tenant", "NAME", "Whose it is. A first key creates its tenant", OPTION(tenant) },
    { 0 },
};

static const struct flag create_flags[] = {
    { "--role", "ROLE", "agent, approver or admin", OPTION(role) },
    { "--label", "TEXT", "Who or what holds it, for the records", OPTION(label) },
    { "--expires-in", "TIME", "Refuse it after this long (default never)", OPTION(lifetime_ms),
      .parse = parse_long_duration_ms },
    { 0 },
};

static const struct flag rotate_flags[] = {
    { "--grace", "TIME", "Take the old key for this much longer (default 1h)", OPTION(grace) },
    { 0 },
};

int command_key(char **words)
{
    static const struct action all[] = {
        { "create",
          "Print a new key, which is never shown again",
          { "key create", "--tenant NAME --role ROLE [OPTION]...", { tenant_flags, create_flags } },
          create },
        { "ls",
          "List the keys by their ids",
          { "key ls", "[OPTION]...", { tenant_flags, json_flags } },
          list },
        { "rotate",
          "Print a new key like this one, which then expires",
          { "key rotate", "ID [OPTION]...", { rotate_flags }, 1, 1 },
          rotate },
        { "revoke",
          "Refuse one from now on",
          { "key revoke", "ID|KEY", { NULL }, 1, 1 },
          revoke_one },
    };
    const struct action *actions[] = { all, all + 1, all + 2, all + 3, NULL };
    return actions_dispatch("key", actions, words);
}
