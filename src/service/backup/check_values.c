/* The checks of what the store holds and does not read itself: sealed values and ledgers. */
#include "script/ledger.h"
#include "service/backup/check.h"
#include "service/sealed.h"
#include "store/contents.h"

static void open_sealed(struct span what, struct span sealed, void *faults)
{
    auto_document struct document document = { 0 };
    struct error why;
    if (document_unseal(sealed, &document, &why) < 0)
        fault_add(faults, "%.*s does not open: %s", SPAN_ARGS(what), why.message);
}

int check_sealed(const struct checker *checker, struct buf *faults, struct error *err)
{
    return contents_visit_sealed(checker->store, open_sealed, faults, err);
}

/* NULL if nothing is. */
static const char *what_is_wrong(const struct stored_ledger *stored)
{
    if (stored->loss.message[0])
        return stored->loss.message;

    auto_with(ledger_free) struct ledger ledger;
    ledger_init(&ledger);
    int rc = ledger_read(&ledger, buf_span(&stored->bytes));
    if (rc == -EPROTO)
        return "its ledger needs a later Cordon";
    if (rc < 0)
        return rc == -ENOMEM ? "its ledger does not fit in memory" : "its ledger is damaged";

    struct span id = { (const char *)ledger.spec.id, RUN_ID_BYTES };
    if (!span_equal(id, buf_span(&stored->id)))
        return "its ledger is another run's";
    if (ledger.pauses != stored->pauses || strcmp(ledger_state_name(&ledger), stored->state) != 0)
        return "its ledger does not end where its row says";
    return NULL;
}

int check_ledgers(const struct checker *checker, struct buf *faults, struct error *err)
{
    auto_with(stored_ledger_free) struct stored_ledger stored = { 0 };
    int rc;
    while ((rc = contents_next_ledger(checker->store, &stored, err)) == 1) {
        const char *fault = what_is_wrong(&stored);
        if (fault)
            fault_add(faults, "run %s: %s", stored.run, fault);
    }
    return rc;
}
