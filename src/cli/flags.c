#include "cli/flags.h"

#include "base/buf.h"

#include <errno.h>
#include <stdio.h>

static const struct flag *find_flag(const struct syntax *syntax, struct span name)
{
    for (size_t i = 0; i < ARRAY_LEN(syntax->flags); i++)
        for (const struct flag *flag = syntax->flags[i]; flag && flag->name; flag++)
            if (span_is(name, flag->name))
                return flag;
    return NULL;
}

static int print_help(const struct syntax *syntax)
{
    printf("Usage: cordon %s %s\n\n", syntax->command, syntax->usage);
    for (size_t i = 0; i < ARRAY_LEN(syntax->flags); i++)
        for (const struct flag *flag = syntax->flags[i]; flag && flag->name; flag++)
            printf("  %s %-*s %s\n", flag->name, 22 - (int)strlen(flag->name),
                   flag->value_name ?: "", flag->help);
    return FLAGS_HELPED;
}

static int apply(const struct flag *flag, const char *value, void *settings, struct error *err)
{
    void *field = (char *)settings + flag->offset;
    if (flag->parse && *(uint64_t *)field)
        return fail(err, ERR_INVALID, "%s is given twice", flag->name);
    if (flag->apply || flag->parse) {
        int rc = flag->apply ? flag->apply(settings, value, err) : flag->parse(value, field, err);
        return rc < 0 ? fail(err, rc, "%s: %s", flag->name, err->message) : 0;
    }
    const char **place = field;
    if (*place && flag->value_name)
        return fail(err, ERR_INVALID, "%s is given twice", flag->name);
    *place = value ?: flag->name;
    return 0;
}

int flags_parse_operands(const struct syntax *syntax, char **words, void *settings,
                         struct operands *operands, struct error *err)
{
    size_t count = 0;
    for (bool has_flags = true; *words; words++) {
        const char *word = *words;
        if (has_flags && strcmp(word, "--") == 0) {
            has_flags = false;
            continue;
        }
        if (!has_flags || word[0] != '-' || word[1] == '\0') {
            if (count == syntax->max_operands && syntax->takes_command) {
                operands->command = words;
                break;
            }
            if (count == syntax->max_operands)
                return fail(err, ERR_INVALID,
                            "unexpected argument \"%.200s\" (see cordon %s --help)", word,
                            syntax->command);
            operands->words[count++] = word;
            continue;
        }
        if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
            return print_help(syntax);

        struct span name = { word, strcspn(word, "=") };
        const struct flag *flag = find_flag(syntax, name);
        if (!flag)
            return fail(err, ERR_INVALID, "unknown option %.*s (see cordon %s --help)",
                        SPAN_ARGS(name), syntax->command);
        const char *value = word[name.len] ? word + name.len + 1 : NULL;
        if (value && !flag->value_name)
            return fail(err, ERR_INVALID, "%s takes no value", flag->name);
        if (!value && flag->value_name && !(value = *++words))
            return fail(err, ERR_INVALID, "%s needs a value: %s", flag->name, flag->value_name);
        int rc = apply(flag, value, settings, err);
        if (rc < 0)
            return rc;
    }
    if (count < syntax->min_operands || (syntax->takes_command && !operands->command))
        return fail(err, ERR_INVALID, "usage: cordon %s %s", syntax->command, syntax->usage);
    return 0;
}

int flags_parse(const struct syntax *syntax, char **words, void *settings, const char **operand,
                struct error *err)
{
    struct syntax with_operand = *syntax;
    struct operands operands = { 0 };
    with_operand.max_operands = operand != NULL;
    int rc = flags_parse_operands(&with_operand, words, settings, &operands, err);
    if (operands.words[0] && operand)
        *operand = operands.words[0];
    return rc;
}

int parse_positive(const char *text, uint64_t *count, struct error *err)
{
    size_t len = strlen(text);
    if (len > 9 || strspn(text, "0123456789") != len || !(*count = strtoull(text, NULL, 10)))
        return fail(err, ERR_INVALID, "\"%.100s\" is not a whole number above zero", text);
    return 0;
}

struct flag_unit {
    const char *suffix;
    double factor;
};

static bool parse_amount(const char *text, const struct flag_unit *units, uint64_t *amount)
{
    char *end;
    double number = strtod(text, &end);
    if (end == text || end != text + strspn(text, "0123456789."))
        return false;
    for (; units->suffix; units++) {
        double scaled = number * units->factor + 0.5;
        if (strcasecmp(end, units->suffix) == 0 && scaled >= 1 && scaled < 0x1p62) {
            *amount = (uint64_t)scaled;
            return true;
        }
    }
    return false;
}

int parse_duration_ms(const char *text, uint64_t *ms, struct error *err)
{
    static const struct flag_unit units[] = { { "ms", 1 },   { "", 1e3 },     { "s", 1e3 },
                                              { "m", 60e3 }, { "h", 3600e3 }, { "d", 86400e3 },
                                              { NULL, 0 } };
    if (!parse_amount(text, units, ms))
        return fail(err, ERR_INVALID, "\"%.100s\" is not a time above zero, like 30s, 5m, 2h or 7d",
                    text);
    return 0;
}

int parse_long_duration_ms(const char *text, uint64_t *ms, struct error *err)
{
    if (text[0] && !text[strspn(text, "0123456789.")])
        return fail(err, ERR_INVALID, "\"%.20s\" needs a unit, as in %.20sd", text, text);
    return parse_duration_ms(text, ms, err);
}

int parse_size_bytes(const char *text, uint64_t *bytes, struct error *err)
{
    static const struct flag_unit units[] = {
        { "", 1 },        { "K", 0x1p10 },   { "KB", 0x1p10 },  { "KiB", 0x1p10 },
        { "M", 0x1p20 },  { "MB", 0x1p20 },  { "MiB", 0x1p20 }, { "G", 0x1p30 },
        { "GB", 0x1p30 }, { "GiB", 0x1p30 }, { NULL, 0 },
    };
    if (!parse_amount(text, units, bytes))
        return fail(err, ERR_INVALID,
                    "\"%.100s\" is not an amount above zero, like 4096, 512K or 64M", text);
    return 0;
}
