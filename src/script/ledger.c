#include "script/ledger.h"

#include "base/json.h"
#include "base/text.h"
#include "protocol/worker.h"

#include <errno.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdio.h>

#define FROM(state) (1u << (state))

enum {
    MIN_SKIPPED_NUMBERS = 1 << 16,
    SKIPPED_NUMBERS_RANGE = 1 << 23
};

/* How each record moves its call. A call found in any other state makes the ledger invalid. */
static const struct {
    unsigned from;
    enum call_state to;
} moves[RECORD_TYPE_END] = {
    [RECORD_STARTED] = { FROM(CALL_QUEUED) | FROM(CALL_RUNNING), CALL_RUNNING },
    [RECORD_INTERRUPTED] = { FROM(CALL_QUEUED) | FROM(CALL_RUNNING), CALL_INTERRUPTED },
    [RECORD_RESOLVED] = { FROM(CALL_INTERRUPTED), CALL_QUEUED },
    [RECORD_FULFILLED] = { FROM(CALL_QUEUED) | FROM(CALL_RUNNING), CALL_FINISHED },
    [RECORD_REJECTED] = { FROM(CALL_QUEUED) | FROM(CALL_RUNNING), CALL_FINISHED },
    [RECORD_DELIVERED] = { FROM(CALL_FINISHED), CALL_DELIVERED },
    [RECORD_WITHDRAWN] = { FROM(CALL_INTERRUPTED), CALL_QUEUED },
};

void ledger_init(struct ledger *ledger)
{
    *ledger = (struct ledger){ 0 };
    for (size_t state = 0; state < CALL_STATE_COUNT; state++)
        TAILQ_INIT(&ledger->in_state[state]);
}

static void call_free(cordon_call **call)
{
    if (!*call)
        return;
    close_fd(&(*call)->hold_fd);
    free((*call)->specifier);
    free((*call)->importer);
    free(*call);
}

void ledger_free(struct ledger *ledger)
{
    buf_each(&ledger->records, struct record *, record)
        free(*record);
    buf_each(&ledger->calls, cordon_call *, call)
        call_free(call);
    buf_free(&ledger->records);
    buf_free(&ledger->calls);
    spec_free(&ledger->spec);
    free(ledger->by_digest);
}

static void enter_state(struct ledger *ledger, cordon_call *call, enum call_state state)
{
    call->state = state;
    TAILQ_INSERT_TAIL(&ledger->in_state[state], call, link);
    ledger->count_in_state[state]++;
}

static void move(struct ledger *ledger, cordon_call *call, enum call_state state)
{
    TAILQ_REMOVE(&ledger->in_state[call->state], call, link);
    ledger->count_in_state[call->state]--;
    enter_state(ledger, call, state);
}

void ledger_requeue(struct ledger *ledger, cordon_call *call)
{
    move(ledger, call, CALL_QUEUED);
}

static cordon_call **digest_slot(cordon_call **slots, size_t count, const uint8_t *digest)
{
    size_t at;
    for (memcpy(&at, digest, sizeof(at));; at++) {
        cordon_call **slot = &slots[at & (count - 1)];
        if (!*slot || memcmp((*slot)->digest, digest, CALL_DIGEST_BYTES) == 0)
            return slot;
    }
}

static bool reserve_digest_slot(struct ledger *ledger)
{
    if (ledger_call_count(ledger) < ledger->digest_slots / 2)
        return true;
    size_t count = MAX(ledger->digest_slots * 2, 16U);
    cordon_call **slots = calloc(count, sizeof(cordon_call *));
    if (!slots)
        return false;
    for (size_t i = 0; i < ledger->digest_slots; i++)
        if (ledger->by_digest[i])
            *digest_slot(slots, count, ledger->by_digest[i]->digest) = ledger->by_digest[i];
    free(ledger->by_digest);
    ledger->by_digest = slots;
    ledger->digest_slots = count;
    return true;
}

static EVP_MD *sha256;

/* EVP_sha256() would have OpenSSL look the algorithm up at every use, which takes the most time. */
static void fetch_sha256(void)
{
    sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
}

