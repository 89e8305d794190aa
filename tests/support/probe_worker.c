/*
 * A worker as an attacker who has taken over QuickJS would have it. The run's source is a command.
 * If it survives that, it returns a number.
 */
#include "worker/channel.h"
#include "worker/run.h"

#include <alloca.h>
#include <stdio.h>
#include <sys/mman.h>

enum {
    START_FIXED_BYTES = 7 * 4 + WIRE_SEED_BYTES + 8 + 5,
    MIB = 1 << 20
};

bool worker_prepare(void)
{
    return true;
}

static long hoard_mib(void)
{
    long count = 0;
    while (count < 4096 && mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
                                0) != MAP_FAILED)
        count++;
    return count;
}

static long use_stack_mib(long count)
{
    volatile char *block = alloca((size_t)count * MIB + 1);
    block[0] = 1;
    return count * block[0];
}

static long call_as_i386(void)
{
    long result = 20; /* getpid */
#ifdef __x86_64__
    __asm__ volatile("int $0x80" : "+a"(result) : : "memory", "r8", "r9", "r10", "r11");
#endif
    return result;
}

static long obey(const char *command)
{
    long n[7] = { 0 };
    char *rest = strchrnul(command, ' ');
    for (size_t i = 0; i < ARRAY_LEN(n); i++)
        n[i] = strtol(rest, &rest, 0);

    struct span word = { command, strcspn(command, " ") };
    if (span_is(word, "syscall"))
        return syscall(n[0], n[1], n[2], n[3], n[4], n[5], n[6]) == -1 ? -1 : 0;
    if (span_is(word, "i386"))
        return call_as_i386();
    if (span_is(word, "hoard"))
        return hoard_mib();
    if (span_is(word, "stack"))
        return use_stack_mib(n[0]);
    if (span_is(word, "environment"))
        return environ[0] != NULL;
    if (span_is(word, "garbage"))
        while (write(WIRE_FD, "garbage!", 8) > 0) {
        }
    if (span_is(word, "linger")) {
        buf_add_field(channel_begin(MSG_RETURN), span_of("0"));
        channel_end();
        channel_flush();
        for (volatile bool forever = true; forever;) {
        }
    }
    __builtin_trap();
}

void worker_run(void)
{
    struct reader in;
    struct span fixed, file_name, source;
    require(channel_receive(&in) == MSG_START && read_span(&in, START_FIXED_BYTES, &fixed) &&
            read_field(&in, &file_name) && read_field(&in, &source));
    char number[32];
    snprintf(number, sizeof(number), "%ld", obey(span_copy(source)));
    buf_add_field(channel_begin(MSG_RETURN), span_of(number));
    channel_end();
    channel_exit();
}
