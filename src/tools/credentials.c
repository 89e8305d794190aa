#include "tools/credentials.h"

#include "base/text.h"

#include <ctype.h>

static const char *const secret_parts[] = { "auth", "cookie", "credential", "key",
                                            "pass", "pwd",    "secret",     "token" };

/* The shell's own, which hold folders. ODBC's PWD is a password. */
#define FOLDER_NAMES "PWD OLDPWD"

/* Too short to look for within other words. */
#define SECRET_WORDS "pat pw"

/* Words that hold one of those by chance. */
#define LOOKALIKES                                                                                 \
    "author authors authority bypass compass keyboard keyspace keyword keywords monkey passenger " \
    "passive passthrough tokenizer"

/* As the last word of a name, they say how a credential is used or where it is kept. */
#define SETTINGS                                                                                   \
    "algorithm audience backend column dir directory domain enabled endpoint field file folder "   \
    "format host hostname issuer method mode name path prefix provider realm region scheme scope " \
    "scopes strategy suffix type uri url"

/* As the last word of a name, they say that it holds an amount. */
#define AMOUNTS                                                                                    \
    "age budget bytes cost count days duration expiration expires expiry hours in interval len "   \
    "length lifetime limit max min minutes ms rounds seconds secs size threshold timeout ttl"

/* Before "key", they make it a key of data. Azure's PRIMARY_KEY is a credential, but looks it. */
#define DATA_KEYS                                                                                  \
    "cache composite foreign group idempotency index issue lookup object order partition primary " \
    "project range routing row shard sort unique"

/* Before "key", they say that anyone may know it, however random it is. */
#define OPEN_KEYS "public publishable"

enum {
    MIN_HUMP_BYTES = 4,
    /* As in "seconds". */
    MAX_UNIT_BYTES = 7,
    MAX_WORD_BYTES = 20,
    /* As in "oauth2" and "HS256". */
    MAX_MIXED_WORD_BYTES = 7
};

/* Takes the next run of letters and digits. */
static bool next_word(struct span *rest, struct span *word)
{
    while (rest->len && !isalnum((uint8_t)rest->data[0]))
        *rest = span_skip(*rest, 1);
    size_t len = 0;
    while (len < rest->len && isalnum((uint8_t)rest->data[len]))
        len++;
    *word = (struct span){ rest->data, len };
    *rest = span_skip(*rest, len);
    return len;
}

static bool is_among(struct span word, const char *choices)
{
    for (struct span rest = span_of(choices), choice; next_word(&rest, &choice);)
        if (choice.len == word.len && strncasecmp(choice.data, word.data, word.len) == 0)
            return true;
    return false;
}

static bool has_secret_part(struct span word)
{
    if (is_among(word, SECRET_WORDS))
        return true;
    for (; word.len; word = span_skip(word, 1)) {
        for (size_t i = 0; i < ARRAY_LEN(secret_parts); i++) {
            size_t len = strlen(secret_parts[i]);
            if (len <= word.len && strncasecmp(word.data, secret_parts[i], len) == 0)
                return true;
        }
    }
    return false;
}

/* As in "createdAt": only letters, and few capitals, each of which starts a word. */
static bool is_camel_case(struct span word)
{
    size_t humps = 1;
    for (size_t i = 0; i < word.len; i++) {
        if (islower((uint8_t)word.data[i]))
            continue;
        bool starts_word = i + 1 < word.len && islower((uint8_t)word.data[i + 1]);
        if (!isupper((uint8_t)word.data[i]) || !starts_word)
            return false;
        humps += i ? 1 : 0;
    }
    return humps * MIN_HUMP_BYTES <= word.len;
}

/* Whether it is written as people write words, and not as a generator writes keys. */
static bool is_ordinary_word(struct span word)
{
    size_t lower = 0, upper = 0;
    for (size_t i = 0; i < word.len; i++) {
        lower += islower((uint8_t)word.data[i]) ? 1 : 0;
        upper += isupper((uint8_t)word.data[i]) ? 1 : 0;
    }
    bool is_one_case = lower == word.len || upper == word.len;
    return word.len <= (is_one_case || is_camel_case(word) ? MAX_WORD_BYTES : MAX_MIXED_WORD_BYTES);
}

/* A URL keeps its credentials before an "@", in its query or fragment, or as a random part. */
static bool is_ordinary_value(struct span value)
{
    bool has_colon = memchr(value.data, ':', value.len);
    if (has_colon && memchr(value.data, '@', value.len))
        return false;
    for (const char *mark = "?#="; *mark; mark++)
        if (memchr(value.data, *mark, value.len))
            return false;
    return !looks_generated(value);
}

/* A number, perhaps with a unit. */
static bool is_amount(struct span value)
{
    value = text_trim(value);
    size_t digits = 0;
    while (digits < value.len && strchr("0123456789._, ", value.data[digits]))
        digits++;
    struct span unit = span_skip(value, digits);
    for (size_t i = 0; i < unit.len; i++)
        if (!isalpha((uint8_t)unit.data[i]))
            return false;
    return digits && unit.len <= MAX_UNIT_BYTES;
}

bool is_credential(struct span name, struct span value)
{
    if (text_among(name, FOLDER_NAMES) && span_starts(value, "/"))
        return false;
    bool is_suspect = false, has_secret_word = false, counts_tokens = false;
    struct span last = span_of("");
    for (struct span word; next_word(&name, &word); last = word) {
        bool is_key = is_among(word, "key keys");
        if (!has_secret_part(word) || (is_key && is_among(last, OPEN_KEYS)))
            continue;
        bool is_data_key = is_key && is_among(last, DATA_KEYS);
        is_suspect = true;
        has_secret_word |= !is_data_key && !is_among(word, LOOKALIKES);
        counts_tokens |= is_among(word, "tokens");
    }
    if ((counts_tokens || is_among(last, AMOUNTS)) && is_amount(value))
        return false;
    if (has_secret_word && !is_among(last, SETTINGS))
        return true;
    return is_suspect && !is_ordinary_value(value);
}

bool looks_generated(struct span text)
{
    for (struct span word; next_word(&text, &word);)
        if (!is_ordinary_word(word))
            return true;
    return false;
}

bool credentials_add(json_t *list, const char *name, struct span value)
{
    return json_array_append_new(list, json_pack("[ss%]", name, value.data, value.len)) == 0;
}
