#include "service/sandboxes/command_text.h"

#include "base/text.h"
#include "tools/credentials.h"

#include <ctype.h>

#define MASK "[masked]"
#define SEPARATORS " \t\r\n'\"`,;&|(){}[]<>?\\"
#define QUOTES "'\"`"
#define SCHEMES "basic bearer token"

enum {
    MAX_TEXT_BYTES = 1000,
    /* A secret that starts before the text is cut is still seen whole. */
    MAX_READ_BYTES = 8 * 1024,
    MAX_VARIABLES = 256,
    MIN_VARIABLE_BYTES = 4,
    MIN_KEY_BYTES = 20,
    AWS_KEY_BYTES = 40
};

/* The command's words, and for each of their bytes whether it is a secret's. */
struct marked_text {
    struct span text;
    bool is_secret[MAX_READ_BYTES];
};

static void mark(struct marked_text *marked, struct span part)
{
    memset(marked->is_secret + (part.data - marked->text.data), true, part.len);
}

static void mark_each_copy(struct marked_text *marked, struct span value)
{
    struct span rest = marked->text;
    for (const char *at; (at = memmem(rest.data, rest.len, value.data, value.len));) {
        mark(marked, (struct span){ at, value.len });
        rest = span_skip(rest, (size_t)(at - rest.data) + value.len);
    }
}

/* Beyond so many variables, the search would take too long, and every argument is masked. */
static void mark_variables(struct marked_text *marked, struct span environment)
{
    for (size_t count = 0; environment.len;) {
        struct span value, name;
        span_cut(&environment, '\0', &value);
        span_cut(&value, '=', &name);
        if (value.len < MIN_VARIABLE_BYTES || !is_credential(name, value))
            continue;
        if (++count <= MAX_VARIABLES)
            mark_each_copy(marked, value);
        else
            mark(marked, span_skip(marked->text, strnlen(marked->text.data, marked->text.len)));
    }
}

static bool is_separator(char c)
{
    return memchr(SEPARATORS, c, sizeof(SEPARATORS));
}

/* As in a\&b. A backslash before a quote is left a separator, for JSON inside a script. */
static bool starts_with_escape(struct span text)
{
    return text.len > 1 && text.data[0] == '\\' && is_separator(text.data[1]) &&
           !strchr(QUOTES "\r\n", text.data[1]);
}

static bool next_token(struct span *rest, struct span *token)
{
    while (rest->len && is_separator(rest->data[0]))
        *rest = span_skip(*rest, 1);
    *token = (struct span){ rest->data, 0 };
    while (rest->len && (!is_separator(rest->data[0]) || starts_with_escape(*rest)))
        *rest = span_skip(*rest, starts_with_escape(*rest) ? 2 : 1);
    token->len = (size_t)(rest->data - token->data);
    return token->len;
}

/* A value that opens with a quote, or is a word of its own, can have spaces. */
static struct span extend_to_closing(const struct marked_text *marked, struct span value)
{
    int opening = value.data > marked->text.data ? value.data[-1] : ' ';
    size_t room = marked->text.len - (size_t)(value.data - marked->text.data);
    if (opening != '\'' && opening != '"' && opening != '\0')
        return value;

    size_t len = strnlen(value.data, room);
    const char *closing = memchr(value.data, opening, len);
    return (struct span){ value.data, closing ? (size_t)(closing - value.data) : len };
}

/* Letters with digits, for longer than a word is. A commit's hash looks the same. */
static void mark_generated(struct marked_text *marked, struct span token)
{
    for (size_t start = 0, end = 0; start < token.len; start = ++end) {
        bool has_digit = false;
        for (; end < token.len && !strchr("/:=@.", token.data[end]); end++)
            has_digit |= isdigit((uint8_t)token.data[end]) != 0;
        struct span part = { token.data + start, end - start };
        if (part.len >= MIN_KEY_BYTES && has_digit && looks_generated(part))
            mark(marked, part);
    }
}

/* Such a key can have slashes, which elsewhere part the names in a path. */
static bool is_like_aws_key(struct span token)
{
    bool has_digit = false, has_capital = false;
    for (size_t i = 0; i < token.len; i++) {
        uint8_t c = (uint8_t)token.data[i];
        if (!isalnum(c) && c != '/' && c != '+')
            return false;
        has_digit |= isdigit(c) != 0;
        has_capital |= isupper(c) != 0;
    }
    return token.len == AWS_KEY_BYTES && has_digit && has_capital && looks_generated(token);
}

