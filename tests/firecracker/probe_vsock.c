/* The agent's vsock transport, for inside a guest: this is both ends, on that guest's own loopback.
 */
#include "channel/link.h"
#include "guest/machine.h"
#include "guest/port.h"

#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <linux/vm_sockets.h>

enum {
    PORT = 7,
    TOTAL_BYTES = 3 * 1000 * 1000,
    PATIENCE_MS = 30000
};

static struct event_base *loop;
static size_t received_bytes;

static uint8_t byte_at(size_t offset)
{
    return (uint8_t)(offset % 251);
}

static int dial(uint32_t port)
{
    struct sockaddr_vm address = { AF_VSOCK, .svm_port = port, .svm_cid = VMADDR_CID_LOCAL };
    auto_close int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ? -1 : take_fd(&fd);
}

static int dial_patiently(uint32_t port)
{
    for (int fd, ms = 0; ms < PATIENCE_MS; ms += 10, usleep(10000))
        if ((fd = dial(port)) >= 0)
            return fd;
    err(1, "nothing listens");
}

static void on_fault(void *data, int code, const char *message)
{
    event_base_loopbreak(loop);
}

static void serve(int fd, struct channel *channel)
{
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0 || !link_new(loop, fd, channel, on_fault, NULL))
        errx(1, "no link");
}

static void echo(void *stream, struct span bytes)
{
    evbuffer_add(stream_output(stream), bytes.data, bytes.len);
}

static void on_stream(struct stream *stream)
{
    static const struct stream_handler handler = { echo };
    stream_own(stream, &handler, stream);
}

static void compare(void *unused, struct span bytes)
{
    for (size_t i = 0; i < bytes.len; i++)
        if ((uint8_t)bytes.data[i] != byte_at(received_bytes++))
            errx(1, "a byte has changed");
    if (received_bytes == TOTAL_BYTES)
        event_base_loopbreak(loop);
}

/* With no `peer_cid`, it is as the agent opens a port. */
static pid_t start_agent(uint32_t port, const uint32_t *peer_cid)
{
    struct error error;
    pid_t pid = fork();
    if (pid)
        return pid;
    int fd = peer_cid ? port_accept(port, *peer_cid, &error) : port_open("none", port, &error);
    if (fd < 0)
        errx(1, "%s", error.message);
    loop = event_base_new();
    serve(fd, channel_new(on_stream));
    _exit(event_base_dispatch(loop));
}

int main(int argc, char **argv)
{
    static const struct stream_handler handler = { compare };
    struct error error = { "give the folder of the modules" };
    if (argc != 2 || machine_load_modules(argv[1], &error) < 0)
        errx(1, "%s", error.message);
    pid_t picky = start_agent(PORT + 1, NULL),
          agent = start_agent(PORT, &(uint32_t){ VMADDR_CID_LOCAL });
    /* Twice, since it must go on listening for the host. */
    for (int i = 0; i < 2; i++) {
        auto_close int stranger = dial_patiently(PORT + 1);
        poll(&(struct pollfd){ stranger, POLLIN }, 1, PATIENCE_MS);
        puts(recv(stranger, &(char){ 0 }, 1, MSG_DONTWAIT) == 0 ? "a stranger is dropped"
                                                                : "a stranger is kept");
    }
    kill(picky, SIGKILL);

    int fd = dial_patiently(PORT);
    struct channel *channel = channel_new(NULL);
    loop = event_base_new();
    serve(fd, channel);
    struct stream *stream = channel_open(channel);
    stream_own(stream, &handler, NULL);
    for (size_t i = 0; i < TOTAL_BYTES; i++)
        evbuffer_add(stream_output(stream), &(uint8_t){ byte_at(i) }, 1);
    event_base_dispatch(loop);
    printf("%zu bytes came back\n", received_bytes);
    puts(dial(PORT) < 0 ? "it listens no more" : "it still listens");
    close(fd);
    int status;
    puts(waitpid(agent, &status, 0) == agent && status == 0 ? "it saw the end" : "it failed");
    return 0;
}
