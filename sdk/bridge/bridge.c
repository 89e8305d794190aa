#include "bridge/bridge.h"

#include "base/json.h"
#include "base/reader.h"
#include "bridge/draft.h"
#include "bridge/events.h"
#include "script/api.h"
#include "script/run.h"
#include "store/default_store.h"

#include <errno.h>
#include <search.h>

enum {
    MAX_ARGUMENTS = 6,
    USUAL_BATCH_BYTES = 512,
    /* Scripts choose how large their events are, and a host has to read a batch in one go. */
    FULL_BATCH_BYTES = 4 << 20
};

/* A run under way, by the number that its caller gave it. */
struct bridge_slot {
    uint64_t id;
    cordon_run *run;
    struct buf calls; /* By index, less one: each call that has been handed out, or NULL. */
};

struct bridge {
    cordon_runtime *runtime;
    char *store_path;
    bool is_default_store;
    cordon_store *store;
    void *slots; /* A tsearch() tree. */

    /* These belong to the call of bridge_exchange() that is under way. */
    struct draft draft;
    struct buf *events;
};

static int compare_slots(const void *left, const void *right)
{
    uint64_t a = ((const struct bridge_slot *)left)->id,
             b = ((const struct bridge_slot *)right)->id;
    return (a > b) - (a < b);
}

static void slot_free(void *node)
{
    struct bridge_slot *slot = node;
    cordon_run_free(slot->run);
    buf_free(&slot->calls);
    free(slot);
}

static void slot_remove(struct bridge *bridge, struct bridge_slot *slot)
{
    tdelete(slot, &bridge->slots, compare_slots);
    slot_free(slot);
}

/* NULL if the run has ended, which its caller may not have heard yet. */
static struct bridge_slot *slot_find(const struct bridge *bridge, struct span id)
{
    struct bridge_slot **found =
        tfind(&(struct bridge_slot){ .id = draft_number(id) }, &bridge->slots, compare_slots);
    return found ? *found : NULL;
}

static void slot_keep_call(struct bridge_slot *slot, cordon_call *call, uint32_t index)
{
    while (!slot->calls.failed && buf_count(&slot->calls, cordon_call *) < index)
        buf_add(&slot->calls, &(cordon_call *){ NULL }, sizeof(cordon_call *));
    if (!slot->calls.failed)
        buf_items(&slot->calls, cordon_call *)[index - 1] = call;
}

static cordon_call *call_find(const struct bridge *bridge, const struct span *fields)
{
    const struct bridge_slot *slot = slot_find(bridge, fields[0]);
    uint64_t at = draft_number(fields[1]) - 1;
    return slot && at < buf_count(&slot->calls, cordon_call *)
               ? buf_items(&slot->calls, cordon_call *)[at]
               : NULL;
}

static int open_store(struct bridge *bridge, struct cordon_error *error)
{
    if (bridge->store || !bridge->store_path)
        return 0;
    if (!bridge->is_default_store)
        return cordon_store_open(bridge->store_path, &bridge->store, error);
    struct error err;
    return api_return(default_store_open(bridge->store_path, &bridge->store, &err), &err, error);
}

/* Opens the store for a command that may add a run to it. */
static int open_store_for_run(struct bridge *bridge, struct cordon_error *error)
{
    int rc = open_store(bridge, error);
    if (rc == 0 && bridge->is_default_store)
        default_store_tidy(bridge->store);
    return rc;
}

static void on_start(struct bridge *bridge, const struct span *fields)
{
    struct draft *draft = &bridge->draft;
    struct bridge_slot *slot = calloc(1, sizeof(*slot));
    if (slot)
        slot->id = draft_number(fields[0]);
    struct bridge_slot **added = slot ? tsearch(slot, &bridge->slots, compare_slots) : NULL;
    if (!added || *added != slot) {
        free(slot);
        bridge->events->failed = true;
        return;
    }

    int rc = open_store_for_run(bridge, &draft->error);
    draft->options.store = bridge->store;
    draft->options.data = slot;
    if (rc >= 0)
        rc = draft_start(draft, bridge->runtime, &slot->run);
    if (rc < 0) {
        event_add_refused(bridge->events, slot->id, rc, &draft->error);
        slot_remove(bridge, slot);
    } else if (draft->options.continuation && !cordon_run_result(slot->run)) {
        event_add_accepted(bridge->events, slot->id);
    } else if (!bridge->store && !draft->options.secret_count) {
        slot->run->pause_token = PAUSE_GIVES_BARE_LEDGER;
    }
    draft_free(draft);
}

static void on_cancel(struct bridge *bridge, const struct span *fields)
{
    const struct bridge_slot *slot = slot_find(bridge, fields[0]);
    if (slot)
        cordon_run_cancel(slot->run);
}

