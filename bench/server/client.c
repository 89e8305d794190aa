#include "client.h"

#include "base/io.h"
#include "base/locate.h"
#include "base/process.h"
#include "http/reader.h"

#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>

static struct error error;

/* Returns its pid. Its output goes to this file in the home. */
static pid_t start(const char *line, const char *file)
{
    auto_free char *program = NULL;
    auto_words struct words words = { 0 };
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", setting("CORDON_HOME"), file);
    auto_close int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    words_add_all(&words, line);
    if (locate_helper("cordon", &program, &error) < 0)
        errx(1, "%s", error.message);

    struct launch launch = { program, words_finish(&words), environ, (int[]){ -1, fd, fd }, 3,
                             SIGTERM };
    pid_t pid = process_spawn(&launch, &error);
    if (pid < 0)
        errx(1, "%s", error.message);
    return pid;
}

static const char *read_output(const char *file)
{
    static char text[4096];
    auto_close int home_fd = open(setting("CORDON_HOME"), O_PATH | O_CLOEXEC);
    io_read_setting(home_fd, file, text, sizeof(text));
    return text;
}

struct served served_for_tenant(struct served served, const char *tenant)
{
    char set[128], create[128];
    snprintf(set, sizeof(set), "cordon tenant set %s --rate 1000000", tenant);
    snprintf(create, sizeof(create), "cordon key create --tenant %s --role admin", tenant);
    if (process_wait(start(set, "output")) || process_wait(start(create, "output")))
        errx(1, "%s", read_output("output"));
    sscanf(read_output("output"), "%63s", served.key);
    return served;
}

struct served served_start(const char *flags)
{
    static const char mark[] = "\"url\":\"http://127.0.0.1:";
    struct served served = served_for_tenant((struct served){ 0 }, "bench");
    char line[PATH_MAX];
    snprintf(line, sizeof(line), "cordon serve --listen 127.0.0.1:0 %s", flags);
    served.pid = start(line, "server.log");
    const char *found;
    for (int tries = 0; !(found = strstr(read_output("server.log"), mark)); usleep(10000))
        if (++tries > 1000)
            errx(1, "the server did not start: %s", read_output("server.log"));
    served.port = (uint16_t)strtoul(found + strlen(mark), NULL, 10);
    return served;
}

struct served served_start_with_tools(const char *home, const char *tools)
{
    char flags[PATH_MAX];
    snprintf(flags, sizeof(flags), "--pool 0 --tools %s/tools.json", home);
    auto_close int fd = creat(strchr(flags, '/'), 0600);
    if (io_write(fd, span_of(tools)) < 0)
        err(1, "cannot write a tools file");
    return served_start(flags);
}

double served_mib(const struct served *served, const char *key)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/status", served->pid);
    return (double)io_read_counter(AT_FDCWD, path, key) / 1024;
}

void served_stop(const struct served *served)
{
    kill(served->pid, SIGTERM);
    process_wait(served->pid);
}

int served_connect(const struct served *served)
{
    struct sockaddr_in address = { AF_INET, htons(served->port), { htonl(INADDR_LOOPBACK) } };
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        err(1, "cannot connect");
    return fd;
}

void served_send(const struct served *served, int fd, const char *request, const char *body)
{
    auto_buf struct buf text = { 0 };
    buf_printf(
        &text,
        "%s HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer %s\r\nContent-Length: %zu\r\n\r\n%s",
        request, served->key, strlen(body), body);
    if (io_write(fd, buf_span(&text)) < 0)
        err(1, "cannot send");
}

static void on_body(void *body, struct span bytes)
{
    buf_add_span(body, bytes);
}

const char *served_receive(int fd)
{
    static struct http_reader reader;
    static struct buf body;
    buf_truncate(&body, 0);
    http_reader_start(&reader, HTTP_A_RESPONSE, on_body, &body);
    while (!reader.is_complete) {
        char room[64 * 1024];
        ssize_t count = read(fd, room, sizeof(room)), taken;
        if (count <= 0)
            errx(1, "the server has closed the connection");
        for (struct span rest = { room, (size_t)count }; rest.len;
             rest = span_skip(rest, (size_t)taken))
            if ((taken = http_read(&reader, rest, &error)) <= 0)
                errx(1, "the server's answer is malformed");
    }
    if (reader.head.status >= 300)
        errx(1, "the server refused: %s", buf_span(&body).data);
    return buf_span(&body).data;
}

const char *served_ask(const struct served *served, int fd, const char *request, const char *body,
                       const char *expected)
{
    served_send(served, fd, request, body);
    const char *answer = served_receive(fd), *found = strstr(answer, expected);
    if (!found)
        errx(1, "no %s in %s", expected, answer);
    return found + strlen(expected);
}
