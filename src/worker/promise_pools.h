/*
 * A pool limits its concurrency with `await Promise.race(running)`. That waits for a free place,
 * and gives up on nothing.
 */
#pragma once

void promise_pools_install(void);
