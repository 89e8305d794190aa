/* All that the host reads of a container image or of a build: each input is tried as each. */
#include "fuzz/fuzz.h"
#include "image/dockerfile.h"
#include "image/dockerignore.h"
#include "image/manifest.h"
#include "image/reference.h"

static void try_reference(const char *text)
{
    struct reference first, second;
    struct error err;
    if (reference_parse_registry(text, &first, &err) < 0)
        return;
    must(reference_parse_registry(first.text, &second, &err) == 0);
    must(strcmp(first.text, second.text) == 0 && !strpbrk(first.text, " \n\\?#%"));
}

static void try_documents(struct span json)
{
    struct error err;
    struct descriptor entry;
    if (index_find_entry(json, &entry, &err) > 0)
        must(is_digest(entry.digest));

    auto_manifest struct manifest manifest = { 0 };
    if (manifest_parse(json, &manifest, &err) == 0)
        buf_each(&manifest.layers, const struct descriptor, layer)
            must(is_digest(layer->digest));

    auto_buf struct buf settings = { 0 };
    if (config_parse(json, &settings, &err) == 0)
        must(span_starts(buf_span(&settings), "user=") && !settings.data[settings.len - 1]);
}

static void try_dockerfile(struct span text)
{
    auto_dockerfile_plan struct dockerfile_plan plan = { 0 };
    dockerfile_plan(&(struct dockerfile){ text }, &plan, &(struct error){ 0 });
    size_t end = 0;
    buf_each(&plan.edits, const struct dockerfile_edit, edit) {
        must(edit->offset >= end);
        end = edit->offset + edit->len;
    }
    must(end <= text.len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span bytes = { (const char *)data, size };
    try_documents(bytes);

    /* The files are text, which has no NUL. */
    auto_free char *text = span_copy(bytes);
    try_reference(text);
    try_dockerfile(span_of(text));

    auto_with(dockerignore_free) struct dockerignore ignore = { 0 };
    dockerignore_parse(span_of(text), &ignore, &(struct error){ 0 });
    dockerignore_excludes(&ignore, "src/app/main.py");
    return 0;
}
