#include "tools/link/secrets.h"

#include "base/json.h"
#include "base/text.h"

#include <pthread.h>

enum {
    MIN_SECRET_BYTES = 8,
    /* A command can mint a new one for each call. */
    MAX_KEPT_BYTES = 1024 * 1024
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buf secrets; /* Each ends with a NUL. */

static void keep(struct span text)
{
    for (struct span rest = buf_span(&secrets), each; span_cut(&rest, '\0', &each);)
        if (span_equal(each, text))
            return;
    if (secrets.len > MAX_KEPT_BYTES)
        buf_drop_front(&secrets, strlen(secrets.data) + 1);
    buf_printf(&secrets, "%.*s%c", SPAN_ARGS(text), '\0');
}

void secrets_add(struct span value)
{
    auto_buf struct buf json = { 0 };
    value = text_trim(value);
    for (struct span rest = value, word;
         !memchr(value.data, '\n', value.len) && span_cut(&rest, ' ', &word);)
        value = rest;
    json_add_string(&json, value);
    if (value.len < MIN_SECRET_BYTES || json.failed)
        return;
    pthread_mutex_lock(&lock);
    keep(value);
    keep((struct span){ json.data + 1, json.len - 2 });
    pthread_mutex_unlock(&lock);
}

void secrets_mask(struct buf *text)
{
    pthread_mutex_lock(&lock);
    text->failed |= secrets.failed;
    for (struct span rest = buf_span(&secrets), each; text->len && span_cut(&rest, '\0', &each);)
        for (char *at = text->data;
             (at = memmem(at, (size_t)(text->data + text->len - at), each.data, each.len));
             at += each.len)
            memset(at, '*', each.len);
    pthread_mutex_unlock(&lock);
}
