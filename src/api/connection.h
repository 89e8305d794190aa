/* A client's connection, which the server's event loop and a request's thread have in turn. */
#pragma once

#include "api/transport.h"
#include "http/reader.h"

#include <netinet/in.h>

/* The one program that a private server serves. Any thread may call its functions. */
struct private_program {
    const struct caller *caller; /* Of every request. */
    void (*on_temporary)(const char *sandbox);
    void (*on_held)(const char *approval);
};

/* What all of a server's requests share. */
struct server {
    struct service *service;
    const char *ports_url; /* NULL unless published ports are on subdomains. */
    uint64_t patience_ms;  /* For a client that is slow to send, or to read. */
    /* Unless NULL, only the operator can connect, and needs no key. */
    const struct private_program *program;
};

struct connection {
    const struct server *server;
    struct transport transport;
    char peer[INET6_ADDRSTRLEN];
    struct http_reader reader;
    struct buf input; /* What the reader has yet to take. */
    struct buf body;  /* What it has made of that. */
    struct buf output;
    bool closes;
    struct request *request; /* Unless NULL, it is a stream that has yet to end. */
};
