/* cordon-server, which `cordon serve` becomes. */
#include "api/api.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/flags.h"
#include "cli/server/private.h"
#include "sandbox/vmm/vmm.h"
#include "server/server.h"

#include <signal.h>

#ifdef CORDON_SANITIZE
#include <sanitizer/lsan_interface.h>
#endif

enum {
    MAX_POOL_SIZE = 256,
    MAX_WAIT_MS = 3600 * 1000
};

struct choices {
    struct server_settings settings;
    const char *allows_emulation, *shares_images, *prints_routes, *is_private;
};

#define SETTING(field) offsetof(struct choices, settings.field)

static int set_pool_size(void *data, const char *value, struct error *err)
{
    struct choices *choices = data;
    if (!span_to_number(span_of(value), MAX_POOL_SIZE, &choices->settings.pool_size))
        return fail(err, ERR_INVALID, "\"%.100s\" is not a whole number from 0 to %d", value,
                    MAX_POOL_SIZE);
    return 0;
}

static const struct flag flags[] = {
    { "--listen", "ADDRESS:PORT", "Listen here (default 127.0.0.1:7070)", SETTING(listen) },
    { "--tools", "FILE", "Give runs these host functions", SETTING(tools) },
    { "--allow-emulation", NULL, "Serve sandboxes even without hardware virtualisation",
      offsetof(struct choices, allows_emulation) },
    { "--share-images", NULL, "Let tenants' guests share an image's pages in memory",
      offsetof(struct choices, shares_images) },
    { "--vmm", "NAME", "qemu (the default), or the experimental firecracker", 0, vmm_choose },
    { "--tls-cert", "FILE", "Speak TLS, with this chain of certificates", SETTING(certificate) },
    { "--tls-key", "FILE", "The private key for that", SETTING(private_key) },
    { "--pool", "N", "Keep this many machines warm (default 2)", 0, set_pool_size },
    { "--ports-url", "URL", "Serve published ports on subdomains of this", SETTING(ports_url) },
    { "--ports-listen", "ADDRESS:PORT", "Listen for those here (default 127.0.0.1:7071)",
      SETTING(ports_listen) },
    { "--metrics-listen", "ADDRESS:PORT", "Serve /metrics here, with each tenant's",
      SETTING(metrics_listen) },
    { "--request-timeout", "TIME", "Wait this long for a slow client (default 10s)",
      SETTING(patience_ms), .parse = parse_duration_ms },
    { "--grace", "TIME", "On a stop, wait this long for work (default 10s)", SETTING(grace_ms),
      .parse = parse_duration_ms },
    { "--routes", NULL, "Print each route with its roles, and exit",
      offsetof(struct choices, prints_routes) },
    { "--private", NULL, "For the packages: serve one program's sandboxes",
      offsetof(struct choices, is_private) },
    { 0 },
};

static int serve(struct server_settings settings, struct error *err)
{
    if (!settings.certificate != !settings.private_key)
        return fail(err, ERR_INVALID, "--tls-cert and --tls-key go together");
    if (settings.ports_listen && !settings.ports_url)
        return fail(err, ERR_INVALID, "--ports-listen goes only with --ports-url");
    if (MAX(settings.patience_ms, settings.grace_ms) > MAX_WAIT_MS)
        return fail(err, ERR_INVALID, "--request-timeout and --grace are at most 1h");
    settings.listen = settings.listen ?: "127.0.0.1:7070";
    settings.ports_listen = settings.ports_listen ?: "127.0.0.1:7071";
    settings.patience_ms = settings.patience_ms ?: 10000;
    settings.grace_ms = settings.grace_ms ?: 10000;
    return server_run(&settings, err);
}

int main(int argc, char **argv)
{
    static const struct syntax syntax = { "serve", "[OPTION]...", { flags } };
    struct choices choices = { { .pool_size = 2 } };
    struct error err;
    signal(SIGPIPE, SIG_IGN);
    int rc = flags_parse(&syntax, argv + (argc > 0), &choices, NULL, &err);
    choices.settings.allows_emulation = choices.allows_emulation;
    choices.settings.shares_images = choices.shares_images;
    if (rc == 0 && choices.prints_routes)
        routes_print();
    else if (rc == 0 && choices.is_private)
        rc = serve_privately(&err);
    else if (rc == 0)
        rc = serve(choices.settings, &err);
    if (rc < 0) {
        auto_buf struct buf visible = { 0 };
        text_add_visible(&visible, span_of(err.message), true);
        fprintf(stderr, "cordon: %s\n", buf_span(&visible).data);
    }
#ifdef CORDON_SANITIZE
    __lsan_do_leak_check();
#endif
    if (fflush(stdout) != 0 && rc >= 0)
        rc = -EIO;
    /* Threads may still be at work, so no library is to be taken down under them. */
    _exit(rc < 0 ? exit_code_of(rc) : 0);
}
