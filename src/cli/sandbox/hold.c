/* `cordon sandbox hold`: a machine that lasts until its program closes a pipe, or ends. */
#include "base/json.h"
#include "cli/sandbox/network.h"
#include "cli/sandbox/piped.h"
#include "sandbox/image_build.h"
#include "sandbox/network.h"
#include "sandbox/vmm/host.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/pidfd.h>

struct holder {
    struct options *options;
    struct machine machine;
    int parent_fd;
};

/* The pipe alone would not do, since a child that the program has forked holds that open too. */
static void await_end(const struct holder *holder, int lease_fd)
{
    struct pollfd fds[] = { { STDIN_FILENO, POLLIN },
                            { holder->parent_fd, POLLIN },
                            { lease_fd, POLLIN } };
    while (poll(fds, ARRAY_LEN(fds), -1) < 0 && errno == EINTR)
        ;
}

/* A start may build an image, for minutes. What it has begun by then ends with this process. */
static void *give_up_when_unwanted(void *holder)
{
    await_end(holder, -1);
    _exit(EXIT_FAILED);
}

static int read_policy(const struct field *request, struct buf *network, struct error *err)
{
    struct field policy = field_of(request, "policy");
    auto_document struct document document = { 0 };
    auto_buf struct buf allowed = { 0 };
    auto_free char *folder = getcwd(NULL, 0);
    if (field_is_set(&policy))
        buf_add_span(&document.text, policy.json);
    buf_add_str(&document.folder, folder ?: "/");
    if (document.text.failed || document.folder.failed)
        return fail(err, -ENOMEM, "out of memory");
    int rc = piped_read_list(MEMBER(request, "allow"), &allowed, err);
    struct span hosts = buf_span(&allowed);
    for (const char *host; rc == 0 && (host = strings_next(&hosts));)
        rc = document_allow(&document, host, err);
    return rc == 0 && document.text.len ? network_prepare(NULL, &document, NULL, network, err) : rc;
}

static int read_settings(const struct field *request, struct options *options, struct error *err)
{
    const struct {
        const char *key;
        uint64_t *value;
    } numbers[] = { { "cpus", &options->vcpus },
                    { "memoryBytes", &options->memory_bytes },
                    { "diskBytes", &options->disk_bytes },
                    { "lifetimeMs", &options->lifetime_ms } };
    int rc = field_check_object(
        request, "image cpus memoryBytes diskBytes lifetimeMs env allow policy", err);
    for (size_t i = 0; rc == 0 && i < ARRAY_LEN(numbers); i++)
        rc = field_number(MEMBER(request, numbers[i].key), 1, MAX_PIPED_NUMBER, numbers[i].value,
                          err);
    /* Each command brings the variables along. Here a wrong one is refused before the boot. */
    return rc ?: piped_read_environment(MEMBER(request, "env"), &options->environment, err)
               ?: options_settle_size(options, err);
}

static int boot(const struct places *places, const struct field *request, struct holder *holder,
                struct error *err)
{
    struct options *options = holder->options;
    struct machine *machine = &holder->machine;
    char name[NAME_SIZE] = DEFAULT_IMAGE;
    struct image image;
    auto_buf struct buf network = { 0 };
    int rc;
    if ((rc = read_settings(request, options, err)) < 0 ||
        (rc = field_copy(MEMBER(request, "image"), name, sizeof(name), err)) < 0 ||
        (rc = read_policy(request, &network, err)) < 0 || (rc = host_check(err)) < 0 ||
        (rc = image_ensure(places, name, notify, &image, err)) < 0)
        return rc;
    auto_close int image_fd = image_open(places, image.digest, err);
    struct boot size = { options->vcpus, options->memory_bytes, options->disk_bytes, true };
    if ((rc = image_fd) < 0 ||
        (rc = machine_launch_fresh(places, image_fd, &size, machine, err)) < 0 ||
        (rc = machine_await(machine, err)) < 0 ||
        (network.len && (rc = network_apply(machine, &network, err)) < 0))
        return rc;
    return machine_begin(machine, options->lifetime_ms ?: DEFAULT_LIFETIME_MS, 0, false, err);
}

static int start(const struct places *places, struct piped *piped, void *data, struct error *err)
{
    struct holder *holder = data;
    pthread_t watcher;
    int rc = holder->parent_fd = pidfd_open(getppid(), 0);
    if (rc < 0)
        return fail_errno(err, -errno, "cannot watch the program that wants a sandbox");
    if ((rc = pthread_create(&watcher, NULL, give_up_when_unwanted, holder)) != 0)
        return fail_errno(err, -rc, "cannot start a thread");
    rc = boot(places, &piped->request, holder, err);
    pthread_cancel(watcher);
    pthread_join(watcher, NULL);
    if (rc < 0)
        return rc;
    struct error reason;
    json_add_text_member(&piped->reply, "machine", holder->machine.id);
    json_add_text_member(&piped->reply, "home", places->home);
    if (host_uses_kvm(&reason) == 0)
        json_add_text_member(&piped->reply, "emulation", reason.message);
    return 0;
}

static int hold(const struct places *places, struct options *options, struct error *err)
{
    struct holder holder = { options, NO_MACHINE, -1 };
    int exit_code = piped_serve(places, start, &holder);
    if (exit_code == 0)
        await_end(&holder, holder.machine.lease_fd);
    machine_end(&holder.machine, NULL);
    if (exit_code == 0)
        summarise_blocked(places, holder.machine.id);
    close_fd(&holder.parent_fd);
    return exit_code;
}

const struct action sandbox_hold_action = {
    "hold", "For the packages: keep a machine while stdin is open", { "sandbox hold", "" }, hold
};
