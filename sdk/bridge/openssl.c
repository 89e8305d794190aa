/*
 * A package has a copy of OpenSSL to itself. The machine's configuration was written for another,
 * and a clean-up at exit would pull it from under a thread that is still writing to a store.
 */
#include <openssl/crypto.h>

__attribute__((constructor)) static void configure_openssl(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL);
}
