/* The image as a device whose files are used in place, from memory that the host shares. */
#pragma once

#include "base/error.h"
#include "base/reader.h"

#define IMAGE_WINDOW_DEVICE "/dev/dm-0"

/* Loads its drivers, if the machine has a window. */
int image_window_prepare(struct error *err);

/* Creates that device from the end of REQUEST_SET_UP. False if there is no window, or that fails.
 */
bool image_window_assemble(struct reader *in);
