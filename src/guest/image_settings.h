/* An image's ENV, USER and WORKDIR, which every command starts with. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

struct image_settings {
    const char *user, *folder;
    const char *start, *ready; /* Scripts for sh, or NULL. */
    struct buf environment;    /* Strings, each with its NUL. */
};

/* Cordon's defaults, until the root is mounted and for what its image does not set. */
const struct image_settings *image_settings(void);

/* Once the root is mounted. It also gives /run what the image has there. */
void image_settings_load(void);

/* image_finish.c: TASK_FINISH_IMAGE. */
int image_finish(struct error *err);

/* `text` is in the form of IMAGE_SETTINGS_FILE, and must outlive `out`. */
struct image_settings image_settings_parse(struct span text);

/* A tmpfs covers /run, so what an image has there is kept here. */
#define IMAGE_RUN_FOLDER "/etc/cordon/run"

/* It gives login shells the image's PATH. */
#define PROFILE_FOLDER "/etc/profile.d"
#define IMAGE_PROFILE_FILE PROFILE_FOLDER "/00-cordon-image.sh"
