/* Reading a network log: merging its files, choosing its tail, and counting what is left out. */
#include "sandbox/network_log_files.h"

#include <inttypes.h>

enum {
    /* Of each main file, for the latest entries. A thousand usual ones fit several times. */
    TAIL_BYTES = 1024 * 1024,
    /* A shorter tail has only the latest entries. */
    MIN_TAIL_WITH_PROTECTED = 10,
    MAX_REASON_BYTES = 200
};

const char *const log_omitted_keys[CATEGORY_COUNT] = { "omitted", "omittedDenied",
                                                       "omittedApproved", "omittedInjected" };

/* Where an entry is. Only those that are to be shown are parsed. */
struct place {
    uint64_t number; /* Zero if release 0.1.0 wrote it. */
    off_t offset;
    uint8_t category, age;
    bool is_chosen;
};

struct open_log {
    FILE *files[CATEGORY_COUNT][AGE_COUNT];
    struct buf places;
    struct log_totals last; /* Of the latest entry. */
    char *line;
    size_t line_size;
    void (*visit)(const json_t *entry, void *data);
    void *data;
};

static void reader_free(struct open_log *reader)
{
    for (size_t category = 0; category < CATEGORY_COUNT; category++)
        for (size_t age = 0; age < AGE_COUNT; age++)
            log_close(&reader->files[category][age]);
    buf_free(&reader->places);
    free(reader->line);
}

/* Empty at the end. */
static struct span read_line(struct open_log *reader, FILE *file)
{
    ssize_t len = getline(&reader->line, &reader->line_size, file);
    return len > 0 ? (struct span){ reader->line, (size_t)len } : span_of("");
}

static bool is_json(struct span line)
{
    json_auto_t *entry = json_loadb(line.data, line.len, 0, NULL);
    return json_is_object(entry);
}

static void index_file(struct open_log *reader, enum log_category category, enum log_age age,
                       struct log_query query)
{
    FILE *file = reader->files[category][age];
    bool is_tail = query.limit && !query.from;
    if (is_tail && category == CATEGORY_ANY && fseeko(file, -TAIL_BYTES, SEEK_END) == 0)
        read_line(reader, file);

    off_t offset = ftello(file);
    for (struct span line; (line = read_line(reader, file)).len; offset += (off_t)line.len) {
        struct log_totals totals = { 0 };
        if (!log_read_totals(line, &totals) && (query.from || category != CATEGORY_ANY))
            continue;
        /* A line that a crash has cut has no totals either, and must not take a place in a tail. */
        if (!totals.of[CATEGORY_ANY] && is_tail && !is_json(line))
            continue;
        struct place place = { totals.of[CATEGORY_ANY], offset, (uint8_t)category, (uint8_t)age };
        buf_add(&reader->places, &place, sizeof(place));
        if (place.number > reader->last.of[CATEGORY_ANY])
            reader->last = totals;
    }
}

