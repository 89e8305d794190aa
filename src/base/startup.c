#include "base/startup.h"

#include "base/notice.h"
#include "base/open_files.h"

enum {
    /* Each call that is under way holds a few. */
    NEEDED_FILES = 256
};

void startup_prepare(void (*on_notice)(const char *text))
{
    notice_set_handler(on_notice);
    uint64_t limit = open_files_raise();
    struct error shortage;
    if (open_files_check(limit, NEEDED_FILES, "this command", &shortage) < 0)
        notice_give("%s", shortage.message);
}
