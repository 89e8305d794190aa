/* A module loader that serves the files under one folder, and nothing outside it. */
#pragma once

#include "cli/cli.h"

struct module_folder {
    int fd;
    char *path;
    struct cordon_module_loader loader;
};

/* Fills `{ .fd = -1 }`, which the caller frees either way. */
int module_folder_open(struct module_folder *folder, const char *path, struct error *err);
void module_folder_free(struct module_folder *folder);

/* The name under which other modules know this file, or NULL if it is not in the folder. */
char *module_folder_name_of(const struct module_folder *folder, const char *path);

void module_folder_answer(cordon_call *call);
