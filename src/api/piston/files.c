/* An execution's files. No name is ever a path on the host, and none is ever read as an option. */
#include "api/piston/execution.h"
#include "base/base64.h"
#include "base/text.h"
#include "base/time.h"
#include "tree/tree.h"

#include <ctype.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <stdio.h>

enum {
    MAX_FILES = 256,
    /* With an extension added, it still fits where a file's name must. */
    MAX_PATH_BYTES = 250
};

struct file {
    char path[NAME_MAX + 1];
    bool is_named, is_text;
    struct buf content;
};

static void files_free(struct buf *files)
{
    buf_each(files, struct file, file)
        buf_free(&file->content);
    buf_free(files);
}

/* As Piston has it, "/a" and "./a" are both "a". */
static int read_path(const struct field *field, size_t index, struct file *file, struct error *err)
{
    char given[MAX_PATH_BYTES + 1] = "", *end = file->path;
    int rc = field_copy(field, given, sizeof(given), err);
    file->is_named = given[0];
    if (!file->is_named)
        snprintf(given, sizeof(given), "file%zu.code", index);
    for (struct span rest = span_of(given), part; rc == 0 && rest.len;) {
        bool is_folder = span_cut(&rest, '/', &part), is_idle = !part.len || span_is(part, ".");
        if (span_is(part, "..") || (!rest.len && (is_folder || is_idle)))
            return field_refuse(field, err, "must name a file inside the job's folder");
        if (!is_idle)
            end = mempcpy(end, part.data, part.len + is_folder);
    }
    return rc;
}

static char to_url_alphabet(char c)
{
    if (c == '+')
        return '-';
    return (char)(c == '/' ? '_' : c);
}

/* Of either alphabet, with or without padding and line breaks. */
static bool decode_base64(struct buf *text, struct buf *out)
{
    size_t len = 0;
    buf_each(text, const char, c)
        if (*c != '\n' && *c != '\r' && *c != ' ')
            text->data[len++] = to_url_alphabet(*c);
    while (len && text->data[len - 1] == '=')
        len--;
    buf_truncate(text, len);
    return base64_decode(out, buf_span(text), BASE64_URL);
}

static bool decode_hex(const struct buf *text, struct buf *out)
{
    for (size_t i = 0; i < text->len; i += 2) {
        int high = OPENSSL_hexchar2int((uint8_t)text->data[i]),
            low = OPENSSL_hexchar2int((uint8_t)text->data[i + 1]);
        if (high < 0 || low < 0)
            return false;
        buf_add_u8(out, (uint8_t)(high << 4 | low));
    }
    return true;
}

/* Piston takes any other encoding for UTF-8, and so runs a mistyped one's text as it is. */
static int read_content(const struct field *item, struct file *file, struct error *err)
{
    auto_buf struct buf text = { 0 };
    struct field content = field_of(item, "content");
    char encoding[16] = "";
    int rc = field_copy(MEMBER(item, "encoding"), encoding, sizeof(encoding), err);
    if (rc < 0)
        return rc;

    file->is_text = !encoding[0] || text_among(span_of(encoding), "utf8 utf-8 UTF8 UTF-8");
    if (!file->is_text && !text_among(span_of(encoding), "base64 hex"))
        return field_refuse(MEMBER(item, "encoding"), err, "must be utf8, base64 or hex");
    if (!field_bytes(&content, file->is_text ? &file->content : &text))
        return field_refuse(&content, err, "is required as a string");

    bool is_valid = true;
    if (strcmp(encoding, "hex") == 0)
        is_valid = decode_hex(&text, &file->content);
    else if (!file->is_text)
        is_valid = decode_base64(&text, &file->content);
    if (text.failed || file->content.failed)
        return fail_memory(err);
    return is_valid ? 0 : field_refuse(&content, err, "is not valid %s", encoding);
}

