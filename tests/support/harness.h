/* For tests of the public API. */
#pragma once

#include "support/check.h"

#include "base/buf.h"
#include "cordon.h"

#include <errno.h>

#define OPTIONS(...) (&(struct cordon_run_options){ __VA_ARGS__ })
#define FUNCTIONS(list) .functions = (list), .function_count = ARRAY_LEN(list)
#define SECRET .secrets = &test_secret, .secret_count = 1
#define DECIDE(...) .resolutions = &(struct cordon_resolution){ __VA_ARGS__ }, .resolution_count = 1
#define APPROVE_ALL DECIDE(.decision = CORDON_APPROVE)

/* Each test gets a new runtime and an empty store. Its runs last until it ends. */
#define api_test(name) cmocka_unit_test_setup_teardown(name, harness_setup, harness_teardown)
int harness_setup(void **state);
int harness_teardown(void **state);

extern cordon_runtime *runtime;
extern cordon_store *store;
extern char store_path[], home_path[];
extern const struct cordon_secret test_secret;

/* "name[arguments] " for each call that echo() has answered. */
extern struct buf effects;

/* Returns its one argument. */
void echo(cordon_call *call, void *data);

void use_runtime(const struct cordon_runtime_options *options);

cordon_run *execute(const struct cordon_run_options *options);
cordon_run *start(const struct cordon_run_options *options);

/* Waits on the runtime's descriptor. expect() fails the test if the event has another type. */
struct cordon_event next_event(void);
struct cordon_event expect(enum cordon_event_type type);

/* Whether the descriptor stays without an event for a moment. */
bool stays_quiet(void);

void assert_completed(cordon_run *run, const char *value);
void assert_failed(cordon_run *run, const char *code, const char *message_part);
void assert_effects(const char *expected);

/* Returns the token. */
const char *assert_paused(cordon_run *run, size_t interruption_count);

const struct cordon_call_info *call_at(cordon_run *run, size_t index);
const struct cordon_call_info *interruption_at(cordon_run *run, size_t index);
