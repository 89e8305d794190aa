#include "base/id.h"

#include "base/text.h"

#include <sys/random.h>

int id_new(char out[ID_SIZE], struct error *err)
{
    char random[ID_SIZE / 2];
    if (getentropy(random, sizeof(random)) < 0)
        return fail_errno(err, -errno, "get random bytes");
    hex_encode(out, random, sizeof(random));
    return 0;
}

int object_id_new(const char *prefix, char out[OBJECT_ID_SIZE], struct error *err)
{
    char random[(OBJECT_ID_SIZE - 5) / 2];
    if (getentropy(random, sizeof(random)) < 0)
        return fail_errno(err, -errno, "get random bytes");
    hex_encode(out + snprintf(out, OBJECT_ID_SIZE, "%.3s_", prefix), random, sizeof(random));
    return 0;
}

bool id_parse(const char *name, const char *suffix, char id[ID_SIZE])
{
    size_t len = strspn(name, "0123456789abcdef");
    if (len != ID_SIZE - 1 || strcmp(name + len, suffix) != 0)
        return false;
    memcpy(id, name, len);
    id[len] = '\0';
    return true;
}

bool is_digest(const char *name)
{
    size_t len = strspn(name, "0123456789abcdef");
    return len == DIGEST_SIZE - 1 && !name[len];
}

int name_check(const char *name, struct error *err)
{
    static const char allowed[] =
        "-_.abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    size_t len = strlen(name);
    if (len == 0 || len >= NAME_SIZE || strspn(name, allowed) != len || strchr("-_.", name[0]))
        return fail(
            err, ERR_INVALID,
            "\"%.100s\" is not a name: use up to 63 ASCII letters, digits, dots, dashes and "
            "underscores, starting with a letter or digit",
            name);
    return 0;
}

int long_name_check(const char *name, struct error *err)
{
    static const char allowed[] =
        "-_.abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    size_t len = strlen(name);
    if (!len || len >= LONG_NAME_SIZE || name[0] == '.' || strspn(name, allowed) != len)
        return fail(err, ERR_INVALID,
                    "a name has up to %d ASCII letters, digits, dashes, underscores and dots, and "
                    "starts with no dot",
                    LONG_NAME_SIZE - 1);
    return 0;
}
