/* Compares JSON values, so that 1 equals 1.0, and does exact arithmetic on a number's digits. */
#pragma once

#include "schema/tree.h"

double number_value(const struct node *number);
bool number_is_integer(const struct node *number);

/* Whether it is above zero, and short enough for number_is_multiple(). */
bool number_can_divide(const struct node *number);

/* In decimal, so that 0.07 is a multiple of 0.01. */
bool number_is_multiple(const struct node *number, const struct node *divisor);

/* Each of these adds its cost to `work`. */
int node_order(const struct node *a, const struct node *b, size_t *work);

/* The items of an array in order, for the caller to free, or NULL when memory runs out. */
const struct node **node_sort_items(const struct node *array, size_t *work);
