/* QEMU's monitor protocol. QEMU may have been taken over, so its lines are hostile too. */
#pragma once

#include "sandbox/vmm/vmm.h"

enum qmp_message {
    QMP_NOTHING,
    QMP_RETURNED,
    QMP_MIGRATED
};

/* What one line means. It fails for an error, and for an event that ends the machine. */
int qmp_interpret(struct span text, struct error *err);

/* Sends a command, with `fd` unless that is negative. */
int qmp_send(struct vmm *vmm, const char *command, int fd, struct error *err);

/* Reads once, and returns a bit for each kind of message in the lines that are then whole. */
int qmp_read(struct vmm *vmm, struct error *err);

/* Sends a command, and waits until it has returned. */
int qmp_call(struct vmm *vmm, const char *command, int fd, struct error *err);

/* For a wait that has reached its deadline. */
int qmp_fail_late(struct error *err);

/* Reads the events that have come, without waiting. */
int qmp_check(struct vmm *vmm, struct error *err);
