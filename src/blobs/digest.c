#include "blobs/digest.h"

#include "base/text.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

void digest_of(struct span bytes, char out[DIGEST_SIZE])
{
    uint8_t sum[SHA256_DIGEST_LENGTH];
    SHA256((const uint8_t *)bytes.data, bytes.len, sum);
    hex_encode(out, sum, sizeof(sum));
}

struct digester digester_new(void)
{
    struct digester digester = { EVP_MD_CTX_new() };
    if (digester.hash && !EVP_DigestInit_ex(digester.hash, EVP_sha256(), NULL))
        EVP_MD_CTX_free(take_pointer(&digester.hash));
    return digester;
}

void digester_add(struct digester *digester, struct span bytes)
{
    if (digester->hash && !EVP_DigestUpdate(digester->hash, bytes.data, bytes.len))
        EVP_MD_CTX_free(take_pointer(&digester->hash));
}

bool digester_finish(struct digester *digester, char out[DIGEST_SIZE])
{
    uint8_t sum[SHA256_DIGEST_LENGTH];
    bool is_whole = digester->hash && EVP_DigestFinal_ex(digester->hash, sum, NULL);
    EVP_MD_CTX_free(take_pointer(&digester->hash));
    if (is_whole)
        hex_encode(out, sum, sizeof(sum));
    return is_whole;
}
