#include "sandbox/tally.h"

#include "sandbox/machine.h"

#include <pthread.h>

struct tallied_machine {
    char id[ID_SIZE];
    struct usage usage; /* The latest that is known. */
    bool has_ended;
};

static struct {
    pthread_mutex_t lock;
    bool is_started;
    struct buf machines;
} tally = { .lock = PTHREAD_MUTEX_INITIALIZER };

void tally_start(void)
{
    pthread_mutex_lock(&tally.lock);
    tally.is_started = true;
    pthread_mutex_unlock(&tally.lock);
}

int tally_add_machine(const char *id, struct error *err)
{
    struct tallied_machine machine = { 0 };
    COPY_TEXT(machine.id, id);
    pthread_mutex_lock(&tally.lock);
    if (tally.is_started)
        buf_add(&tally.machines, &machine, sizeof(machine));
    bool has_failed = tally.machines.failed;
    pthread_mutex_unlock(&tally.lock);
    return has_failed ? fail_memory(err) : 0;
}

/* A supervisor that is killed reports nothing at its end, so its earlier figures stand. */
static void raise_usage(struct usage *known, struct usage reported)
{
    known->cpu_ms = MAX(known->cpu_ms, reported.cpu_ms);
    known->ingress_bytes = MAX(known->ingress_bytes, reported.ingress_bytes);
    known->egress_bytes = MAX(known->egress_bytes, reported.egress_bytes);
}

void tally_end_machine(const char *id, struct usage usage)
{
    pthread_mutex_lock(&tally.lock);
    buf_each(&tally.machines, struct tallied_machine, machine) {
        if (strcmp(machine->id, id) == 0) {
            raise_usage(&machine->usage, usage);
            machine->has_ended = true;
        }
    }
    pthread_mutex_unlock(&tally.lock);
}

static struct usage ask_supervisor(const struct paths *paths, const char *id)
{
    auto_machine struct machine machine = NO_MACHINE;
    struct usage usage = { 0 };
    struct error ignored;
    if (machine_find(paths, id, &machine, &ignored) == 0)
        machine_usage(&machine, &usage, &ignored);
    return usage;
}

struct usage tally_read(const struct paths *paths)
{
    struct usage sum = { 0 };
    pthread_mutex_lock(&tally.lock);
    buf_each(&tally.machines, struct tallied_machine, machine) {
        if (!machine->has_ended)
            raise_usage(&machine->usage, ask_supervisor(paths, machine->id));
        sum.cpu_ms += machine->usage.cpu_ms;
        sum.ingress_bytes += machine->usage.ingress_bytes;
        sum.egress_bytes += machine->usage.egress_bytes;
    }
    pthread_mutex_unlock(&tally.lock);
    return sum;
}
