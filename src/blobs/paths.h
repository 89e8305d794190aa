/* The folders of the state and of the cache. Any number of threads can share one of these. */
#pragma once

#include "base/cleanup.h"
#include "base/id.h"

struct paths {
    char *home, *cache; /* Absolute. */
    int home_fd;
    int disks_fd, snapshots_fd, volumes_fd;
    int bases_fd;  /* See layers.h. */
    int memory_fd; /* See memory_images.h. */
    int pins_fd;   /* The images that rows name, so that emptying the cache costs no sandbox. */
    int run_fd;    /* A folder for each running machine, with the name of its disk. */
    int logs_fd, labels_fd;
    int cache_fd;
    int images_fd, names_fd, origins_fd, templates_fd;
    int downloads_fd, builds_fd;
};

/* `paths` is fit for paths_close() whatever this returns. */
int paths_open(struct paths *paths, struct error *err);

/* The same for the state folder alone. It creates nothing in that, and needs no cache. */
int paths_open_home(struct paths *paths, struct error *err);

void paths_close(struct paths *paths);

#define auto_paths auto_with(paths_close)
