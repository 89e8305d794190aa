/* Programs that were written for Vercel's sandboxes know the workspace as /vercel/sandbox. */
#pragma once

/*
 * Mounts the workspace there too, in place of any link to it. A folder that has files of its own
 * stays as it is. It does what it can: a full disk must not stop a start.
 */
void vercel_folder_mount(void);

/* For the agent, after that: from now on, a workspace that is created afresh is mounted again. */
void vercel_folder_follow(void);
