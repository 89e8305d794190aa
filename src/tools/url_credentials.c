/* The credentials within URLs, which need masking whatever the name of their variable is. */
#include "base/text.h"
#include "http/target.h"
#include "tools/credentials.h"

#define SCHEME_END "://"
#define SPACES " \t\r\n"

/* A server may echo the URL, or what it has parsed. Neither can be in JSON unless it is UTF-8. */
static bool add_raw_and_decoded(json_t *list, const char *name, struct span secret)
{
    auto_buf struct buf decoded = { 0 };
    percent_decode(&decoded, secret, false);
    if (decoded.failed || (text_is_plain(secret) && !credentials_add(list, name, secret)))
        return false;
    bool is_new = decoded.len != secret.len && text_is_plain(buf_span(&decoded));
    return !is_new || credentials_add(list, name, buf_span(&decoded));
}

/* What stands before the host's "@", if anything. `start` is just after the scheme. */
static struct span find_login(const char *start)
{
    size_t len = strcspn(start, "/?#" SPACES);
    const char *at = memrchr(start, '@', len);
    const char *colon = memrchr(start, ':', len);
    bool ends_in_port = colon && colon + 1 + strspn(colon + 1, "0123456789") == start + len;
    /* What cannot be a port is a password with a "/" or the like, which people fail to escape. */
    if (!at && colon && *start != '[' && !ends_in_port)
        at = memchr(start, '@', strcspn(start, SPACES));
    return (struct span){ start, at ? (size_t)(at - start) : 0 };
}

static bool add_login(json_t *list, const char *name, const char *text, struct span login)
{
    struct span password = login, user;
    span_cut(&password, ':', &user);
    /* A token can take the user's place, as in a Git remote. */
    if (!password.len)
        return !looks_generated(user) || add_raw_and_decoded(list, name, user);
    /* Masking each "postgres" of postgres://postgres:postgres@db would hide nothing more. */
    bool is_shown = memmem(text, (size_t)(password.data - text), password.data, password.len);
    bool needs_user = is_shown || password.len < MIN_SECRET_BYTES;
    return add_raw_and_decoded(list, name, needs_user ? login : password);
}

/* As in "?password=…", and in JDBC's ";password=…". */
static bool add_parameters(json_t *list, const char *name, const char *rest)
{
    rest += strcspn(rest, "?;" SPACES);
    while (*rest && strchr("?&;", *rest)) {
        rest++;
        struct span value = { rest, strcspn(rest, "&;#" SPACES) }, key;
        rest += value.len;
        span_cut(&value, '=', &key);
        if (is_credential(key, value) && !add_raw_and_decoded(list, name, value))
            return false;
    }
    return true;
}

bool url_credentials_add(json_t *list, const char *name, const char *text)
{
    for (const char *rest = text; (rest = strstr(rest, SCHEME_END));) {
        rest += strlen(SCHEME_END);
        if (!add_login(list, name, text, find_login(rest)) || !add_parameters(list, name, rest))
            return false;
    }
    return true;
}

bool url_credentials_add_proxies(json_t *list)
{
    static const char *const names[] = { "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy" };
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        const char *url = span_of(getenv(names[i])).data;
        /* A proxy's scheme is optional. */
        const char *scheme_end = strstr(url, SCHEME_END);
        const char *start = scheme_end ? scheme_end + strlen(SCHEME_END) : url;
        if (!add_login(list, names[i], url, find_login(start)))
            return false;
    }
    return true;
}
