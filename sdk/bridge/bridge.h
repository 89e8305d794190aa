/*
 * What the Node and Python packages share: libcordon behind one function that takes commands and
 * gives events. No pointer crosses into either language, so neither can misuse one, and the
 * function touches no object of theirs, so it can run on any thread.
 *
 * Commands are a flat list of fields: a verb, and then its arguments, of which a "?" may be absent.
 * The caller numbers its runs and requests.
 *
 *     option NAME TEXT                    These five describe the next run to start.
 *     limit NAME NUMBER
 *     function NAME FLAGS
 *     secret BYTES
 *     resolution INTERRUPTION? DECISION VALUE?
 *     start ID                            "refused", or "accepted" (a resume) and in time "end"
 *     return ID CALL JSON
 *     interrupt ID CALL JSON
 *     fail ID CALL CAUSE? MESSAGE? CODE? NAME?
 *     lost ID CALL CAUSE
 *     cancel ID                           The run fails for good.
 *     suspend ID                          As cordon_run_suspend(). "suspending" if it has to wait.
 *     drop ID                             As in a crash. It has no more events.
 *     list ID, prune ID, close ID         On the store: "done" with a `value`, or "refused"
 *     keep LEDGER ID                      The same. It stores a paused run, and gives its handle.
 *
 * A bridge without a store never waits for the disk. A run that it has, with no secret either,
 * pauses with its ledger in place of a token, for the default store's bridge to keep.
 *
 * Events are a JSON array of objects, each with a `type` and that `id`. A script's values are
 * strings of JSON in there, so that one that a language cannot read spoils only its own run.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct bridge;

/* `store_path` may be NULL. The store is opened by the first command that needs it. */
int bridge_new(const char *store_path, bool is_default_store, struct bridge **out,
               struct error *err);
void bridge_free(struct bridge *bridge);

/* Readable when an exchange may have events. */
int bridge_fd(const struct bridge *bridge);

/* A field's bytes are added between these two. One that is never ended is absent. */
size_t bridge_begin_field(struct buf *commands);
void bridge_end_field(struct buf *commands, size_t start);

enum bridge_event_limit {
    BRIDGE_NO_EVENTS, /* Only the events that answer a command. */
    BRIDGE_ONE_CALL,  /* Stop after a call. */
    BRIDGE_ALL_EVENTS,
};

/* It waits for the disk if there is a store. After a failure, the bridge can only be freed. */
int bridge_exchange(struct bridge *bridge, struct span commands,
                    enum bridge_event_limit event_limit, struct buf *events, struct error *err);