static void on_suspend(struct bridge *bridge, const struct span *fields)
{
    const struct bridge_slot *slot = slot_find(bridge, fields[0]);
    if (!slot)
        return;
    cordon_run_suspend(slot->run);
    if (cordon_run_result(slot->run))
        return;
    struct cordon_result so_far = { .status = CORDON_FAILED,
                                    .continuation = cordon_run_handle(slot->run),
                                    .error_code = CODE_ABORTED,
                                    .error_message = ABORTED_MESSAGE };
    run_report(slot->run, &so_far);
    event_add_outcome(bridge->events, "suspending", slot->id, &so_far);
}

static void on_drop(struct bridge *bridge, const struct span *fields)
{
    struct bridge_slot *slot = slot_find(bridge, fields[0]);
    if (slot)
        slot_remove(bridge, slot);
}

/* The library tells the script of an answer that it cannot take, so there is nothing to report. */

static void on_return(cordon_call *call, const struct span *fields)
{
    cordon_call_return(call, fields[0].data, fields[0].len);
}

static void on_interrupt(cordon_call *call, const struct span *fields)
{
    cordon_call_interrupt(call, fields[0].data, fields[0].len);
}

static void on_fail(cordon_call *call, const struct span *fields)
{
    cordon_call_fail(call, &(struct cordon_failure){ fields[0].data, fields[1].data, fields[2].data,
                                                     fields[3].data });
}

static void on_lost(cordon_call *call, const struct span *fields)
{
    cordon_call_lost(call, fields[0].data);
}

static int on_list(struct bridge *bridge, const struct span *fields, struct buf *json,
                   struct cordon_error *error)
{
    int rc = open_store(bridge, error);
    buf_add_char(json, '[');
    if (rc == 0)
        rc = cordon_store_list(bridge->store, stored_run_add_json, json, error);
    buf_add_char(json, ']');
    return rc;
}

static int on_prune(struct bridge *bridge, const struct span *fields, struct buf *json,
                    struct cordon_error *error)
{
    int rc = open_store(bridge, error);
    if (rc == 0)
        rc = cordon_store_prune(bridge->store, error);
    buf_printf(json, "%d", rc);
    return rc;
}

static int on_keep(struct bridge *bridge, const struct span *fields, struct buf *json,
                   struct cordon_error *error)
{
    int rc = open_store_for_run(bridge, error);
    if (rc < 0)
        return rc;
    auto_buf struct buf handle = { 0 };
    struct error err;
    rc = run_store_bare_ledger(bridge->store, fields[0], &handle, &err);
    json_add_string(json, buf_span(&handle));
    return api_return(rc, &err, error);
}

static int on_close(struct bridge *bridge, const struct span *fields, struct buf *json,
                    struct cordon_error *error)
{
    tdestroy(take_pointer(&bridge->slots), slot_free);
    cordon_store_close(take_pointer(&bridge->store));
    buf_add_str(json, "null");
    return 0;
}

/* Each has one of the handlers. */
static const struct bridge_command {
    const char *verb;
    const char *arguments; /* A letter each: r if it is required, o if it may be absent. */
    void (*describe)(struct draft *draft, const struct span *fields);
    void (*steer)(struct bridge *bridge, const struct span *fields);
    void (*answer)(cordon_call *call, const struct span *fields);
    int (*ask_store)(struct bridge *bridge, const struct span *fields, struct buf *json,
                     struct cordon_error *error);
} known_commands[] = {
    { "return", "rrr", .answer = on_return },
    { "interrupt", "rrr", .answer = on_interrupt },
    { "fail", "rroooo", .answer = on_fail },
    { "lost", "rrr", .answer = on_lost },
    { "option", "rr", .describe = draft_option },
    { "limit", "rr", .describe = draft_limit },
    { "function", "rr", .describe = draft_function },
    { "secret", "r", .describe = draft_secret },
    { "resolution", "oro", .describe = draft_resolution },
    { "start", "r", .steer = on_start },
    { "cancel", "r", .steer = on_cancel },
    { "suspend", "r", .steer = on_suspend },
    { "drop", "r", .steer = on_drop },
    { "list", "r", .ask_store = on_list },
    { "prune", "r", .ask_store = on_prune },
    { "keep", "rr", .ask_store = on_keep },
    { "close", "r", .ask_store = on_close },
};

/* A field is a u32 length, the bytes and a NUL, or else ABSENT alone. */
#define ABSENT UINT32_MAX

size_t bridge_begin_field(struct buf *commands)
{
    buf_add_u32(commands, ABSENT);
    return commands->len;
}

void bridge_end_field(struct buf *commands, size_t start)
{
    uint32_t len = htole32((uint32_t)(commands->len - start));
    commands->failed |= commands->len - start >= ABSENT;
    if (!commands->failed)
        memcpy(commands->data + start - sizeof(len), &len, sizeof(len));
    buf_add_char(commands, '\0');
}

