/* The guest as a machine: its devices, its root file system and its clock. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* The kernel's own file systems, which an image's contents never go into. */
extern const char *const kernel_mounts[4];

/* Does all that needs no disk, and so can be saved in a template. Returns the control port. */
int machine_set_up(struct error *err);

/* requests.c: serves the supervisor on that port. It returns only on failure. */
int requests_serve(int port_fd, struct error *err);

/* They are numbered in the order in which they need each other. */
int machine_load_modules(const char *folder, struct error *err);

int machine_reseed(struct span seed, struct error *err);
int machine_set_clock(uint64_t wall_us, struct error *err);

/* Makes the root an overlay of the disk on the image, or without an image the disk itself. */
int root_mount(bool has_image, bool has_window, struct error *err);

/* Creates the folder if it is missing. False unless it is now a folder that would hide nothing. */
bool root_make_mount_point(const char *path);

/* `index` is its place among the machine's volumes. Returns 1 if nobody has written to it yet. */
int root_mount_volume(uint8_t index, const char *path, bool is_read_only, struct error *err);

/* The rest are for the disk and each writable volume. The second gives free space to the host. */
int root_sync(struct error *err);
void root_trim(void);

/* Both of those, and it leaves them whole and unchanging until root_thaw(). */
int root_freeze(struct error *err);
void root_thaw(void);
