#include "bare.h"

#include "../measure.h"
#include "base/io.h"
#include "base/locate.h"
#include "base/time.h"
#include "protocol/agent.h"
#include "sandbox/disk.h"
#include "sandbox/vmm/host.h"
#include "sandbox/vmm/qemu_machine.h"
#include "sandbox/vmm/vmm.h"
#include "service/sandboxes/machines.h"

#include <err.h>
#include <signal.h>
#include <sys/socket.h>

int check(int rc, const struct error *error)
{
    if (rc < 0)
        errx(1, "%s", error->message);
    return rc;
}

static void add_helper(struct words *words, const char *option, const char *name)
{
    auto_free char *path = NULL;
    struct error error;
    check(locate_helper(name, &path, &error), &error);
    words_add(words, "%s", option);
    words_add(words, "%s", path);
}

double bare_boot(struct bare *bare, const struct paths *paths, const char *image_digest)
{
    struct error error = { "the bare guest did not boot" };
    auto_free char *program = NULL;
    auto_words struct words words = { 0 };
    struct locked_file disk = NO_LOCKED_FILE;
    int ends[2];
    check(vmm_driver()->locate(&program, &error), &error);
    check(draft_create(paths->disks_fd, &disk, &error), &error);
    check(disk_format(disk.fd, DEFAULT_DISK_BYTES, false, &error), &error);
    check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), &error);
    auto_close int image_fd = check(image_open(paths, image_digest, &error), &error);
    words_add(&words, "qemu");
    qemu_add_machine(&words, host_uses_kvm(&(struct error){ 0 }) > 0, DEFAULT_VCPUS,
                     DEFAULT_MEMORY_BYTES, true);
    add_helper(&words, "-kernel", "cordon-kernel");
    add_helper(&words, "-initrd", "bare-initrd");
    words_add_all(&words,
                  "-serial null -chardev socket,id=control,fd=3 "
                  "-drive id=image,if=none,format=raw,file=/proc/self/fd/4,readonly=on "
                  "-device virtio-blk-device,drive=image "
                  "-drive id=disk,if=none,format=raw,file=/proc/self/fd/5 "
                  "-device virtio-blk-device,drive=disk -device virtio-serial-device,max_ports=4 "
                  "-device virtserialport,chardev=control,name=" GUEST_PORT_NAME);
    int fds[] = { -1, -1, STDERR_FILENO, ends[1], image_fd, disk.fd };

    double start_ms = now_ms();
    struct launch launch = { program, words_finish(&words), environ, fds, ARRAY_LEN(fds), SIGKILL };
    *bare = (struct bare){ check(process_spawn(&launch, &error), &error), ends[0] };
    close(ends[1]);
    check(io_read(bare->port_fd, &(char){ 0 }, 1, host_deadline_us(1)), &error);
    double ms = now_ms() - start_ms;
    draft_discard(paths->disks_fd, &disk);
    return ms;
}

double bare_transfer(const struct bare *bare, enum order order)
{
    static char piece[PIECE_BYTES];
    const struct error error = { "the bare guest has gone" };
    double start_ms = now_ms();
    check(io_write(bare->port_fd, (struct span){ &(char){ (char)order }, 1 }), &error);
    for (size_t done = 0; done < TRANSFER_BYTES; done += sizeof(piece))
        check(order == ORDER_TAKE ? io_write(bare->port_fd, (struct span){ piece, sizeof(piece) })
                                  : io_read(bare->port_fd, piece, sizeof(piece), NEVER),
              &error);
    if (order == ORDER_TAKE)
        check(io_read(bare->port_fd, piece, 1, NEVER), &error);
    return now_ms() - start_ms;
}

void bare_stop(struct bare *bare)
{
    kill(bare->pid, SIGKILL);
    process_wait(bare->pid);
    close_fd(&bare->port_fd);
}

static void print_line(const char *text)
{
    fprintf(stderr, "%s\n", text);
}

struct image default_image(void)
{
    auto_service struct service *service = NULL;
    auto_temporary_machine struct temporary_machine machine = NO_TEMPORARY_MACHINE;
    struct caller caller = caller_operator();
    struct machine_spec spec = { .hides_emulation = true };
    struct error error;
    check(service_open(&(struct service_settings){ print_line }, &service, &error), &error);
    check(machines_boot(service, &caller, &spec, &machine, &error), &error);
    return machine.image;
}
