/* The API of a machine that has been started or loaded. It is a thread inside QEMU. */
#include "base/io.h"
#include "base/time.h"
#include "firecracker/stand_in.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>

static bool is_paused, was_reset;

static const char *patch_vm(json_t *body, const char *name)
{
    const char *state;
    if (!unpack(body, "{ss}", "state", &state))
        return problem.text;
    if (strcmp(state, "Paused") == 0) {
        monitor_execute("stop");
        is_paused = true;
        return NULL;
    }
    if (strcmp(state, "Resumed") != 0)
        return "unknown variant, expected `Paused` or `Resumed`";

    /* As in 1.16.1, each resume holds the vsock back, and only a reset ever releases it. */
    vsock_hold();
    monitor_execute("cont");
    /* QEMU sends its reset from a timer, which has run by the next answer. */
    monitor_execute("query-status");
    if (was_reset)
        vsock_release_after_reset();
    is_paused = was_reset = false;
    return NULL;
}

static const char *write_state(const char *path)
{
    auto_close int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    struct machine saved = machine;
    saved.is_loaded = true;
    if (fd < 0 || io_write(fd, (struct span){ (char *)&saved, sizeof(saved) }) < 0)
        return strerror(errno);

    monitor_migrate("migrate", fd);
    if (shows("bloats") && ftruncate(fd, 11 << 20) < 0)
        return strerror(errno);
    return fsync(fd) < 0 ? strerror(errno) : NULL;
}

/* All of it, with the calls that Firecracker makes. */
static const char *write_memory(const char *path)
{
    struct stat info;
    off_t size_bytes = machine.memory_mib << 20;
    auto_close int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0 || fstat(fd, &info) < 0)
        return strerror(errno);
    if (info.st_size != size_bytes && ftruncate(fd, 0) < 0)
        return strerror(errno);
    if (ftruncate(fd, size_bytes) < 0)
        return strerror(errno);

    size_t len = (size_t)(shows("unsaved") ? size_bytes / 2 : size_bytes);
    if (io_write(fd, (struct span){ guest_memory, len }) < 0 || fsync(fd) < 0)
        return strerror(errno);
    return shows("unsaved") ? "Cannot write memory file: No space left on device" : NULL;
}

static const char *put_snapshot(json_t *body, const char *name)
{
    const char *type = "Full", *state_path, *memory_path;
    if (!unpack(body, "{s?sssss}", "snapshot_type", &type, "snapshot_path", &state_path,
                "mem_file_path", &memory_path))
        return problem.text;
    if (strcmp(type, "Full") != 0)
        return "any other type is unknown, or a developer preview";
    if (!is_paused)
        return "the microVM is not paused";

    /* The guest that goes on has lost its connections too, even if the rest fails. */
    vsock_reset();
    was_reset = true;
    const char *refusal = write_state(state_path);
    return refusal ?: write_memory(memory_path);
}

static void *serve_api(void *unused)
{
    static const struct route routes[] = { { "PATCH /vm", patch_vm },
                                           { "PUT /snapshot/create", put_snapshot },
                                           { NULL } };
    monitor_open();
    if (machine.is_loaded) {
        /* QEMU sends the guest a real reset of its transport after this. */
        monitor_migrate("migrate-incoming", FD_MACHINE);
        is_paused = was_reset = true;
        request_answer(NULL);
    }
    for (;;)
        request_answer(request_serve(routes));
    return NULL;
}

static void *serve_vsock(void *unused)
{
    vsock_serve();
}

/* QEMU wants every signal for itself. */
__attribute__((constructor)) static void start(void)
{
    lseek(FD_MACHINE, 0, SEEK_SET);
    if (io_read(FD_MACHINE, &machine, sizeof(machine), NEVER) < 0)
        errx(1, "there is no machine");

    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, serve_api, NULL) != 0 ||
        pthread_create(&thread, NULL, serve_vsock, NULL) != 0)
        errx(1, "cannot start the stand-in's threads");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
