#include "support/check.h"

#include "api/piston/version.h"

static void a_version_is_found_in_what_a_program_says(void **state)
{
    static const struct {
        const char *text;
        struct version version;
    } cases[] = {
        { "Python 3.11.2\n", { { 3, 11, 2 } } },
        { "5.2.15(1)-release", { { 5, 2, 15 } } },
        { "go version go1.20 linux/amd64", { { 1, 20, 0 } } },
    };
    struct version found;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_true(version_find(span_of(cases[i].text), &found));
        assert_memory_equal(&found, &cases[i].version, sizeof(found));
    }
    assert_false(version_find(span_of("not found"), &found));
}

static void check_ranges(struct version version, const char *ranges, bool expected)
{
    for (struct span rest = span_of(ranges), range; rest.len;) {
        span_cut(&rest, ',', &range);
        if (version_satisfies(version, range) != expected)
            fail_msg("wrong for \"%.*s\"", SPAN_ARGS(range));
    }
}

static void ranges_select_as_in_npm(void **state)
{
    struct version python = { { 3, 11, 2 } }, young = { { 0, 2, 3 } };
    check_ranges(python,
                 "*,x,3,3.x,3.11.*,3.11.2,=v3.11.2,3.11.2+a,^3.2,~3,~3.11.1,~>3.11,>3.10,>= 3 <4,"
                 "<=3.11,>3.11.2-rc.1,2 || 3,3.9 - 3.11",
                 true);
    check_ranges(python,
                 "2,3.1,3.11.3,3.11.2-rc.1,^2,^3.12,~3.10,>3.11,<3.11,<3.11.2,>*,>=3 <3.5,2 || 4,"
                 "3.9 - 3.11.1,latest,3.,3.11.2.0,3 | 3,=>3,>=,3 || no,99999999999999999999999",
                 false);
    check_ranges(young, "^0,^0.2,^0.2.1", true);
    check_ranges(young, "^0.1,^0.0,^0.2.4", false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_version_is_found_in_what_a_program_says),
        cmocka_unit_test(ranges_select_as_in_npm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
