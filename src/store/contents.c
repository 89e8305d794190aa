#include "store/contents.h"

#include "base/home.h"
#include "store/database.h"
#include "store/ledgers.h"

/* False if the text does not fit, or has a NUL. */
static bool copy_whole(char *to, size_t size, struct span text)
{
    snprintf(to, size, "%.*s", SPAN_ARGS(text));
    return strlen(to) == text.len;
}

static bool is_sandbox_id(const char *id, bool only_lasting)
{
    struct error ignored;
    return only_lasting ? name_check(id, &ignored) == 0 : !strchr(id, '/');
}

static bool read_file(sqlite3_stmt *row, bool only_lasting, struct named_file *file)
{
    *file = (struct named_file){ .size_bytes = database_number(row, 3) };
    COPY_SPAN(file->folder, database_column(row, 0));
    if (!copy_whole(file->name, sizeof(file->name), database_column(row, 1)) ||
        !copy_whole(file->sandbox, sizeof(file->sandbox), database_column(row, 2)))
        return false;
    if (strcmp(file->folder, PINS_FOLDER) == 0)
        return is_digest(file->name);

    char id[ID_SIZE];
    bool is_disk = strcmp(file->folder, DISKS_FOLDER) == 0;
    return id_parse(file->name, "", id) && (!is_disk || is_sandbox_id(file->sandbox, only_lasting));
}

int contents_list_files(struct cordon_store *store, bool only_lasting, struct buf *out,
                        struct error *err)
{
    const char *sql =
        "WITH listed AS (SELECT * FROM sandboxes WHERE disk IS NOT NULL AND"
        " (NOT ? OR (" IS_LASTING_SANDBOX ")))"
        " SELECT '" DISKS_FOLDER "', disk, id, disk_bytes FROM listed"
        " UNION SELECT '" SNAPSHOTS_FOLDER "', id, '', disk_bytes FROM snapshots"
        " UNION SELECT '" VOLUMES_FOLDER "', id, '', size_bytes FROM volumes"
        " UNION SELECT '" PINS_FOLDER "', image, '', 0 FROM listed"
        " UNION SELECT '" PINS_FOLDER "', image, '', 0 FROM images WHERE image NOTNULL"
        " UNION SELECT '" PINS_FOLDER "', image, '', 0 FROM snapshots ORDER BY 1, 2";
    auto_statement sqlite3_stmt *row = database_prepare(store, sql, "i", (int64_t)only_lasting);
    int rc;
    while ((rc = database_step(store, row, err)) == 1) {
        struct named_file file;
        if (!read_file(row, only_lasting, &file))
            return fail(err, ERR_DAMAGED, "the row for %s/%s has a name that is not valid",
                        file.folder, file.name);
        buf_add(out, &file, sizeof(file));
    }
    return out->failed ? fail_memory(err) : rc;
}

int contents_visit_sealed(struct cordon_store *store, sealed_value_fn *visit, void *data,
                          struct error *err)
{
    const char *sql =
        "SELECT * FROM (SELECT 'the policy of sandbox ' || id, policy AS sealed FROM sandboxes"
        " UNION ALL SELECT 'the environment of sandbox ' || id, environment FROM sandboxes"
        " UNION ALL SELECT 'the policy of snapshot ' || id, policy FROM snapshots"
        " UNION ALL SELECT 'the default policy of tenant ' || name, default_policy FROM tenants"
        " UNION ALL SELECT 'the ceiling of tenant ' || name, policy FROM tenants)"
        " WHERE length(sealed) > 0";
    auto_statement sqlite3_stmt *row = database_prepare(store, sql, "");
    int rc;
    while ((rc = database_step(store, row, err)) == 1)
        visit(database_column(row, 0), database_column(row, 1), data);
    return rc;
}

int contents_next_ledger(struct cordon_store *store, struct stored_ledger *ledger,
                         struct error *err)
{
    const char *sql = "SELECT serial, coalesce(id, lower(hex(ledger))), ledger_state, pauses,"
                      " ledger FROM runs WHERE serial > ? AND (+ledger IS NOT NULL OR"
                      " +tenant IS NULL OR +state = 'paused') ORDER BY serial LIMIT 1";
    auto_transaction struct transaction moment = store_begin_reading(store);
    auto_statement sqlite3_stmt *row = database_prepare(store, sql, "i", ledger->serial);
    int rc = database_step(store, row, err);
    if (rc <= 0)
        return rc;

    stored_ledger_free(ledger);
    *ledger = (struct stored_ledger){ database_number(row, 0), .pauses = database_number(row, 3) };
    COPY_SPAN(ledger->run, database_column(row, 1));
    COPY_SPAN(ledger->state, database_column(row, 2));
    buf_add_span(&ledger->id, database_column(row, 4));
    if (ledger->id.failed)
        return fail_memory(err);

    uint64_t expires_ms;
    int parts =
        ledger_rows_load(store, buf_span(&ledger->id), &ledger->bytes, &expires_ms, &ledger->loss);
    if (parts == 0)
        error_format(&ledger->loss, 0, "its ledger is missing");
    return 1;
}

void stored_ledger_free(struct stored_ledger *ledger)
{
    buf_free(&ledger->id);
    buf_free(&ledger->bytes);
}
