/*
 * Recognises a script's promise pool, which limits its concurrency with `await
 * Promise.race(running)`. Such a race waits for a free place, and gives up on no call.
 */
#pragma once

void promise_pools_install(void);
