/* `cordon doctor`. Where it can, a check does the thing itself and does not look for its signs. */
#include "base/locate.h"
#include "cli/action.h"
#include "cli/table.h"
#include "image/bootstrap.h"
#include "sandbox/vmm/cgroup.h"
#include "sandbox/vmm/host.h"
#include "sandbox/vmm/probe.h"
#include "sandbox/vmm/user.h"
#include "service/images/build.h"
#include "service/sandboxes/machines.h"
#include "service/sandboxes/orphans.h"
#include "service/sandboxes/sandboxes.h"

#define LOW_SPACE_BYTES (UINT64_C(2) << 30)

enum verdict {
    WORKS,
    UNUSED,
    LIMITED,
    BROKEN
};

/* Why there is no service, if so. The checks then get NULL. */
static struct error opening_failure;

/* Each check leaves its finding in `note`, whatever the verdict. */
#define finding(note, verdict, ...) (error_format(note, 0, __VA_ARGS__), verdict)

static enum verdict check_scripts(struct service *service, struct error *note)
{
    cordon_runtime *runtime = NULL;
    struct cordon_error error;
    if (cordon_runtime_new(NULL, &runtime, &error) < 0)
        return finding(note, BROKEN, "%s", error.message);
    cordon_runtime_free(runtime);
    return finding(note, WORKS, "a jailed worker starts");
}

static enum verdict check_state(struct service *service, struct error *note)
{
    uint64_t home_bytes, cache_bytes;
    if (!service)
        return finding(note, BROKEN, "%s", opening_failure.message);
    if (service_read_free_space(service, &home_bytes, &cache_bytes, note) < 0)
        return BROKEN;
    return finding(note, MIN(home_bytes, cache_bytes) < LOW_SPACE_BYTES ? LIMITED : WORKS,
                   "%s free for sandboxes, and %s for images", size_text(home_bytes).text,
                   size_text(cache_bytes).text);
}

static enum verdict check_orphans(struct service *service, struct error *note)
{
    if (!service)
        return finding(note, UNUSED, "there is no state to look at");
    if (orphans_summarise(service, cli_caller(), note) != 0)
        return LIMITED;
    return finding(note, WORKS, "the store knows every disk and snapshot");
}

static enum verdict check_guest(struct service *service, struct error *note)
{
    auto_free char *initrd = NULL;
    auto_free char *supervisor = NULL;
    if (host_check(note) < 0 || locate_helper("cordon-initrd", &initrd, note) < 0 ||
        locate_helper("cordon-supervisor", &supervisor, note) < 0)
        return BROKEN;
    return finding(note, WORKS, "the kernel, the agent and the supervisor are installed");
}

static enum verdict check_qemu(struct service *service, struct error *note)
{
    auto_free char *program = NULL;
    int rc = qemu_driver.locate(&program, note);
    if (rc == 0)
        error_format(note, 0, "%s", program);
    if (vmm_driver() != &qemu_driver)
        return UNUSED;
    return rc < 0 ? BROKEN : WORKS;
}

static enum verdict check_firecracker(struct service *service, struct error *note)
{
    auto_buf struct buf version = { 0 };
    bool is_chosen = vmm_driver() == &firecracker_driver;
    if (probe_vmm(&firecracker_driver, &version, note) < 0)
        return is_chosen ? BROKEN : UNUSED;
    if (host_uses_kvm(note) <= 0)
        return finding(note, is_chosen ? BROKEN : UNUSED, "%s needs KVM: %s", version.data,
                       note->message);
    return finding(note, is_chosen ? WORKS : UNUSED, "%s, which is experimental here",
                   version.data);
}

static enum verdict check_jail(struct service *service, struct error *note)
{
    auto_buf struct buf version = { 0 };
    if (probe_vmm(vmm_driver(), &version, note) < 0)
        return BROKEN;
    return finding(note, WORKS, "it runs %s as the user %s", buf_span(&version).data,
                   vmm_user_name().text);
}

static enum verdict check_gateway(struct service *service, struct error *note)
{
    if (probe_gateway(note) < 0)
        return BROKEN;
    return finding(note, WORKS, "it jails itself as the user %s, and applies a policy",
                   vmm_user_name().text);
}

static enum verdict check_kvm(struct service *service, struct error *note)
{
    int rc = host_uses_kvm(note);
    if (rc == 0)
        return finding(note, LIMITED,
                       "guests are emulated, which is slow and no security boundary: %s",
                       note->message);
    if (rc < 0)
        return BROKEN;
    return finding(note, WORKS, "guests use hardware virtualisation, as the user %s",
                   vmm_user_name().text);
}

static enum verdict check_cgroup(struct service *service, struct error *note)
{
    auto_free char *path = NULL;
    int rc = cgroup_find(&path, note);
    if (rc == 0)
        return finding(note, LIMITED, "only a guest's own size limits its VMM: %s", note->message);
    return rc < 0 ? BROKEN : finding(note, WORKS, "each VMM gets limits under %s", path);
}

static enum verdict check_boot(struct service *service, struct error *note)
{
    auto_temporary_machine struct temporary_machine machine = NO_TEMPORARY_MACHINE;
    struct machine_spec spec = { .has_no_image = true, .hides_emulation = true };
    if (!service)
        return finding(note, BROKEN, "it has no place for a disk");
    if (machines_boot(service, cli_caller(), &spec, &machine, note) < 0)
        return BROKEN;
    return finding(note, WORKS, "a guest boots and mounts its disk");
}

