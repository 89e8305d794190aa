/* Makes our SQLite's file locks independent of whatever else the process opens and closes. */
#pragma once

/* Call it before opening a database. Any thread may, any number of times. */
void file_locks_install(void);
