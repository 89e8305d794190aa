/* Applies edits to the source, and maps columns in the result back to it. */
#include "worker/typescript/edit.h"

#include "worker/typescript/token.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

/* Marks the trailing bytes of a blanked code point. UTF-8 never uses it. */
#define DROPPED '\xff'

struct insertion {
    uint32_t offset;
    uint32_t code_start;
    uint32_t code_len;
    bool closes;
};

/* Generated code fills the columns from `start` up to `end`, where `source_column` resumes. */
struct shift {
    uint32_t line;
    uint32_t start;
    uint32_t end;
    uint32_t source_column;
};

int edits_start(struct edits *edits, struct span source)
{
    buf_add_span(&edits->text, source);
    return edits->text.failed ? -ENOMEM : 0;
}

void edits_free(struct edits *edits)
{
    buf_free(&edits->text);
    buf_free(&edits->insertions);
    buf_free(&edits->generated);
}

void edit_blank(struct edits *edits, uint32_t start, uint32_t end)
{
    char *text = edits->text.data;
    for (uint32_t i = MAX(start, edits->removed_end); i < end; i++) {
        if (text[i] != '\n' && text[i] != '\r' && text[i] != DROPPED)
            text[i] = is_continuation_byte(text[i]) ? DROPPED : ' ';
    }
}

void edit_put(struct edits *edits, uint32_t offset, char c)
{
    if (offset < edits->removed_end)
        return;
    while (offset > 0 && edits->text.data[offset] == DROPPED)
        offset--;
    edits->text.data[offset] = c;
}

void edit_remove(struct edits *edits, uint32_t start, uint32_t end)
{
    edit_blank(edits, start, end);
    edit_put(edits, start, ';');
    edits->removed_end = MAX(edits->removed_end, end);
}

static void insert(struct edits *edits, uint32_t offset, struct span code, bool closes)
{
    if (offset < edits->removed_end)
        return;
    struct insertion insertion = { offset, (uint32_t)edits->generated.len, (uint32_t)code.len,
                                   closes };
    buf_add_span(&edits->generated, code);
    buf_add(&edits->insertions, &insertion, sizeof(insertion));
}

__attribute__((format(printf, 4, 0))) static void insert_formatted(struct edits *edits,
                                                                   uint32_t offset, bool closes,
                                                                   const char *format, va_list args)
{
    char *code;
    if (vasprintf(&code, format, args) < 0) {
        edits->generated.failed = true;
        return;
    }
    insert(edits, offset, span_of(code), closes);
    free(code);
}

void edit_printf(struct edits *edits, uint32_t offset, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    insert_formatted(edits, offset, false, format, args);
    va_end(args);
}

void edit_close(struct edits *edits, uint32_t offset, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    insert_formatted(edits, offset, true, format, args);
    va_end(args);
}

void edit_insert_span(struct edits *edits, uint32_t offset, struct span code)
{
    insert(edits, offset, code, false);
}

void edit_insert(struct edits *edits, uint32_t offset, const char *code)
{
    edit_insert_span(edits, offset, span_of(code));
}

static bool stays_before(const struct insertion *earlier, const struct insertion *later)
{
    return earlier->offset < later->offset || (earlier->offset == later->offset && !later->closes);
}

/* A merge sort, because it must be stable and because glibc's qsort() makes a system call. */
static int sort_insertions(struct insertion *items, size_t count)
{
    if (count < 2)
        return 0;
    auto_free struct insertion *merged = calloc(count, sizeof(*merged));
    if (!merged)
        return -ENOMEM;

    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start < count; start += 2 * width) {
            size_t middle = MIN(start + width, count), end = MIN(middle + width, count);
            for (size_t left = start, right = middle, i = start; i < end; i++) {
                bool from_left =
                    right == end || (left < middle && stays_before(&items[left], &items[right]));
                merged[i] = items[from_left ? left++ : right++];
            }
        }
        memcpy(items, merged, count * sizeof(*items));
    }
    return 0;
}

struct position position_after(struct position at, struct span text)
{
    for (size_t i = 0; i < text.len; i++) {
        if (text.data[i] == '\n')
            at = (struct position){ at.line + 1, 1 };
        else if (!is_continuation_byte(text.data[i]))
            at.column++;
    }
    return at;
}

/* Returns what was added. */
static struct span add_text(struct buf *code, const struct edits *edits, size_t start, size_t end)
{
    char *added = buf_reserve(code, end - start);
    if (!added)
        return span_of(NULL);
    size_t len = 0;
    for (size_t i = start; i < end; i++) {
        if (edits->text.data[i] != DROPPED)
            added[len++] = edits->text.data[i];
    }
    buf_commit(code, len);
    return (struct span){ added, len };
}

int edits_apply(struct edits *edits, struct stripped *out)
{
    struct insertion *insertions = buf_items(&edits->insertions, struct insertion);
    size_t count = buf_count(&edits->insertions, struct insertion);
    if (edits->insertions.failed || edits->generated.failed || sort_insertions(insertions, count))
        return -ENOMEM;

    struct position in_source = { 1, 1 }, in_code = { 1, 1 };
    uint32_t copied = 0;
    for (size_t i = 0; i < count; i++) {
        struct span text = add_text(&out->code, edits, copied, insertions[i].offset);
        copied = insertions[i].offset;
        in_source = position_after(in_source, text);
        in_code = position_after(in_code, text);

        struct span code = { edits->generated.data + insertions[i].code_start,
                             insertions[i].code_len };
        buf_add_span(&out->code, code);
        struct position end = position_after(in_code, code);
        struct shift shift = { in_code.line, in_code.column, end.column, in_source.column };
        buf_add(&out->shifts, &shift, sizeof(shift));
        in_code = end;
    }
    add_text(&out->code, edits, copied, edits->text.len);
    return out->code.failed || out->shifts.failed ? -ENOMEM : 0;
}

uint32_t stripped_source_column(const struct stripped *stripped, struct position at)
{
    const struct shift *shifts = buf_items(&stripped->shifts, struct shift);
    size_t low = 0, high = buf_count(&stripped->shifts, struct shift);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (shifts[middle].line < at.line ||
            (shifts[middle].line == at.line && shifts[middle].start <= at.column))
            low = middle + 1;
        else
            high = middle;
    }
    if (low == 0 || shifts[low - 1].line != at.line)
        return at.column;

    const struct shift *last = &shifts[low - 1];
    return last->source_column + (at.column > last->end ? at.column - last->end : 0);
}

void stripped_free(struct stripped *stripped)
{
    buf_free(&stripped->code);
    buf_free(&stripped->shifts);
}
