/* References, manifests, Dockerfiles and .dockerignore files, with no registry and no guest. */
#include "image/dockerfile.h"
#include "image/dockerignore.h"
#include "image/manifest.h"
#include "image/reference.h"
#include "support/check.h"

#define HEX "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static void test_a_reference_has_one_spelling(void **state)
{
    static const char *const cases[][2] = {
        { "python", "docker.io/library/python:latest" },
        { "python:3.12-slim", "docker.io/library/python:3.12-slim" },
        { "index.docker.io/python", "docker.io/library/python:latest" },
        { "team/app", "docker.io/team/app:latest" },
        { "docker://registry.example/a/b__c.d--e:V_1", "registry.example/a/b__c.d--e:V_1" },
        { "localhost/app", "localhost/app:latest" },
        { "host:5000/app", "host:5000/app:latest" },
        { "host:5000", "docker.io/library/host:5000" },
        { "a.test/app:1@sha256:" HEX, "a.test/app@sha256:" HEX },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct reference reference;
        assert_int_equal(reference_parse(cases[i][0], &reference, &(struct error){ 0 }), 0);
        assert_string_equal(reference.text, cases[i][1]);
    }
}

static void test_what_is_no_reference(void **state)
{
    static const char *const cases[] = {
        "",
        "App",
        "-app",
        "app:",
        "app:-1",
        "app:a b",
        "a//b",
        "a/../b",
        "app@",
        "app@sha256:12",
        ("app@sha512:" HEX),
        "https://a.test/app",
        "user@a.test/app",
        "a.test:x/app",
        "app\n",
        "/etc/passwd",
        "./app",
        "oci:/tmp/layout",
        "docker-daemon:app:1",
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct reference reference;
        assert_int_equal(reference_parse_registry(cases[i], &reference, &(struct error){ 0 }),
                         ERR_INVALID);
    }
}

static bool is_loopback(const char *text)
{
    struct reference reference;
    assert_int_equal(reference_parse_registry(text, &reference, &(struct error){ 0 }), 0);
    return reference_is_loopback(&reference);
}

static void test_only_loopback_does_without_tls(void **state)
{
    assert_true(is_loopback("localhost:5000/app"));
    assert_true(is_loopback("127.9.0.1/app"));
    assert_false(is_loopback("127.0.0.1.example/app"));
    assert_false(is_loopback("localhost.example/app"));
    assert_false(is_loopback("10.0.0.1:5000/app"));
    assert_false(is_loopback("localhost"));
}

static int parse_layers(size_t count, const char *digest, const char *size)
{
    auto_buf struct buf json = { 0 };
    auto_manifest struct manifest manifest = { 0 };
    buf_add_str(&json, "{\"config\":{\"mediaType\":\"application/vnd.oci.image.config.v1+json\","
                       "\"digest\":\"sha256:" HEX "\"},\"layers\":[");
    for (size_t i = 0; i < count; i++)
        buf_printf(&json, "%s{\"digest\":\"%s\",\"size\":%s}", i ? "," : "", digest, size);
    buf_add_str(&json, "]}");
    return manifest_parse(buf_span(&json), &manifest, &(struct error){ 0 });
}

static void test_a_manifests_limits(void **state)
{
    assert_int_equal(parse_layers(256, "sha256:" HEX, "1"), 0);
    assert_int_equal(parse_layers(257, "sha256:" HEX, "1"), ERR_TOO_LARGE);
    assert_int_equal(parse_layers(2, "sha256:" HEX, "8589934592"), 0);
    assert_int_equal(parse_layers(2, "sha256:" HEX, "8589934593"), ERR_TOO_LARGE);
    assert_int_equal(parse_layers(1, "sha256:" HEX, "-1"), ERR_INVALID);
    assert_int_equal(parse_layers(1, "sha256:../../../etc/passwd", "1"), ERR_INVALID);
}

