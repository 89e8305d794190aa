/* One tenant's sandbox, as the routes see it. */
#pragma once

#include "sandbox/sandbox.h"
#include "server/reply.h"
#include "server/routes.h"
#include "store/boxes.h"

#define REGION "local"
#define SNAPSHOT_PREFIX "snap_"
/* Starts the name of one that is removed once it has stopped. The API refuses a colon. */
#define PASSING_PREFIX "mcp:"
/* For what does not expire. */
#define CENTURY_MS (UINT64_C(36525) * 86400 * 1000)

struct sandbox {
    struct box box;
    struct sandbox_record record;
    struct box_session session; /* Its latest, or the one that a route names. */
    struct machine machine;     /* Once one has been found. */
    struct turn *turn;
};

#define NO_SANDBOX ((struct sandbox){ .machine = NO_MACHINE })

void sandbox_release(struct sandbox *it);

#define auto_sandbox auto_with(sandbox_release)

/* turns.c. Whoever starts, stops or changes a box has its turn. NULL if it would have to wait. */
struct turn *turn_take(const char *box, bool waits);
void turn_end(struct turn *turn);

/* find.c. Each refuses what is not the request's tenant's, with 404. */
int find_by_name(struct request *r, struct span name, bool takes_turn, struct sandbox *out);

/* The session of the route. If its sandbox has been deleted, the rest stays zero. */
int find_by_session(struct request *r, bool takes_turn, struct sandbox *out);

/* The same with its machine, or else 410. */
int find_running(struct request *r, bool takes_turn, struct sandbox *out);

int find_snapshot(struct request *r, struct span id, struct snapshot_record *out);

/* The query's `name` as the id of a box, which stays empty if there is none. And its page. */
int find_for_listing(struct request *r, char box[OBJECT_ID_SIZE], struct page *page);

/* Fills in the record and the session of `box`. */
int sandbox_complete(const struct places *places, struct sandbox *it, struct error *err);

/* Passes `rc` on, as 410 if the machine has gone, or else as what its errno means to a client. */
int or_stopped(struct request *r, const struct sandbox *it, int rc);

/* create.c: one with the usual settings, for a request without a JSON body. */
int box_create_passing(struct request *r, const char *name, const struct document *policy,
                       struct sandbox *it);

/* lifecycle.c. All of these need the turn. */

/* Whether its latest session is running. If so it has the machine. */
bool box_is_running(const struct places *places, struct sandbox *it);

/* Stops it if need be, ends its session, and measures its disk or discards that. */
int box_settle(const struct places *places, struct sandbox *it, struct error *err);

/* Stores the box with a session that is to start, if the quotas have room for that. */
int box_admit(struct request *r, struct sandbox *it);

/* With its machine: starts the session's clock and its ports, and stores that it has begun. */
int box_go_live(struct request *r, struct sandbox *it, const char *action, const char *detail);

/* Removes one that never became whole. */
int box_discard(const struct places *places, const char *id, struct error *err);

/* The same for one that the store has no session of. If it did have one, its disk is orphaned. */
int box_discard_unfinished(const struct places *places, const char *id, struct error *err);

/* Passes `rc` on, as 409 if it says that a guest's files were not saved. Clients retry a 5xx. */
int or_files_lost(struct request *r, int rc);

/* 410 unless its current snapshot is still there. */
int box_check_snapshot(struct request *r, const struct box *box);

/* Returns 1 if it had to. */
int box_resume(struct request *r, struct sandbox *it);

/* Makes the session's ports those of the box. */
int box_publish(struct sandbox *it, struct error *err);

/* Takes the first of a box's ports or a session's routes. */
bool ports_next(struct span *rest, uint32_t *guest_port, uint32_t *host_port);
bool ports_find(const char *ports, uint32_t guest_port, uint32_t *host_port);

/* describe.c. Each adds a member, or with a NULL key an item. */
int describe_sandbox(struct request *r, const struct sandbox *it, const char *key, struct buf *out);
int describe_session(struct request *r, const struct box_session *session, const char *key,
                     struct buf *out);
void describe_routes(const struct sandbox *it, struct buf *out);
void describe_snapshot(const struct snapshot_record *snapshot, const char *status, const char *key,
                       struct buf *out);

enum {
    WITH_SANDBOX = 1 << 0,
    WITH_SESSION = 1 << 1,
    WITH_ROUTES = 1 << 2,
    WITH_ALL = WITH_SANDBOX | WITH_SESSION | WITH_ROUTES,
    WAS_RESUMED = 1 << 3
};

int reply_sandbox(struct request *r, const struct sandbox *it, unsigned parts);

/* listing_admit(), for a list that is ordered by a time. */
bool listing_admit_at(struct listing *listing, uint64_t time_ms, const char *id);
