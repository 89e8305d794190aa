#include "server/sandboxes/sandbox.h"

#include <pthread.h>
#include <stdio.h>

struct turn {
    LIST_ENTRY(turn) link;
    char box[OBJECT_ID_SIZE];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, turn) turns;

static bool is_taken(const char *box)
{
    const struct turn *turn;
    LIST_FOREACH(turn, &turns, link)
        if (strcmp(turn->box, box) == 0)
            return true;
    return false;
}

struct turn *turn_take(const char *box, bool waits)
{
    struct turn *turn = NULL;
    pthread_mutex_lock(&lock);
    while (waits && is_taken(box))
        pthread_cond_wait(&ended, &lock);
    if (!is_taken(box)) {
        if (!(turn = malloc(sizeof(*turn))))
            abort();
        snprintf(turn->box, sizeof(turn->box), "%s", box);
        LIST_INSERT_HEAD(&turns, turn, link);
    }
    pthread_mutex_unlock(&lock);
    return turn;
}

void turn_end(struct turn *turn)
{
    if (!turn)
        return;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(turn, link);
    pthread_cond_broadcast(&ended);
    pthread_mutex_unlock(&lock);
    free(turn);
}