static bool hash(const struct buf *input, uint8_t out[CALL_DIGEST_BYTES])
{
    uint8_t whole[EVP_MAX_MD_SIZE];
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fetch_sha256);
    if (input->failed ||
        !EVP_Digest(input->data, input->len, whole, NULL, sha256 ?: EVP_sha256(), NULL))
        return false;
    memcpy(out, whole, CALL_DIGEST_BYTES);
    return true;
}

/*
 * A key comes from what the call is, not from its position. Two resumes of one self-contained token
 * can order their calls differently, or make different ones: the same call must still get the same
 * key, and a different call never.
 */
static bool derive_key(struct ledger *ledger, cordon_call *call)
{
    auto_buf struct buf text = { 0 };
    buf_add(&text, ledger->spec.id, sizeof(ledger->spec.id));
    record_encode(&text, call->request);
    if (!reserve_digest_slot(ledger) || !hash(&text, call->digest))
        return false;
    cordon_call **slot = digest_slot(ledger->by_digest, ledger->digest_slots, call->digest);
    call->previous_identical = *slot;
    call->occurrence = *slot ? (*slot)->occurrence + 1 : 0;

    uint8_t key[CALL_DIGEST_BYTES];
    buf_truncate(&text, 0);
    buf_add(&text, call->digest, sizeof(call->digest));
    buf_add_u32(&text, call->occurrence);
    if (!hash(&text, key))
        return false;
    hex_encode(call->key, key, sizeof(key));
    *slot = call;
    return true;
}

static int read_module_name(struct reader *in, char before, char **name)
{
    auto_buf struct buf scratch = { 0 };
    struct span text;
    if (!json_accept(in, before) || !json_read_string(in, &scratch, &text))
        return scratch.failed ? -ENOMEM : -EBADMSG;
    auto_buf struct buf clean = { 0 };
    text_add_clean(&clean, text);
    return clean.failed || !(*name = span_copy(buf_span(&clean))) ? -ENOMEM : 0;
}

static int read_module_names(cordon_call *call)
{
    struct reader in = { call->request->text[TEXT_ARGUMENTS] };
    if (call->request->kind < CALL_RESOLVE || reader_done(&in))
        return 0;
    int rc = read_module_name(&in, '[', &call->specifier);
    if (rc == 0 && call->request->kind == CALL_RESOLVE)
        rc = read_module_name(&in, ',', &call->importer);
    return rc == 0 && !json_accept(&in, ']') ? -EBADMSG : rc;
}

static int add_call(struct ledger *ledger, const struct record *request)
{
    auto_with(call_free) cordon_call *call = calloc(1, sizeof(*call));
    if (!call)
        return -ENOMEM;
    call->hold_fd = -1;
    if (!buf_reserve(&ledger->calls, sizeof(cordon_call *)))
        return -ENOMEM;
    call->request = request;
    call->doubt = ledger->restored_ms ? DOUBT_ALWAYS : DOUBT_NONE;
    call->index = ledger_call_count(ledger) + 1;
    int rc = read_module_names(call);
    if (rc < 0)
        return rc;
    if (!derive_key(ledger, call))
        return -ENOMEM;
    buf_add(&ledger->calls, &call, sizeof(cordon_call *));
    enter_state(ledger, take_pointer(&call), CALL_QUEUED);
    return 0;
}

void interruption_id_format(char id[INTERRUPTION_ID_SIZE], const cordon_call *call, uint32_t nth)
{
    snprintf(id, INTERRUPTION_ID_SIZE, "%u-%u-%.16s", call->index, nth, call->key);
}

static void note_resolution(cordon_call *call, const struct record *record)
{
    /* To say what a restore has lost, or to answer a function's own question, is no approval. */
    uint8_t kind = call->interruption->kind;
    if (kind == CORDON_INTERRUPTION_UNKNOWN_OUTCOME && call->doubt != DOUBT_NONE)
        call->doubt = DOUBT_NONE;
    else if (kind != CORDON_INTERRUPTION_HOST)
        call->approved = true;
    if (record->text[TEXT_VALUE].len)
        call->resolution = record->text[TEXT_VALUE].data;
}