/* Not token by token, because a password can have separators in it. */
static void mark_url_users(struct marked_text *marked)
{
    struct span rest = marked->text;
    for (const char *slashes; (slashes = memmem(rest.data, rest.len, "://", strlen("://")));) {
        rest = span_skip(rest, (size_t)(slashes - rest.data) + strlen("://"));
        size_t len = 0;
        while (len < rest.len && !strchr("/ \t\r\n" QUOTES, rest.data[len]))
            len++;
        const char *at = memrchr(rest.data, '@', len);
        if (at)
            mark(marked, (struct span){ rest.data, (size_t)(at - rest.data) });
    }
}

/* As in -uUSER:VALUE and --user=USER:VALUE. */
static void mark_attached_user(struct marked_text *marked, struct span token)
{
    static const char *const flags[] = { "-u", "--user=" };
    for (size_t i = 0; i < ARRAY_LEN(flags); i++)
        if (span_starts(token, flags[i]) && memchr(token.data, ':', token.len))
            mark(marked, span_skip(token, strlen(flags[i])));
}

static bool is_scheme(struct span token)
{
    for (struct span rest = span_of(SCHEMES), scheme; rest.len;) {
        span_cut(&rest, ' ', &scheme);
        if (token.len == scheme.len && strncasecmp(token.data, scheme.data, token.len) == 0)
            return true;
    }
    return false;
}

/* All of a quoted header's value, since a scheme that we do not know is followed by the secret. */
static void mark_authorization(struct marked_text *marked, struct span name)
{
    if (!span_is_caseless(name, "authorization:") &&
        !span_is_caseless(name, "proxy-authorization:"))
        return;

    struct span rest = span_skip(extend_to_closing(marked, name), name.len), scheme;
    struct span value = text_trim(rest);
    if (next_token(&rest, &scheme) && !is_scheme(scheme))
        mark(marked, value);
}

/* A flag has no digit, unless it is as short as -4. */
static bool is_like_flag(struct span token)
{
    bool has_digit = false;
    for (size_t i = 2; i < token.len; i++)
        has_digit |= isdigit((uint8_t)token.data[i]) != 0;
    return span_starts(token, "--") || (span_starts(token, "-") && !has_digit);
}

/* As in --password VALUE, "api-key": VALUE, NAME="VALUE", Bearer VALUE and -u USER:VALUE. */
static bool announces_secret(struct span before, struct span token)
{
    if (text_among(before, "-u --user"))
        return memchr(token.data, ':', token.len);
    if (!before.len || is_like_flag(token))
        return false;
    if (is_scheme(before))
        return true;

    char last = before.data[before.len - 1];
    bool is_flag = span_starts(before, "-") && !memchr(before.data, '=', before.len);
    return (is_flag || last == ':' || last == '=') && is_credential(before, token);
}

/* As in -c and -lec. */
static bool announces_script(struct span flag)
{
    return span_starts(flag, "-") && !span_starts(flag, "--") && memchr(flag.data, 'c', flag.len);
}

/* Whether it starts an argument that is no shell's script, so that a space does not end it. */
static bool starts_plain_word(const struct marked_text *marked, struct span before,
                              struct span token)
{
    bool starts_word = token.data > marked->text.data && !token.data[-1];
    return starts_word && !announces_script(before);
}

/* As in NAME=VALUE and NAME:VALUE. The name may follow another, as in --env=NAME=VALUE. */
static void mark_assigned(struct marked_text *marked, struct span before, struct span token)
{
    for (size_t start = 0, end = 0; end + 1 < token.len; end++) {
        if (token.data[end] != '=' && token.data[end] != ':')
            continue;
        struct span name = { token.data + start, end - start }, value = span_skip(token, end + 1);
        if (is_credential(name, value)) {
            bool is_whole_word = starts_plain_word(marked, before, token);
            struct span word = is_whole_word ? extend_to_closing(marked, token) : token;
            mark(marked, span_skip(word, end + 1));
            return;
        }
        start = end + 1;
    }
}

/* All of its lines, which have slashes that would part them into short words. */
static void mark_private_keys(struct marked_text *marked)
{
    static const char opening[] = "PRIVATE KEY", closing[] = "-----END";
    struct span rest = marked->text;
    for (const char *at; (at = memmem(rest.data, rest.len, opening, strlen(opening)));) {
        struct span before = { rest.data, (size_t)(at - rest.data) };
        rest = span_skip(rest, before.len + strlen(opening));
        if (!memmem(before.data, before.len, "-----BEGIN", strlen("-----BEGIN")))
            continue;

        const char *end = memmem(rest.data, rest.len, closing, strlen(closing));
        mark(marked, (struct span){ rest.data, end ? (size_t)(end - rest.data) : rest.len });
    }
}

