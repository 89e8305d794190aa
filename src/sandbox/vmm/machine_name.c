#include "sandbox/vmm/machine_name.h"

#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>

struct folder_tag folder_tag(int folder_fd)
{
    struct stat info = { 0 };
    struct folder_tag tag;
    fstat(folder_fd, &info);
    snprintf(tag.text, sizeof(tag.text), "%jx-%jx", (uintmax_t)info.st_dev, (uintmax_t)info.st_ino);
    return tag;
}

struct machine_name machine_name(const char *id, int folder_fd)
{
    struct machine_name name;
    snprintf(name.text, sizeof(name.text), "%.32s-%s", id, folder_tag(folder_fd).text);
    return name;
}
