#include "server/sandboxes/service.h"
#include "server/server.h"

#include <errno.h>
#include <pthread.h>

enum {
    MAX_SPARE = 8
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct places *spare[MAX_SPARE];
static size_t spare_count;

static void discard(struct places *places)
{
    places_close(places);
    free(places);
}

int places_borrow(struct places **out, struct error *err)
{
    pthread_mutex_lock(&lock);
    struct places *places = spare_count ? spare[--spare_count] : NULL;
    pthread_mutex_unlock(&lock);
    if (!places) {
        if (!(places = malloc(sizeof(*places))))
            return fail(err, -ENOMEM, "out of memory");
        int rc = places_open(places, err);
        if (rc < 0) {
            discard(places);
            return rc;
        }
        places->on_let_go = boxes_note_child;
    }
    *out = places;
    return 0;
}

void places_give_back(struct places **borrowed)
{
    struct places *places = take_pointer(borrowed);
    pthread_mutex_lock(&lock);
    if (places && spare_count < MAX_SPARE)
        spare[spare_count++] = take_pointer(&places);
    pthread_mutex_unlock(&lock);
    if (places)
        discard(places);
}
