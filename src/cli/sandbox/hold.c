/* `cordon sandbox hold`: a machine that lasts until its program closes a pipe, or ends. */
#include "base/json.h"
#include "cli/sandbox/commands.h"
#include "cli/sandbox/piped.h"
#include "sandbox/vmm/host.h"

#include <poll.h>
#include <pthread.h>
#include <sys/pidfd.h>

struct holder {
    struct temporary_machine temporary;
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

struct hold_settings {
    struct machine_spec spec;
    char image[IMAGE_NAME_SIZE];
    struct buf environment, allowed;
    struct field given_policy;
    struct document policy;
};

static void settings_free(struct hold_settings *settings)
{
    buf_free(&settings->environment);
    buf_free(&settings->allowed);
    document_free(&settings->policy);
}

static const struct member members[] = {
    { "image", CHARS_AT(struct hold_settings, image) },
    { "cpus", NUMBER_AT(struct hold_settings, spec.vcpus, 1, MAX_PIPED_NUMBER) },
    { "memoryBytes", NUMBER_AT(struct hold_settings, spec.memory_bytes, 1, MAX_PIPED_NUMBER) },
    { "diskBytes", NUMBER_AT(struct hold_settings, spec.disk_bytes, 1, MAX_PIPED_NUMBER) },
    { "lifetimeMs", NUMBER_AT(struct hold_settings, spec.lifetime_ms, 1, MAX_PIPED_NUMBER) },
    /* Each command brings the variables along. Here a wrong one is refused before the boot. */
    { "env", VARIABLES_AT(struct hold_settings, environment, MAX_ASK_BYTES) },
    { "allow", STRINGS_AT(struct hold_settings, allowed, MAX_ASK_BYTES) },
    { "policy", FIELD_AT(struct hold_settings, given_policy) },
    { 0 },
};

static int combine_policy(struct hold_settings *settings, struct error *err)
{
    struct document *policy = &settings->policy;
    auto_free char *folder = getcwd(NULL, 0);
    buf_add_span(&policy->text, settings->given_policy.json);
    buf_add_str(&policy->folder, folder ?: "/");
    if (policy->text.failed || policy->folder.failed)
        return fail_memory(err);

    for (struct span hosts = buf_span(&settings->allowed); hosts.len;) {
        int rc = document_allow(policy, strings_next(&hosts), err);
        if (rc < 0)
            return rc;
    }
    settings->spec.policy = policy->text.len ? policy : NULL;
    return 0;
}

static int boot(struct service *service, const struct field *request, struct holder *holder,
                struct error *err)
{
    auto_with(settings_free) struct hold_settings settings = { .image = DEFAULT_IMAGE };
    settings.spec = (struct machine_spec){ .image = settings.image,
                                           .lifetime_ms = DEFAULT_LIFETIME_MS,
                                           .hides_emulation = true };
    int rc = members_read(request, members, &settings, err);
    if (rc < 0)
        return rc;

    rc = combine_policy(&settings, err);
    if (rc < 0)
        return rc;
    return machines_boot(service, cli_caller(), &settings.spec, &holder->temporary, err);
}

static int start(struct service *service, struct piped *piped, void *data, struct error *err)
{
    struct holder *holder = data;
    pthread_t watcher;
    holder->parent_fd = pidfd_open(getppid(), 0);
    if (holder->parent_fd < 0)
        return fail_errno(err, -errno, "cannot watch the program that wants a sandbox");

    int rc = pthread_create(&watcher, NULL, give_up_when_unwanted, holder);
    if (rc != 0)
        return fail_errno(err, -rc, "cannot start a thread");
    rc = boot(service, &piped->request, holder, err);
    pthread_cancel(watcher);
    pthread_join(watcher, NULL);
    if (rc < 0)
        return rc;
    struct error reason;
    json_add_text_member(&piped->reply, "machine", holder->temporary.machine.id);
    json_add_text_member(&piped->reply, "home", service_home(service));
    if (host_uses_kvm(&reason) == 0)
        json_add_text_member(&piped->reply, "emulation", reason.message);
    return 0;
}

static int hold(struct service *service, struct options *options, struct error *err)
{
    struct holder holder = { NO_TEMPORARY_MACHINE, -1 };
    int exit_code = piped_serve(service, start, &holder);
    if (exit_code == 0)
        await_end(&holder, holder.temporary.machine.lease_fd);
    machines_release(&holder.temporary);
    if (exit_code == 0)
        summarise_blocked(service, holder.temporary.machine.id);
    close_fd(&holder.parent_fd);
    return exit_code;
}

const struct action sandbox_hold_action = {
    "hold", "For the packages: keep a machine while stdin is open", { "sandbox hold", "" }, hold
};
