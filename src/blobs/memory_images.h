/*
 * A memory image is what lets a guest go on where it was. It is a folder with the id of the disk or
 * the snapshot that it belongs to. It is a cache, with no row and no backup.
 *
 * Its files never change, so copies of it are hard links. It exists from when its state has its
 * name, which is last. Before a guest can write to a disk, the image of that disk is removed.
 */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "blobs/paths.h"

/* Only a VMM interprets these two. See sandbox/vmm/saved_memory.h. */
#define MEMORY_OWN_FILE "memory"
#define MEMORY_BASE_FILE "base"
/* The state of the VMM's devices, of the supervisor and of the gateway. */
#define MEMORY_STATE_FILE "state"
/* Only a pause leaves these, and no copy gets them: how its disks stood, and its published ports.
 */
#define MEMORY_DISKS_FILE "disks"
#define MEMORY_PORTS_FILE "ports"
#define MEMORY_LISTENER_SOCKET "socket"

/* Only in a template that is of one image: a symbolic link to that. */
#define TEMPLATE_IMAGE_LINK "image"

bool memory_image_exists(const struct paths *paths, const char *id);

/* What it takes on the host, counting what it shares in full. */
uint64_t memory_image_stored_bytes(const struct paths *paths, const char *id);

/* Returns an empty folder for one, which is locked against the sweep. */
int memory_image_begin(int parent_fd, const char *name, struct error *err);

/* Writes a small file into that folder, which gets its name only when it is whole. */
int memory_image_add_file(int folder_fd, const char *name, struct span bytes, bool syncs,
                          struct error *err);

/* The first string in a pause's file of disks. */
void memory_image_describe_disk(int disk_fd, struct buf *out);

/*
 * Returns 1 if the image is a pause's, and its file of disks starts with `current`. Returns 0 if it
 * is a copy, whose disk was made with it.
 */
int memory_image_check_disks(const struct paths *paths, const char *id, const struct buf *current,
                             struct error *err);

/* Gives one to another disk or snapshot. With `syncs`, the copy outlasts a power cut. */
int memory_image_copy(const struct paths *paths, const char *from, const char *to, bool syncs,
                      struct error *err);

/* Once this has succeeded, not even a power cut brings it back. There need not be one. */
int memory_image_remove(const struct paths *paths, const char *id, struct error *err);

/* Removes those that were never finished, and those whose disk or snapshot has gone. */
void memory_images_sweep(const struct paths *paths);
