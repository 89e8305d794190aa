/* What the files that read a policy share. */
#pragma once

#include "policy/policy.h"

struct parser {
    struct policy *policy;
    struct error *err;
};

/* Something in the policy, with its path. `json` is NULL if it is not there. */
struct node {
    json_t *json;
    const struct node *parent;
    const char *member; /* NULL for an item of an array. */
    size_t index;
};

struct node node_member(const struct node *object, const char *key);
struct node node_item(const struct node *array, size_t index);

/* Its path, which lasts as long as the policy. */
const char *node_key(const struct parser *p, const struct node *node);

/* Each of these returns false once it has set the error, and true for a node that is not there. */
bool node_is(const struct parser *p, const struct node *node, json_type type);
bool node_has_only(const struct parser *p, const struct node *node, const char *keys);
bool node_flag(const struct parser *p, const struct node *node, bool *out);
bool node_number(const struct parser *p, const struct node *node, uint64_t min, uint64_t max,
                 uint64_t *out);

/* Always false. No message quotes a value of a header, which may be a secret. */
bool node_refuse(const struct parser *p, const struct node *node, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* A zeroed item at the end of an array, or NULL with the error set. */
void *parser_append(const struct parser *p, struct buf *array, size_t size);

/* A copy that lasts as long as the policy. If memory runs out, the parse fails at its end. */
const char *parser_keep(const struct parser *p, const char *text);

bool rule_parse(const struct parser *p, const struct node *node, const char *host,
                struct rule *rule);
void rule_free(struct rule *rule);

bool transform_parse(const struct parser *p, const struct node *node, const char *host,
                     struct rule *rule);

/* An object of headers to set. */
bool headers_parse(const struct parser *p, const struct node *node, const char *host,
                   struct rule *rule);

/* For the member of an object of headers. */
bool header_name_check(const struct parser *p, const struct node *node);
