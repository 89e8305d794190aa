/* The server behind both proxies. */
#pragma once

#include <stdint.h>

#define CREDENTIAL "Bearer sk-3f9Qx7LmT2vB8nR4cZ6yH1dK5wE0uJaG"
#define CIPHER_SUITE "TLS_AES_128_GCM_SHA256"

enum {
    ORIGIN_PORT = 7000,
    DOWNLOAD_BYTES = 1 << 30
};

/*
 * It serves until this process ends. A client that sends a zero byte gets DOWNLOAD_BYTES. Over TLS,
 * `GET /N` gets N bytes, with status 200 if it has the credential and 203 if not.
 */
void origin_start(void);
