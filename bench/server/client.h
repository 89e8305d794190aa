/* A server of the benchmark's own, and as cheap a client of it as can be. Failures end the process.
 */
#pragma once

#include "base/buf.h"

#include <sys/types.h>

struct served {
    pid_t pid;
    uint16_t port;
    char key[64];
};

/* In $CORDON_HOME, with its log there. `flags` are separated by spaces. */
struct served served_start(const char *flags);
struct served served_start_with_tools(const char *home, const char *tools);
void served_stop(const struct served *served);

/* The same server, with a key of a new tenant. */
struct served served_for_tenant(struct served served, const char *tenant);

/* `key` is a line's start in /proc/PID/status, after a line feed. */
double served_mib(const struct served *served, const char *key);

int served_connect(const struct served *served);

/* `request` is a method and a path. */
void served_send(const struct served *served, int fd, const char *request, const char *body);

/* The body of an answer that must have succeeded. It lasts until the next call. */
const char *served_receive(int fd);

/* Both. The answer must hold `expected`, and what follows that is returned. */
const char *served_ask(const struct served *served, int fd, const char *request, const char *body,
                       const char *expected);