/* Finds the first standard image that is not as this version would build it. */
static enum verdict check_standard_images(struct service *service, struct error *note)
{
    auto_buf struct buf images = { 0 };
    if (images_list(service, cli_caller(), &images, note) < 0)
        return BROKEN;
    buf_each(&images, const struct image, image) {
        enum standard_state state = images_standard_state(service, image);
        if (state == STANDARD_OUTDATED)
            return finding(note, LIMITED,
                           "%s is from another version of Cordon: run cordon image build %s",
                           image->name, image->name);
        if (state == STANDARD_LACKS_UV)
            return finding(note, LIMITED,
                           "%s lacks uv: reach conda-forge or set CORDON_CONDA_MIRROR, and run "
                           "cordon image build %s",
                           image->name, image->name);
    }
    return WORKS;
}

static enum verdict check_images(struct service *service, struct error *note)
{
    struct image image;
    struct error ignored;
    bool has_default =
        service && images_find(service, cli_caller(), DEFAULT_IMAGE, &image, &ignored) == 0;
    if (has_default && images_verify(service, &image, note) < 0)
        return finding(note, BROKEN, "%s: run cordon image build " DEFAULT_IMAGE, note->message);
    if (bootstrap_check(note) < 0)
        return has_default ? LIMITED : BROKEN;
    if (conda_check(note) < 0)
        return LIMITED;

    enum verdict verdict = service ? check_standard_images(service, note) : WORKS;
    if (verdict != WORKS)
        return verdict;
    return finding(note, WORKS, DEFAULT_IMAGE " %s",
                   has_default ? "is built" : "will be built on first use");
}

static const struct {
    const char *name;
    enum verdict (*run)(struct service *service, struct error *note);
    const char *remedy;
} checks[] = {
    { "scripts", check_scripts, "use Linux 5.9 or later, with seccomp and /proc" },
    { "state", check_state,
      "free some space, or set CORDON_HOME and CORDON_CACHE to other folders" },
    { "orphans", check_orphans,
      "put the right cordon.db back, or run cordon sandbox adopt, or cordon sandbox rm --orphan" },
    { "guest", check_guest, "run make, on Debian for x86-64, and install again" },
    { "qemu", check_qemu, "sudo apt-get install qemu-system-x86" },
    { "firecracker", check_firecracker,
      "put a release from 1.12 on in PATH, or name it in CORDON_FIRECRACKER, on a host with KVM" },
    { "jail", check_jail,
      "sudo apt-get install bubblewrap, and allow user namespaces: see user.max_user_namespaces, "
      "kernel.unprivileged_userns_clone and AppArmor. A container must leave /proc unmasked" },
    { "gateway", check_gateway,
      "allow user namespaces, as for the jail. On Ubuntu, load Cordon's AppArmor profile" },
    { "kvm", check_kvm,
      "turn virtualisation on in the firmware, or nesting in the outer VM, and join the group "
      "kvm. For root, /dev/kvm must be open to a group other than root's" },
    { "cgroup", check_cgroup,
      "on cgroup v2, run under systemd-run --user --scope, or set CORDON_CGROUP to a delegated "
      "one" },
    { "boot", check_boot, "mend the checks above, and sudo apt-get install e2fsprogs" },
    { "images", check_images, "do as it says, or use cordon image import" },
};

int command_doctor(char **words)
{
    static const struct flag flags[] = {
        { "--json", NULL, "Print one JSON object" },
        { "--vmm", "NAME", "qemu (the default), or the experimental firecracker", 0, vmm_choose },
        { 0 }
    };
    static const struct syntax syntax = { "doctor", "[OPTION]...", { flags } };
    static const char *const verdicts[] = {
        [WORKS] = "ok", [UNUSED] = "unused", [LIMITED] = "limited", [BROKEN] = "broken"
    };
    const char *json = NULL;
    struct error note;
    int rc = flags_parse(&syntax, words, &json, NULL, &note);
    if (rc != 0)
        return rc == FLAGS_HELPED ? 0 : complain(note.message, EXIT_USAGE);

    auto_service struct service *service = NULL;
    struct service_settings settings = { .on_notice = notify };
    if (service_open(&settings, &service, &opening_failure) == 0)
        sandboxes_sweep(service);

    struct table table = table_new(json ? "checks" : NULL);
    for (size_t i = 0; i < ARRAY_LEN(checks); i++) {
        enum verdict verdict = checks[i].run(service, &note);
        table_row(&table);
        table_text(&table, "CHECK", "name", checks[i].name);
        table_text(&table, "RESULT", "result", verdicts[verdict]);
        table_text(&table, "FINDING", "finding", note.message);
        if (verdict > UNUSED && !json) {
            table_row(&table);
            table_text(&table, "CHECK", NULL, " ");
            table_text(&table, "RESULT", NULL, "to mend:");
        }
        if (verdict > UNUSED)
            table_text(&table, "FINDING", "remedy", checks[i].remedy);
        rc = verdict == BROKEN ? EXIT_FAILED : rc;
    }
    int printed = table_print(&table, "");
    return printed ? printed : rc;
}
