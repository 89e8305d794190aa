#include "api/vercel/images.h"

#include "base/buf.h"

#define REGISTRY "vcr.vercel.com/"
#define STOCK_PREFIX "vercel/sandbox/"

/* Each image has the name of its runtime. */
static const struct {
    const char *image, *stock_name;
} runtimes[] = {
    { "node22", "node:22" },         { "node24", "node:24" },         { "node26", "node:26" },
    { "python3.13", "python:3.13" }, { "python3.14", "python:3.14" },
};

bool image_is_runtime(const char *image)
{
    for (size_t i = 0; i < ARRAY_LEN(runtimes); i++)
        if (strcmp(image, runtimes[i].image) == 0)
            return true;
    return false;
}

int image_for_runtime(const char *runtime, const char **out, struct error *err)
{
    /* Vercel has only one runtime for Python. */
    const char *image = strcmp(runtime, "python") == 0 ? "python3.13" : runtime;
    if (!image_is_runtime(image))
        return fail(err, ERR_UNSUPPORTED,
                    "there is no runtime \"%s\": there are node22, node24, node26, python3.13 and "
                    "python3.14",
                    runtime);
    *out = image;
    return 0;
}

static int find_stock_image(struct span name, const char **out, struct error *err)
{
    if (span_is(name, "universal") || span_starts(name, "universal:") ||
        span_starts(name, "universal@")) {
        *out = "universal";
        return 0;
    }

    for (size_t i = 0; i < ARRAY_LEN(runtimes); i++) {
        if (span_is(name, runtimes[i].stock_name)) {
            *out = runtimes[i].image;
            return 0;
        }
    }
    return fail(err, ERR_UNSUPPORTED,
                "there is no image \"" STOCK_PREFIX "%.*s\": of Vercel's images, there are "
                "universal, node:22, node:24, node:26, python:3.13 and python:3.14",
                SPAN_ARGS(name));
}

int image_for_name(const char *name, const char **out, struct error *err)
{
    struct span path = span_of(name);
    if (span_starts(path, REGISTRY))
        path = span_skip(path, strlen(REGISTRY));
    if (span_starts(path, STOCK_PREFIX))
        return find_stock_image(span_skip(path, strlen(STOCK_PREFIX)), out, err);
    *out = name;
    return 0;
}