/* Of two copies, the protected one comes first. */
static int compare_places(const void *one, const void *other)
{
    const struct place *a = one, *b = other;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    if (a->category != b->category)
        return b->category - a->category;
    if (a->age != b->age)
        return b->age - a->age;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static void merge_places(struct buf *all)
{
    struct place *places = buf_items(all, struct place);
    size_t count = buf_count(all, struct place), kept = 0;
    if (!count)
        return;

    qsort(places, count, sizeof(*places), compare_places);
    for (size_t i = 0; i < count; i++)
        if (!kept || !places[i].number || places[i].number != places[kept - 1].number)
            places[kept++] = places[i];
    buf_truncate(all, kept * sizeof(*places));
}

/*
 * The main files come last, or a protected entry that was added meanwhile would seem to follow a
 * gap. The ages are in the order in which files move, so that a rotation meanwhile hides none.
 */
static int index_log(struct open_log *reader, int logs_fd, const struct log_name *log,
                     struct log_query query, struct error *err)
{
    for (enum log_category category = CATEGORY_COUNT; category-- > 0;) {
        for (enum log_age age = 0; age < AGE_COUNT; age++) {
            struct log_name name = log_file(log, category, age);
            FILE *file = log_open_for_reading(logs_fd, &name);
            if (!file && errno == ENOENT)
                continue;
            if (!file)
                return fail_errno(err, -errno, "cannot read the log %s", name.text);

            reader->files[category][age] = file;
            index_file(reader, category, age, query);
            if (ferror(file))
                return fail(err, -EIO, "cannot read the log %s", name.text);
        }
    }
    if (reader->places.failed)
        return fail_memory(err);
    merge_places(&reader->places);
    return 0;
}

/* NULL for a line that was cut. */
static json_t *load_entry(struct open_log *reader, const struct place *place,
                          struct log_totals *totals)
{
    FILE *file = reader->files[place->category][place->age];
    if (fseeko(file, place->offset, SEEK_SET) < 0)
        return NULL;

    struct span line = read_line(reader, file);
    json_t *entry = json_loadb(line.data, line.len, 0, NULL);
    if (entry && log_read_totals(line, totals)) {
        json_object_del(entry, "totals");
        json_object_set_new(entry, "number", json_integer((json_int_t)place->number));
    }
    return entry;
}

static struct span text_of(const json_t *entry, enum log_field field)
{
    return span_of(json_string_value(json_object_get(entry, log_keys[field])));
}

static void count_entry(struct log_totals *totals, const json_t *entry)
{
    enum log_category category = log_categorise(
        text_of(entry, LOG_KIND), text_of(entry, LOG_VERDICT), text_of(entry, LOG_REASON));
    totals->of[CATEGORY_ANY]++;
    if (category != CATEGORY_ANY)
        totals->of[category]++;
}

/* Tells of the entries that `all` has and `shown` has not, if any, at the time of `next`. */
static void visit_omission(const struct open_log *reader, const struct log_totals *all,
                           const struct log_totals *shown, const json_t *next)
{
    uint64_t counts[CATEGORY_COUNT];
    for (size_t i = 0; i < CATEGORY_COUNT; i++)
        counts[i] = all->of[i] - MIN(all->of[i], shown->of[i]);
    if (!counts[CATEGORY_ANY])
        return;

    char reason[MAX_REASON_BYTES];
    snprintf(reason, sizeof(reason),
             "left out: %" PRIu64 ", of which %" PRIu64 " denied, %" PRIu64 " approved and %" PRIu64
             " injected",
             counts[CATEGORY_ANY], counts[CATEGORY_DENIED], counts[CATEGORY_APPROVED],
             counts[CATEGORY_INJECTED]);
    json_int_t time_ms = json_integer_value(json_object_get(next, "timeMs"));
    json_auto_t *entry = json_pack("{si sI ss ss ss}", "v", LOG_FORMAT_VERSION, "timeMs", time_ms,
                                   log_keys[LOG_KIND], "log", log_keys[LOG_VERDICT], "omit",
                                   log_keys[LOG_REASON], reason);
    for (size_t i = 0; i < CATEGORY_COUNT; i++)
        json_object_set_new(entry, log_omitted_keys[i], json_integer((json_int_t)counts[i]));
    if (entry)
        reader->visit(entry, reader->data);
}

/* Each gap gets a count of its own, which comes with the entry after it, and so beyond a limit. */
static void visit_in_order(struct open_log *reader, struct log_query query)
{
    struct place *places = buf_items(&reader->places, struct place);
    size_t count = buf_count(&reader->places, struct place), start = 0;
    while (start < count && places[start].number < query.from)
        start++;

    struct log_totals shown = { 0 };
    if (start)
        json_decref(load_entry(reader, &places[start - 1], &shown));
    size_t end = query.limit ? MIN(count, start + query.limit) : count;
    for (size_t i = start; i < end; i++) {
        struct log_totals totals = { 0 };
        json_auto_t *entry = load_entry(reader, &places[i], &totals);
        if (!entry)
            continue;
        if (places[i].number) {
            count_entry(&shown, entry);
            visit_omission(reader, &totals, &shown, entry);
            shown = totals;
        }
        reader->visit(entry, reader->data);
    }
}

/* Chooses the next of a category from one end. `*passed` is how far from that end it has come. */
static bool choose_next(struct place *places, size_t count, enum log_category category,
                        bool is_from_end, size_t *passed)
{
    while (*passed < count) {
        struct place *place = &places[is_from_end ? count - 1 - *passed : *passed];
        ++*passed;
        if (place->category == category && !place->is_chosen) {
            place->is_chosen = true;
            return true;
        }
    }
    return false;
}

/* Each category gets its turn, for its earliest and its latest. Returns how many it chose. */
static size_t choose_protected(struct place *places, size_t count, size_t most)
{
    size_t passed[CATEGORY_COUNT][2] = { 0 };
    size_t chosen = 0, chosen_before;
    do {
        chosen_before = chosen;
        for (size_t end = 0; end < 2; end++)
            for (enum log_category category = CATEGORY_DENIED;
                 category < CATEGORY_COUNT && chosen < most; category++)
                chosen += choose_next(places, count, category, end, &passed[category][end]);
    } while (chosen > chosen_before);
    return chosen;
}

/* Half of the room is for the latest. Protected entries come next, and then more of the latest. */
static void choose_tail(struct place *places, size_t count, size_t room, bool protects)
{
    size_t latest = MIN(count, protects ? (room + 1) / 2 : room);
    for (size_t i = count - latest; i < count; i++)
        places[i].is_chosen = true;

    room -= latest;
    room -= choose_protected(places, count, room);
    for (size_t i = count; room && i-- > 0;) {
        room -= !places[i].is_chosen;
        places[i].is_chosen = true;
    }
}

/* One count comes first, for all that the tail leaves out. */
static int visit_tail(struct open_log *reader, size_t limit, struct error *err)
{
    size_t count = buf_count(&reader->places, struct place), numbered = 0;
    buf_each(&reader->places, const struct place, place)
        numbered += place->number != 0;
    bool protects = limit >= MIN_TAIL_WITH_PROTECTED;
    bool is_whole = count <= limit && numbered == reader->last.of[CATEGORY_ANY];
    bool has_count = protects && numbered && !is_whole;
    choose_tail(buf_items(&reader->places, struct place), count, limit - has_count, protects);

    json_auto_t *entries = json_array();
    struct log_totals shown = { 0 }, ignored;
    buf_each(&reader->places, const struct place, place) {
        json_t *entry = place->is_chosen ? load_entry(reader, place, &ignored) : NULL;
        if (entry && place->number)
            count_entry(&shown, entry);
        if (entry && json_array_append_new(entries, entry) < 0)
            return fail_memory(err);
    }

    if (has_count)
        visit_omission(reader, &reader->last, &shown, json_array_get(entries, 0));
    for (size_t i = 0; i < json_array_size(entries); i++)
        reader->visit(json_array_get(entries, i), reader->data);
    return 0;
}

int network_log_read(int logs_fd, const struct log_name *name, struct log_query query,
                     void (*visit)(const json_t *entry, void *data), void *data, struct error *err)
{
    auto_with(reader_free) struct open_log reader = { .visit = visit, .data = data };
    int rc = index_log(&reader, logs_fd, name, query, err);
    if (rc < 0)
        return rc;
    if (query.limit && !query.from)
        return visit_tail(&reader, query.limit, err);

    visit_in_order(&reader, query);
    return 0;
}