static int read_all(const struct field *field, struct buf *files, struct error *err)
{
    struct field rest = *field, item;
    if (!field_is_array(field))
        return field_refuse(field, err, "is required as an array");
    int rc = 0;
    for (size_t index = 0; rc == 0 && field_next_item(&rest, &item); index++) {
        struct file file = { 0 };
        if (index == MAX_FILES)
            return field_refuse(field, err, "has more than %d", MAX_FILES);
        if (!buf_reserve(files, sizeof(file)))
            return fail_memory(err);
        snprintf(item.path, sizeof(item.path), "files[%zu]", index);
        rc = read_content(&item, &file, err);
        if (rc == 0)
            rc = read_path(MEMBER(&item, "name"), index, &file, err);
        buf_add(files, &file, sizeof(file));
    }
    return rc;
}

/* A program would take "-c", "+x", "@list" or node's "inspect" for something else. */
static void add_operand(struct buf *words, const char *path)
{
    bool is_plain = isalnum((uint8_t)path[0]) && strchr(path, '.');
    buf_printf(words, "%s%s%c", is_plain ? "" : "./", path, '\0');
}

static bool is_source(const struct file *file, const char *extension)
{
    return file->is_text && span_is(span_of(strrchr(file->path, '.')), extension);
}

static struct span folder_of(const struct file *file)
{
    return (struct span){ file->path,
                          (size_t)((strrchr(file->path, '/') ?: file->path) - file->path) };
}

/* A compiler goes by extensions. Files with no name get one, as does `first` if no file has it. */
static void add_sources(struct buf *files, struct file *first, struct execution *execution)
{
    const char *extension = execution->runtime->extension;
    const struct file *leader = NULL;
    bool has_source = false;
    buf_each(files, const struct file, file)
        has_source |= is_source(file, extension) || (file->is_text && !file->is_named);
    buf_each(files, struct file, file) {
        if (has_source ? file->is_text && !file->is_named : file == first)
            memcpy(strchr(file->path, '\0'), extension, strlen(extension) + 1);
        if (!is_source(file, extension))
            continue;
        leader = leader ?: file;
        if (!execution->runtime->compiles_one_folder ||
            span_equal(folder_of(file), folder_of(leader)))
            add_operand(&execution->compile.words, file->path);
    }
}

static void add_entry(struct buf *tree, enum tree_entry type, struct span name, struct span content)
{
    auto_buf struct buf head = { 0 };
    if (type != TREE_LEAVE) {
        buf_add_u32(&head, type == TREE_FOLDER ? 0755 : 0644);
        buf_add_u64(&head, wall_ms() * 1000000);
        buf_add_u64(&head, content.len);
        buf_add_field(&head, name);
        buf_add_field(&head, span_of(""));
    }
    buf_add_u8(tree, (uint8_t)type);
    buf_add_field(tree, buf_span(&head));
    buf_add_span(tree, content);
    tree->failed |= head.failed;
}

/* A folder that is entered again is merged, so each file can bring its own. */
static void add_tree(const struct buf *files, struct buf *tree)
{
    struct span none = span_of("");
    add_entry(tree, TREE_FOLDER, none, none);
    buf_each(files, const struct file, file) {
        struct span rest = span_of(file->path), name;
        size_t depth = 0;
        for (; span_cut(&rest, '/', &name); depth++)
            add_entry(tree, TREE_FOLDER, name, none);
        add_entry(tree, TREE_FILE, name, buf_span(&file->content));
        while (depth--)
            add_entry(tree, TREE_LEAVE, none, none);
    }
    add_entry(tree, TREE_LEAVE, none, none);
}

int execution_read_files(const struct field *field, struct execution *execution, struct error *err)
{
    auto_with(files_free) struct buf files = { 0 };
    struct file *first = NULL;
    int rc = read_all(field, &files, err);
    if (rc < 0)
        return rc;

    buf_each(&files, struct file, file)
        if (!first && file->is_text)
            first = file;
    if (!first)
        return field_refuse(field, err, "must include at least one utf8 encoded file");
    if (execution->runtime->compile)
        add_sources(&files, first, execution);
    else
        add_operand(&execution->run.words, first->path);
    add_tree(&files, &execution->tree);
    return 0;
}
