/* What the files that read a policy share. Each reader returns 0, ERR_INVALID or -ENOMEM. */
#pragma once

#include "base/members.h"
#include "policy/policy.h"

struct parser {
    struct policy *policy;
    struct error *err;
};

/*
 * For a field_dialect. The message starts with the field's whole path, such as
 * allow["example.com"][0].deny. No message may quote the value of a header, which may be a secret.
 */
int parser_refuse_at_path(const struct field *field, const char *problem, struct error *err);

/*
 * What these three return lasts as long as the policy. If memory runs out, they return no text,
 * and parser_finish() fails.
 */
struct span parser_keep(const struct parser *p, const struct buf *text);
const char *parser_path(const struct parser *p, const struct field *field);
/* As field_text(). A field that is absent gives "". */
int parser_text(const struct parser *p, const struct field *field, const char **out);

/* As field_next_member(), with a `key` that lasts as long as the policy. */
bool parser_next_member(const struct parser *p, struct field *rest, const char **key,
                        struct field *value);

/* A zeroed item at the end of an array, or NULL if memory has run out. */
void *parser_append(struct buf *array, size_t size);

/* Returns `rc`, unless memory ran out on the way, so that some of the policy may be unread. */
int parser_finish(const struct parser *p, int rc);

/* rule.c */
int rule_parse(const struct parser *p, const struct field *field, const char *host,
               struct rule *rule);
void rule_free(struct rule *rule);

/* transform.c */
int transform_parse(const struct parser *p, const struct field *field, const char *host,
                    struct rule *rule);

/* An object of headers to set. */
int headers_parse(const struct parser *p, const struct field *field, const char *host,
                  struct rule *rule);

/* For the member of an object of headers. */
int header_name_check(const struct parser *p, const struct field *field, const char *name);