static int update_call(struct ledger *ledger, const struct record *record)
{
    cordon_call *call = ledger_call(ledger, record->call);
    if (!call || !(moves[record->type].from & FROM(call->state)))
        return -EBADMSG;
    move(ledger, call, moves[record->type].to);
    call->was_cut_off = false;

    if (record->type == RECORD_STARTED) {
        call->started = true;
    } else if (record->type == RECORD_INTERRUPTED) {
        call->interruption = record;
        call->asked_in_pause = ledger->pauses + 1;
        call->interruption_count = MAX(call->interruption_count, ledger->numbered_from) + 1;
        interruption_id_format(call->interruption_id, call, call->interruption_count);
    } else if (record->type == RECORD_RESOLVED) {
        note_resolution(call, record);
    } else if (record->type == RECORD_FULFILLED || record->type == RECORD_REJECTED) {
        call->outcome = record;
    }
    return 0;
}

static void note_pause(struct ledger *ledger)
{
    ledger->pauses++;
    ledger->last_pause_end = ledger_record_count(ledger);
    cordon_call *call;
    TAILQ_FOREACH(call, &ledger->in_state[CALL_RUNNING], link)
        call->was_cut_off = true;
}

/*
 * People may still hold tokens and ids from the part that was lost. So the numbers jump, by an
 * amount that differs between two restores of one backup, and none of those names a new question.
 */
static void note_restore(struct ledger *ledger, uint64_t restored_ms)
{
    ledger->restored_ms = restored_ms;
    ledger->pauses += MIN_SKIPPED_NUMBERS + (uint32_t)(restored_ms % SKIPPED_NUMBERS_RANGE);
    ledger->numbered_from = ledger->pauses;
    for (uint32_t index = 1; index <= ledger_call_count(ledger); index++) {
        cordon_call *call = ledger_call(ledger, index);
        if (call->state == CALL_INTERRUPTED) {
            call->doubt = DOUBT_ALWAYS;
            move(ledger, call, CALL_QUEUED);
        } else if (!call->outcome && call->doubt == DOUBT_NONE) {
            call->doubt = DOUBT_UNLESS_IDEMPOTENT;
        }
    }
}

int ledger_append(struct ledger *ledger, const struct record *record)
{
    if (ledger->end)
        return -EBADMSG;
    auto_free struct record *copy = record_copy(record);
    if (!copy || !buf_reserve(&ledger->records, sizeof(struct record *)))
        return -ENOMEM;

    int rc = 0;
    if (copy->type == RECORD_CALL)
        rc = add_call(ledger, copy);
    else if (moves[copy->type].from)
        rc = update_call(ledger, copy);
    if (rc < 0)
        return rc;
    record = take_pointer(&copy);
    buf_add(&ledger->records, &record, sizeof(struct record *));

    ledger->clock_us = MAX(ledger->clock_us, record->moment.clock_us);
    for (size_t i = 0; i < RECORD_MAX_TEXTS; i++)
        ledger->text_bytes += record->text[i].len;
    ledger->timer_firings += record->type == RECORD_TIMER;
    if (record->type == RECORD_PAUSED)
        note_pause(ledger);
    else if (record->type == RECORD_RESTORED)
        note_restore(ledger, record->moment.wall_ms);
    else if (record->type == RECORD_COMPLETED || record->type == RECORD_FAILED)
        ledger->end = record;
    return 0;
}

const char *ledger_state_name(const struct ledger *ledger)
{
    if (ledger->end)
        return ledger->end->type == RECORD_COMPLETED ? "completed" : "failed";
    return ledger_is_paused(ledger) ? "paused" : "running";
}

void ledger_encode(struct buf *out, const struct ledger *ledger, size_t first)
{
    for (size_t at = first; at < ledger_record_count(ledger); at++)
        record_encode(out, ledger_record(ledger, at));
}

int ledger_read(struct ledger *ledger, struct span bytes)
{
    struct reader in = { bytes };
    int rc = spec_read(&ledger->spec, &in);
    while (rc == 0 && !reader_done(&in)) {
        struct record record;
        rc = record_decode(&in, &record);
        if (rc == 0)
            rc = ledger_append(ledger, &record);
    }
    return rc;
}
