/* For json_schema.py: schema-check SCHEMA VALUE… prints a line for each value, or fails. */
#include "schema/schema.h"

#include <stdio.h>

int main(int argc, char **argv)
{
    struct schema *schema;
    struct error err = { "usage: schema-check SCHEMA VALUE..." };
    if (argc < 2 || schema_compile(span_of(argv[1]), &schema, &err) < 0) {
        puts(err.message);
        return 1;
    }
    for (int i = 2; i < argc; i++)
        puts(schema_check(schema, span_of(argv[i]), "value", &err) == 0 ? "valid" : err.message);
    schema_free(schema);
    return 0;
}