static bool read_argument(struct reader *in, char letter, struct span *field)
{
    uint32_t len;
    uint8_t end;
    *field = (struct span){ 0 };
    if (!read_u32(in, &len))
        return false;
    return len == ABSENT ? letter == 'o'
                         : read_span(in, len, field) && read_u8(in, &end) && end == 0;
}

static const struct bridge_command *read_command(struct reader *in, struct span *fields)
{
    struct span verb;
    const struct bridge_command *command = known_commands;
    if (!read_argument(in, 'r', &verb))
        return NULL;
    while (!span_is(verb, command->verb))
        if (++command == known_commands + ARRAY_LEN(known_commands))
            return NULL;
    for (size_t i = 0; command->arguments[i]; i++)
        if (!read_argument(in, command->arguments[i], &fields[i]))
            return NULL;
    return command;
}

static void ask_store(struct bridge *bridge, const struct bridge_command *command,
                      const struct span *fields)
{
    uint64_t id = draft_number(fields[strlen(command->arguments) - 1]);
    auto_buf struct buf json = { 0 };
    struct cordon_error error = { "there is no store" };
    int rc = bridge->store_path ? command->ask_store(bridge, fields, &json, &error) : -EINVAL;
    bridge->events->failed |= json.failed;
    if (rc < 0)
        event_add_refused(bridge->events, id, rc, &error);
    else
        event_add_done(bridge->events, id, buf_span(&json));
}

static void run_commands(struct bridge *bridge, const struct bridge_command *command,
                         const struct span *fields)
{
    cordon_call *call = command->answer ? call_find(bridge, fields) : NULL;
    if (call)
        command->answer(call, fields + 2);
    else if (command->describe)
        command->describe(&bridge->draft, fields);
    else if (command->steer)
        command->steer(bridge, fields);
    else if (command->ask_store)
        ask_store(bridge, command, fields);
}

static void take_events(struct bridge *bridge, enum bridge_event_limit event_limit)
{
    struct cordon_event event;
    while (event_limit != BRIDGE_NO_EVENTS && cordon_runtime_next(bridge->runtime, &event) > 0) {
        struct bridge_slot *slot = cordon_run_data(event.run);
        if (event.type == CORDON_EVENT_CALL) {
            const struct cordon_call_info *call = cordon_call_info(event.call);
            if (!slot->calls.len)
                event_add_terms(bridge->events, slot->id, call);
            slot_keep_call(slot, event.call, call->index);
            bridge->events->failed |= slot->calls.failed;
            event_add_call(bridge->events, slot->id, call);
        } else if (event.type == CORDON_EVENT_LOG) {
            event_add_log(bridge->events, slot->id, &event.log);
        } else if (event.type == CORDON_EVENT_END) {
            event_add_outcome(bridge->events, "end", slot->id, cordon_run_result(event.run));
            slot_remove(bridge, slot);
        }
        if (bridge->events->len > FULL_BATCH_BYTES ||
            (event_limit == BRIDGE_ONE_CALL && event.type == CORDON_EVENT_CALL)) {
            cordon_runtime_yield(bridge->runtime);
            return;
        }
    }
}

int bridge_exchange(struct bridge *bridge, struct span commands,
                    enum bridge_event_limit event_limit, struct buf *events, struct error *err)
{
    bridge->events = events;
    buf_reserve(events, USUAL_BATCH_BYTES);
    buf_add_char(events, '[');
    const struct bridge_command *command = known_commands;
    struct span fields[MAX_ARGUMENTS] = { 0 };
    for (struct reader in = { commands };
         !events->failed && !reader_done(&in) && (command = read_command(&in, fields));)
        run_commands(bridge, command, fields);
    draft_free(&bridge->draft);
    if (!command)
        return fail(err, -EINVAL, "the package sent its library a malformed command");

    take_events(bridge, event_limit);
    buf_add_char(events, ']');
    return events->failed ? fail_memory(err) : 0;
}

int bridge_new(const char *store_path, bool is_default_store, struct bridge **out,
               struct error *err)
{
    struct bridge *bridge = calloc(1, sizeof(*bridge));
    if (!bridge || (store_path && !(bridge->store_path = strdup(store_path)))) {
        free(bridge);
        return fail_memory(err);
    }
    bridge->is_default_store = is_default_store;
    /* A package counts its own runs, because it may have several bridges. */
    struct cordon_runtime_options options = { .max_workers = UINT32_MAX };
    struct cordon_error error;
    int rc = cordon_runtime_new(&options, &bridge->runtime, &error);
    if (rc < 0) {
        bridge_free(bridge);
        return fail(err, rc, "%s", error.message);
    }
    *out = bridge;
    return 0;
}

void bridge_free(struct bridge *bridge)
{
    if (!bridge)
        return;
    tdestroy(bridge->slots, slot_free);
    cordon_runtime_free(bridge->runtime);
    cordon_store_close(bridge->store);
    free(bridge->store_path);
    free(bridge);
}

int bridge_fd(const struct bridge *bridge)
{
    return cordon_runtime_fd(bridge->runtime);
}