static void check_images(const char *text, const char *target, const char *expected)
{
    static const char arguments[] = "GIVEN=given\0UNDECLARED=x";
    struct dockerfile dockerfile = { span_of(text), { arguments, sizeof(arguments) }, target };
    auto_dockerfile_plan struct dockerfile_plan plan = { 0 };
    auto_buf struct buf found = { 0 };
    struct error err;
    if (dockerfile_plan(&dockerfile, &plan, &err) < 0)
        buf_add_str(&found, err.message);
    buf_each(&plan.edits, const struct dockerfile_edit, edit)
        if (edit->len)
            buf_printf(&found, "%.*s=%s ", (int)edit->len, text + edit->offset, edit->text);
    assert_string_equal(buf_span(&found).data, expected);
}

static void test_the_images_of_a_dockerfile(void **state)
{
    static const char *const cases[][2] = {
        { "\n# FROM x\n  from --platform=$BUILDPLATFORM a:1 as one\n", "a:1=a:1 " },
        { "FROM \\ \n# c\n\n  a\n", "a=a " },
        { "# syntax=x\n# escape=`\nFROM a\nRUN x `\nFROM b\nRUN c:\\\nCOPY --from=d . .",
          "a=a d=d " },
        { "FROM a\nRUN x \\\nFROM b\n", "a=a " },
        { "FROM a\nRUN <<A cat <<-'B'\nFROM b\nA\nFROM c\n\tB\nCOPY --from=d . .", "a=a d=d " },
        { "FROM a\nRUN echo \"x <<A\" $((1 << 2)) <<<y\nCOPY --from=b . .", "a=a b=b " },
        { "FROM a AS One\nFROM b\nFROM one", "a=a one=One " },
        { "FROM a AS one\nFROM one", "a=a " },
        { "FROM a\nRUNN b", "line 2: RUNN is no instruction" },
        { "FROM a\nFROM b\nFROM scratch\nCOPY --link --from=1 . .", "b=b --link= " },
        { "FROM a AS x\nFROM b\nRUN --mount=from=x --mount=type=bind,from=c,target=/c y",
          "a=a b=b c=c " },
        { "FROM a\nFROM b\nARG S=0\nCOPY --from=$S . .", "a=a b=b " },
        { "FROM a\nRUN tool --from=b", "a=a " },
        { "FROM a AS x\nFROM b\nRUN --mount=type=bind,\\ \n# c\nfrom=x,\\\ntarget=/c y",
          "a=a b=b " },
        { "FROM a\\\n:1\\\n AS x", "a\\\n:1=a:1 " },
        { "FROM a\nRUN cat <<\\E\nFROM b\nE", "a=a " },
        { "FROM node AS node", "node=node " },
        { "ARG A=\"a\" B=${A}b\nARG GIVEN=no\nFROM $B:$GIVEN$UNDECLARED",
          "$B:$GIVEN$UNDECLARED=ab:given " },
        { "ARG E=\nFROM ${E:-a}${E-b}${E:+c}${E+d}-$TARGETARCH",
          "${E:-a}${E-b}${E:+c}${E+d}-$TARGETARCH=ad-amd64 " },
        { "ARG A=${B%.*}\nFROM a", "a=a " },
        { "FROM a\nRUN <<E\nE \nFROM b",
          "line 2: its here-document has no line with only its marker" },
        { "", "it has no FROM" },
        { "# c\nRUN x", "line 2: only ARG can come before the first FROM" },
        { "FROM a b", "line 1: write FROM IMAGE, or FROM IMAGE AS NAME" },
        { "FROM ${A:-b", "line 1: a ${ lacks its }" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        check_images(cases[i][0], NULL, cases[i][1]);
    check_images("FROM a AS one\nFROM b", "one", "a=a ");
    check_images("FROM a AS one", "two", "it has no stage \"two\"");
}

static struct dockerfile_plan plan_of(const char *text)
{
    struct dockerfile dockerfile = { span_of(text) };
    struct dockerfile_plan plan = { 0 };
    assert_int_equal(dockerfile_plan(&dockerfile, &plan, &(struct error){ 0 }), 0);
    return plan;
}

static void test_a_here_document_is_named_after_its_contents(void **state)
{
    static const char text[] = "FROM scratch\nRUN a <<-'A' <<B\none\n\tA\ntwo\nB\n";
    auto_dockerfile_plan struct dockerfile_plan plan = plan_of(text);
    auto_dockerfile_plan struct dockerfile_plan other =
        plan_of("FROM scratch\nRUN a <<-'A' <<B\none\n\tA\ntoo\nB\n");
    const struct dockerfile_edit *edits = buf_items(&plan.edits, struct dockerfile_edit);
    assert_int_equal(buf_count(&plan.edits, struct dockerfile_edit), 2);
    assert_ptr_equal(text + edits[0].offset, strstr(text, "' <<B"));
    assert_ptr_equal(text + edits[1].offset, strstr(text, "\ntwo"));
    assert_string_equal(edits[0].text, edits[1].text);
    assert_string_not_equal(edits[0].text, buf_items(&other.edits, struct dockerfile_edit)->text);
}

static void test_which_dockerfiles_may_add_urls(void **state)
{
    static const struct {
        const char *text;
        bool may_add_urls;
    } cases[] = {
        { "FROM a\nADD https://a/b /c", true },
        { "FROM a\nadd --keep-git-dir git@a:b.git /c", true },
        { "FROM a\nADD $SOURCE /c", true },
        { "FROM a AS x\nONBUILD ADD https://a/b /c\nFROM x", true },
        { "FROM a\nADD [\"https://a/b\",\"/c\"]", true },
        { "FROM a\nADD --checksum=sha256:0 https://a/b /c", false },
        { "FROM a\nADD --chown=1:1 b.tar $HOME", false },
        { "FROM a\nADD https://a/b /c\nFROM b", false },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        auto_dockerfile_plan struct dockerfile_plan plan = plan_of(cases[i].text);
        assert_int_equal(plan.may_add_urls, cases[i].may_add_urls);
    }
}

static void test_what_a_dockerignore_excludes(void **state)
{
    static const struct {
        const char *text, *excluded, *included;
    } cases[] = {
        { "node_modules", "node_modules/a/b", "sub/node_modules" },
        { "  /./a//b/../c/  ", "a/c", "a/b" },
        { "*.md", "a.md", "sub/a.md" },
        { "*/temp*", "a/temp.txt", "a/b/temp" },
        { "**/*.go", "a/b/c.go", "a/cxgo" },
        { "**/.env", ".env", "a.env" },
        { "a/**/b", "a/b", "a/xb" },
        { "a/**/b", "a/x/y/b/c", "b" },
        { "a*b*c", "abxbc", "ab/c" },
        { "**.go", "a/b.go", "a/b.gox" },
        { "a/**", "a/b/c", "ab" },
        { "temp?", "tempé", "temp12" },
        { "[^a-c]x", "dx", "bx" },
        { "a\\*(b)+", "a*(b)+", "ax(b)+" },
        { "#a\n #b", "#b", "#a" },
        { "*.md\n!README*.md\nREADME-secret.md", "README-secret.md", "README.md" },
        { "*\n! src", "other", "src/a" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        auto_with(dockerignore_free) struct dockerignore ignore = { 0 };
        assert_int_equal(dockerignore_parse(span_of(cases[i].text), &ignore, &(struct error){ 0 }),
                         0);
        assert_true(dockerignore_excludes(&ignore, cases[i].excluded));
        assert_false(dockerignore_excludes(&ignore, cases[i].included));
    }

    auto_with(dockerignore_free) struct dockerignore ignore = { 0 };
    struct error err;
    assert_int_equal(dockerignore_parse(span_of("a\n[b"), &ignore, &err), ERR_INVALID);
    assert_string_equal(err.message, "line 2: \"[b\" is not a pattern");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_reference_has_one_spelling),
        cmocka_unit_test(test_what_is_no_reference),
        cmocka_unit_test(test_only_loopback_does_without_tls),
        cmocka_unit_test(test_a_manifests_limits),
        cmocka_unit_test(test_the_images_of_a_dockerfile),
        cmocka_unit_test(test_a_here_document_is_named_after_its_contents),
        cmocka_unit_test(test_which_dockerfiles_may_add_urls),
        cmocka_unit_test(test_what_a_dockerignore_excludes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
