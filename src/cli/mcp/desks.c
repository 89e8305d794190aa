#include "cli/mcp/local.h"

#include <errno.h>
#include <event2/event.h>
#include <pthread.h>

enum {
    MAX_SPARE = 4
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct desk *spare[MAX_SPARE];
static size_t spare_count;

static void desk_free(struct desk *desk)
{
    if (desk->runtime_event)
        event_free(desk->runtime_event);
    if (desk->loop)
        event_base_free(desk->loop);
    cordon_runtime_free(desk->runtime);
    places_close(&desk->places);
    free(desk);
}

int desk_borrow(struct desk **out, struct error *err)
{
    pthread_mutex_lock(&lock);
    struct desk *desk = spare_count ? spare[--spare_count] : NULL;
    pthread_mutex_unlock(&lock);
    if (!desk) {
        if (!(desk = calloc(1, sizeof(*desk))))
            return fail(err, -ENOMEM, "out of memory");
        int rc = places_open(&desk->places, err);
        if (rc < 0) {
            desk_free(desk);
            return rc;
        }
    }
    *out = desk;
    return 0;
}

/* It only wakes the loop, whose caller then takes the runtime's events. */
static void on_runtime(int fd, short events, void *data)
{
}

int desk_prepare_runtime(struct desk *desk, struct error *err)
{
    struct cordon_error error;
    int rc = desk->runtime ? 0 : cordon_runtime_new(NULL, &desk->runtime, &error);
    if (rc < 0)
        return fail(err, rc, "%s", error.message);
    desk->loop = desk->loop ?: event_base_new();
    if (desk->loop && !desk->runtime_event)
        desk->runtime_event = event_new(desk->loop, cordon_runtime_fd(desk->runtime),
                                        EV_READ | EV_PERSIST, on_runtime, NULL);
    struct timeval look = { 0, MCP_LOOK_EVERY_MS * 1000L };
    return desk->runtime_event && event_add(desk->runtime_event, &look) == 0
               ? 0
               : fail(err, -ENOMEM, "out of memory");
}

void desk_give_back(struct desk **borrowed)
{
    struct desk *desk = take_pointer(borrowed);
    pthread_mutex_lock(&lock);
    if (desk && spare_count < MAX_SPARE)
        spare[spare_count++] = take_pointer(&desk);
    pthread_mutex_unlock(&lock);
    if (desk)
        desk_free(desk);
}

void desks_free(void)
{
    while (spare_count)
        desk_free(spare[--spare_count]);
}
