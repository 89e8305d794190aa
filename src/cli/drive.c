#include "cli/drive.h"

#include "cli/module_folder.h"
#include "tools/command.h"

#include <errno.h>
#include <signal.h>

struct driver {
    cordon_runtime *runtime;
    struct tool_runner commands;
    bool print_logs;
    int signal_number;
};

static void on_runtime(evutil_socket_t fd, short what, void *data)
{
    struct driver *driver = data;
    struct cordon_event event;
    while (cordon_runtime_next(driver->runtime, &event)) {
        if (event.type == CORDON_EVENT_CALL && cordon_call_info(event.call)->specifier)
            module_folder_answer(event.call);
        else if (event.type == CORDON_EVENT_CALL)
            tool_runner_start(&driver->commands, event.call, NULL);
        else if (event.type == CORDON_EVENT_LOG && driver->print_logs)
            say("%s\n", event.log.text);
        else if (event.type == CORDON_EVENT_END)
            event_base_loopbreak(driver->commands.base);
    }
}

static void on_signal(evutil_socket_t number, short what, void *data)
{
    struct driver *driver = data;
    driver->signal_number = number;
    event_base_loopbreak(driver->commands.base);
}

static bool is_ignored(int number)
{
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

int drive(cordon_runtime *runtime, bool print_logs)
{
    static const int signals[] = { SIGINT, SIGTERM, SIGHUP };
    struct event_base *base = event_base_new();
    if (!base)
        return -ENOMEM;
    struct driver driver = { runtime, { .base = base }, print_logs, 0 };

    struct event *events[1 + ARRAY_LEN(signals)] = {
        event_new(base, cordon_runtime_fd(runtime), EV_READ | EV_PERSIST, on_runtime, &driver),
    };
    bool ready = events[0] && event_add(events[0], NULL) == 0;
    for (size_t i = 0; ready && i < ARRAY_LEN(signals); i++)
        ready = is_ignored(signals[i]) ||
                ((events[i + 1] = evsignal_new(base, signals[i], on_signal, &driver)) &&
                 event_add(events[i + 1], NULL) == 0);
    ready = ready && event_base_dispatch(base) == 0;

    tool_runner_stop(&driver.commands);
    for (size_t i = 0; i < ARRAY_LEN(events); i++)
        if (events[i])
            event_free(events[i]);
    event_base_free(base);
    return ready ? driver.signal_number : -ENOMEM;
}