/* A short flag that means a password only to some programs. */
static const struct password_flag {
    const char *programs, *flag;
    bool takes_next_word; /* Each also takes one that is attached. */
} password_flags[] = {
    { "mariadb mariadb-dump mysql mysqladmin mysqldump", "-p", false },
    { "login mongo mongodump mongorestore mongosh sshpass", "-p", true },
    { "redis-cli valkey-cli", "-a", true },
    { "sqlcmd unzip zip", "-P", true },
};

static struct span program_name(struct span path)
{
    const char *slash = memrchr(path.data, '/', path.len);
    return slash ? span_skip(path, (size_t)(slash - path.data) + 1) : path;
}

/*
 * Only its first use after the program's name, since that may go on to run another program. A
 * semicolon does not end the search: it may be in an argument, and too much masking does no harm.
 */
static void mark_flagged_passwords(struct marked_text *marked, const struct password_flag *use)
{
    bool is_awaited = false;
    for (struct span rest = marked->text, token; next_token(&rest, &token);) {
        if (!is_awaited || !span_starts(token, use->flag)) {
            is_awaited |= text_among(program_name(token), use->programs);
            continue;
        }

        struct span password = span_skip(token, strlen(use->flag));
        bool is_quoted = rest.len && rest.data[0] && strchr(QUOTES, rest.data[0]);
        if (!password.len && (use->takes_next_word || is_quoted))
            next_token(&rest, &password);
        if (password.len)
            mark(marked, extend_to_closing(marked, password));
        is_awaited = false;
    }
}

/* As in: aws configure set NAME VALUE. */
static bool is_set_as_secret(struct span verb, struct span name, struct span value)
{
    return span_is(verb, "set") && !memchr(name.data, '=', name.len) && !is_like_flag(value) &&
           is_credential(name, value);
}

static void mark_by_form(struct marked_text *marked)
{
    struct span rest = marked->text, earlier = span_of(""), before = span_of(""), token;
    while (next_token(&rest, &token)) {
        /* Such a sign belongs to the name before it, which in NAME: TYPE = VALUE is two back. */
        if (before.len && text_among(token, ": = := ==")) {
            if (span_is(token, "=") && earlier.len && earlier.data[earlier.len - 1] == ':')
                before = earlier;
            before.len = (size_t)(token.data - before.data) + token.len;
            continue;
        }
        bool is_announced = announces_secret(before, token) && !is_scheme(token);
        if (is_announced || is_set_as_secret(earlier, before, token))
            mark(marked, extend_to_closing(marked, token));
        mark_assigned(marked, before, token);
        mark_authorization(marked, token);
        mark_attached_user(marked, token);
        mark_generated(marked, token);
        if (is_like_aws_key(token))
            mark(marked, token);
        earlier = before;
        before = token;
    }
}

static bool needs_quotes(struct span word)
{
    for (size_t i = 0; i < word.len; i++)
        if (!isalnum((uint8_t)word.data[i]) && !strchr("%+,-./:=@_", word.data[i]))
            return true;
    return !word.len;
}

static void add_word(struct buf *out, const struct marked_text *marked, struct span word)
{
    const bool *is_secret = marked->is_secret + (word.data - marked->text.data);
    const char *quote = needs_quotes(word) ? "'" : "";
    buf_add_str(out, quote);
    for (size_t i = 0; i < word.len; i++) {
        if (is_secret[i])
            buf_add_str(out, i && is_secret[i - 1] ? "" : MASK);
        else if (word.data[i] == '\'')
            buf_add_str(out, "'\\''");
        else
            buf_add_char(out, word.data[i]);
    }
    buf_add_str(out, quote);
}

void command_text_add(struct buf *out, struct span arguments, struct span environment)
{
    struct marked_text marked = { { arguments.data, MIN(arguments.len, (size_t)MAX_READ_BYTES) } };
    mark_variables(&marked, environment);
    mark_by_form(&marked);
    mark_url_users(&marked);
    mark_private_keys(&marked);
    for (size_t i = 0; i < ARRAY_LEN(password_flags); i++)
        mark_flagged_passwords(&marked, &password_flags[i]);

    auto_buf struct buf whole = { 0 };
    struct span rest = { arguments.data, MIN(arguments.len, (size_t)MAX_TEXT_BYTES) }, word;
    while (rest.len) {
        span_cut(&rest, '\0', &word);
        add_word(&whole, &marked, word);
        buf_add_str(&whole, rest.len ? " " : "");
    }
    text_add_clean(out, buf_span(&whole));
    buf_add_str(out, arguments.len > MAX_TEXT_BYTES ? " …" : "");
    out->failed |= whole.failed;
}
