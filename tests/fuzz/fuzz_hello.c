/* A connection's first bytes. What they are taken for must not change as more of them come. */
#include "fuzz/fuzz.h"
#include "gateway/client_hello.h"
#include "gateway/sniff.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span whole = { (const char *)data, size },
                part = { whole.data, size ? data[size - 1] * size / 256 : 0 };
    must(sniff(part) == PROTOCOL_UNDECIDED || sniff(part) == sniff(whole));

    struct host name, early_name, again;
    int rc = client_hello_read(whole, &name), early_rc = client_hello_read(part, &early_name);
    must(early_rc == 0 || early_rc == rc);
    must(early_rc <= 0 || strcmp(early_name.text, name.text) == 0);
    if (rc > 0 && name.text[0])
        must(host_parse(span_of(name.text), &again) && strcmp(again.text, name.text) == 0);
    return 0;
}
