#include "support/harness.h"

static const char *const files[][2] = {
    { "lib/even.ts", "import { odd } from './odd.js';\n"
                     "export const even = (n: number): boolean => n === 0 || odd(n - 1);" },
    { "lib/odd.js", "import { even } from './even.ts';\n"
                    "export const odd = n => n !== 0 && even(n - 1);" },
    { "lib/broken.ts", "\nexport const boom = (): never => { throw new Error('boom') };" },
    { "lib/typed.js", "export const n: number = 1;" },
    { "lib/ask.js", "export const answer = await ask(7);" },
};

static void serve(cordon_call *call, void *data)
{
    const struct cordon_call_info *info = cordon_call_info(call);
    buf_printf(&effects, "%s ", info->specifier);
    if (info->kind == CORDON_CALL_RESOLVE) {
        assert_string_equal(info->importer, "main.ts");
        cordon_call_return_string(call, "lib/ask.js", CORDON_NUL_TERMINATED);
        return;
    }
    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        if (strcmp(info->specifier, files[i][0]) == 0)
            cordon_call_return_string(call, files[i][1], CORDON_NUL_TERMINATED);
    cordon_call_fail(call, &(struct cordon_failure){ .cause = "ENOENT /srv/private" });
}

static const struct cordon_module_loader loader = { .identity = "v1", .handler = serve };

static void modules_can_be_cyclic_and_typed(void **state)
{
    cordon_run *run =
        execute(OPTIONS(.source = "import { even } from './lib/even.ts';"
                                  "console.log(even(10), even(7))",
                        .source_type = CORDON_SOURCE_MODULE, .module_loader = &loader));
    assert_completed(run, "{\"$cordon\":[\"undefined\"]}");
    assert_string_equal(cordon_run_result(run)->logs[0].text, "true false");
    assert_effects("lib/even.ts lib/odd.js ");
}

static cordon_run *run_importing(const char *source)
{
    return execute(OPTIONS(.source = source, .module_loader = &loader));
}

static void failures_name_their_module(void **state)
{
    cordon_run *run = run_importing("(await import('./lib/broken.ts')).boom()");
    assert_contains(cordon_run_result(run)->error_stack, "at boom (lib/broken.ts:2:51)");

    run = run_importing("await import('./lib/typed.js')");
    assert_string_equal(cordon_run_result(run)->error_name, "SyntaxError");
    assert_contains(cordon_run_result(run)->error_stack, "lib/typed.js:1:");

    run = run_importing("await import('./lib/gone.js')");
    assert_failed(run, "RUN_HOST_BRIDGE_ERROR", "Host bridge request failed.");
    assert_string_equal(cordon_run_result(run)->error_cause, "ENOENT /srv/private");

    assert_failed(execute(OPTIONS(.source = "await import('./lib/even.ts')",
                                  .module_loader = &loader, .limits.max_source_bytes = 40)),
                  "RUN_SOURCE_TOO_LARGE", "lib/even.ts");
    assert_failed(execute(OPTIONS(.source = "await import('./lib/even.ts')")),
                  "RUN_USER_SOURCE_ERROR", "no module loader");
}

static void a_resume_loads_nothing_again(void **state)
{
    static const struct cordon_function ask[] = {
        { .name = "ask", .flags = CORDON_APPROVAL, .handler = echo },
    };
    struct cordon_module_loader own = { .identity = "v1", .resolves = true, .handler = serve };
    const char *token = assert_paused(
        execute(OPTIONS(.source = "return (await import('alias')).answer", .file_name = "main.ts",
                        .module_loader = &own, FUNCTIONS(ask), SECRET)),
        1);
    const struct cordon_run_options *resume =
        OPTIONS(.continuation = token, .module_loader = &own, FUNCTIONS(ask), SECRET, APPROVE_ALL);
    own.identity = "v2";
    assert_failed(execute(resume), "RUN_PROTOCOL_ERROR", "different module loader");
    own.identity = "v1";
    assert_completed(execute(resume), "7");
    assert_effects("alias lib/ask.js ask[7] ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        api_test(modules_can_be_cyclic_and_typed),
        api_test(failures_name_their_module),
        api_test(a_resume_loads_nothing_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
