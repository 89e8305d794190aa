/* What every command does to its own process before it starts work. */
#pragma once

/* Sends this process's notices to `on_notice`, and raises a low limit on open files or names it. */
void startup_prepare(void (*on_notice)(const char *text));
