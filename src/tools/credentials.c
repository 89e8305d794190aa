#include "tools/credentials.h"

#include "base/text.h"

#include <ctype.h>

static const char *const secret_parts[] = { "auth", "cookie", "credential", "key",
                                            "pass", "secret", "token" };

/* Words that hold one of those by chance. */
#define LOOKALIKES                                                                                 \
    "author authors authority bypass compass keyboard keyspace keyword keywords monkey passenger " \
    "passive passthrough tokenizer"

/* As the last word of a name, they say how a credential is used or where it is kept. */
#define SETTINGS                                                                                   \
    "algorithm audience backend column dir directory domain enabled endpoint field file folder "   \
    "format host hostname issuer method mode name path prefix provider realm region scheme scope " \
    "scopes strategy suffix type uri url"

enum {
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
    for (; word.len; word = span_skip(word, 1)) {
        for (size_t i = 0; i < ARRAY_LEN(secret_parts); i++) {
            size_t len = strlen(secret_parts[i]);
            if (len <= word.len && strncasecmp(word.data, secret_parts[i], len) == 0)
                return true;
        }
    }
    return false;
}

/* Whether it is written as people write words, and not as a generator writes keys. */
static bool is_ordinary_word(struct span word)
{
    size_t lower = 0, upper = 0;
    for (size_t i = 0; i < word.len; i++) {
        lower += islower((uint8_t)word.data[i]) ? 1 : 0;
        upper += isupper((uint8_t)word.data[i]) ? 1 : 0;
    }
    bool is_capitalised = isupper((uint8_t)word.data[0]) && lower == word.len - 1;
    bool is_one_case = lower == word.len || upper == word.len;
    return word.len <= (is_one_case || is_capitalised ? MAX_WORD_BYTES : MAX_MIXED_WORD_BYTES);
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
    for (struct span word; next_word(&value, &word);)
        if (!is_ordinary_word(word))
            return false;
    return true;
}

bool is_credential(struct span name, struct span value)
{
    bool is_suspect = false, has_secret_word = false, ends_as_setting = false;
    for (struct span word; next_word(&name, &word);) {
        is_suspect |= has_secret_part(word);
        has_secret_word |= has_secret_part(word) && !is_among(word, LOOKALIKES);
        ends_as_setting = is_among(word, SETTINGS);
    }
    if (has_secret_word && !ends_as_setting)
        return true;
    return is_suspect && !is_ordinary_value(value);
}

bool credentials_add(json_t *list, const char *name, const char *value)
{
    return json_array_append_new(list, json_pack("[ss]", name, value)) == 0;
}
