/* Becomes the QEMU that has the machine's devices, with the rest of the stand-in preloaded. */
#include "base/memory_file.h"
#include "firecracker/stand_in.h"
#include "sandbox/vmm/qemu_machine.h"

#include <err.h>
#include <sys/eventfd.h>

#define QEMU "/usr/bin/qemu-system-x86_64"

static void add_boot(struct words *words, const char *kernel, const char *initrd,
                     const char *kernel_line)
{
    /* The last -append counts. Of the first it keeps what emulation needs. */
    auto_free char *emulated =
        strdup(memmem(words->text.data, words->text.len, " norandmaps", strlen(" norandmaps")));
    words_add(words, "-append");
    words_add(words, "%s%s pci=off virtio_mmio.device=4K@0xc0001000:5%s", kernel_line, emulated,
              shows("panics") ? " rdinit=/missing" : "");
    words_add(words, "-kernel");
    words_add(words, "%s", kernel);
    words_add(words, "-initrd");
    words_add(words, "%s", initrd);
}

static void add_drive(struct words *words, int index)
{
    words_add(words, "-add-fd");
    words_add(words, "fd=%d,set=%d", FD_FIRST_DRIVE + index, index);
    words_add(words, "-drive");
    words_add(words,
              "id=d%d,if=none,format=raw,file=/dev/fdset/%d,file.locking=off,"
              "file.drop-cache=off,%s",
              index, index,
              machine.drives[index].is_read_only ? "readonly=on" : "auto-read-only=off");
    words_add(words, "-device");
    words_add(words, "virtio-blk-device,drive=d%d,werror=report,discard=off,write-zeroes=off",
              index);
}

static void add_devices(struct words *words)
{
    words_add_all(words, "-chardev stdio,id=console,signal=off -serial chardev:console "
                         "-qmp chardev:monitor -chardev");
    words_add(words, "socket,id=monitor,fd=%d", FD_MONITOR_FOR_QEMU);
    words_add_all(words, "-M memory-backend=ram -object");
    words_add(words, "memory-backend-file,id=ram,size=%lldM,mem-path=/proc/self/fd/%d,share=on",
              machine.memory_mib, FD_MEMORY);
    for (int i = 0; i < machine.drive_count; i++)
        add_drive(words, i);
    words_add_all(words, "-device virtio-rng-device -device");
    words_add(words, "vhost-vsock-device,guest-cid=%lld,vhostfd=%d,event_idx=off,indirect_desc=off",
              machine.cid, FD_VHOST);
    if (!machine.has_balloon)
        return;

    words_add(words, "-device");
    words_add(words, "virtio-balloon-device,free-page-reporting=%s",
              machine.reports_free_pages ? "on" : "off");
}

void emulator_become(const char *kernel, const char *initrd, const char *kernel_line)
{
    auto_words struct words words = { 0 };
    words_add(&words, "firecracker");
    qemu_add_machine(&words, false, (uint64_t)machine.vcpus, (uint64_t)machine.memory_mib << 20,
                     !machine.is_loaded);
    if (machine.is_loaded) {
        words_add_all(&words, "-S -incoming defer");
    } else {
        add_boot(&words, kernel, initrd, kernel_line);
        dup2(memory_file_of("machine", (struct span){ (char *)&machine, sizeof(machine) }),
             FD_MACHINE);
    }
    add_devices(&words);
    dup2(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), FD_VHOST);
    execve(QEMU, words_finish(&words), (char *[]){ "LD_PRELOAD=/vsock-device.so", NULL });
    err(1, QEMU);
}
