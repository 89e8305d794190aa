/* `cordon serve`. It runs in an empty $CORDON_HOME, and an argument names the one part to run. */
#include "base/locate.h"
#include "parts.h"

#include <err.h>
#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

const char *use_home(const char *name)
{
    static char *parent, path[PATH_MAX];
    parent = parent ?: realpath(setting("CORDON_HOME") ?: "", NULL);
    snprintf(path, sizeof(path), "%s/%s", parent ?: "", name);
    if (!parent || mkdir(path, 0700) < 0)
        err(1, "CORDON_HOME must be an empty folder");
    setenv("CORDON_HOME", path, 1);
    return path;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        bool (*measure)(void);
    } parts[] = { { "rate", measure_rate },
                  { "mcp", measure_mcp },
                  { "crowd", measure_crowd },
                  { "fairness", measure_fairness },
                  { "start", measure_start } };
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    setlinebuf(stdout);
    bool has_met = true;
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        if (argc < 2 || strcmp(argv[1], parts[i].name) == 0)
            has_met &= parts[i].measure();
    return !has_met;
}
