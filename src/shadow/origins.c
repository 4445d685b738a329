#include "shadow/origins.h"

#include "expr/constant_log.h"
#include "shadow/core/scheduler.h"
#include "support/bits.h"

enum {
    LAYER_TERMS = 3,       // products of two stored numbers that make a sum a layer's
    LOOSE_LAYER_TERMS = 8, // and products of one with a number from nowhere
    SHORT_FILL = 3,
    LONG_FILL = 32, // a vector spilled to the stack is shorter
    WORDS_FOR_PAGE_NAME = 64,
    CHUNK_WORDS = 64,
    DEAD_STACK = 1 << 20,
};

// What we know of a constant.
typedef struct {
    uint32_t batch; // plus one
    uint8_t terms;
    bool follows_layer, is_zero;
} Fact;

// A page as it was at the last scan.
typedef struct {
    Tag first_name;
    uint32_t bits[PAGE_WORDS];
    Tag tags[PAGE_WORDS];
} ScannedPage;

struct Tracker {
    LIST(Fact *) facts;         // by block of tags; NULL where nothing is known
    Map scanned_pages;          // by page number
    Map batch_ends;             // the number of the newest batch that ends at an address
    LIST(uint32_t) large_reads; // batches whose words keep the names of their pages
    Tag next_constant;
    size_t next_block;
    uint32_t ones[PAGE_WORDS];
    bool failed;
};

static Fact fact_of(const Tracker *tracker, Tag tag) {
    size_t block = tag / TAG_BLOCK;
    return block < tracker->facts.count && tracker->facts.items[block]
               ? tracker->facts.items[block][tag % TAG_BLOCK]
               : (Fact){0};
}

static void set_fact(Tracker *tracker, Tag tag, Fact fact) {
    size_t block = tag / TAG_BLOCK;
    while (!tracker->failed && tracker->facts.count <= block)
        tracker->failed = !list_push(&tracker->facts, NULL);
    if (!tracker->failed && !tracker->facts.items[block])
        tracker->failed = !(tracker->facts.items[block] = calloc(TAG_BLOCK, sizeof(Fact)));
    if (!tracker->failed)
        tracker->facts.items[block][tag % TAG_BLOCK] = fact;
}

static bool has_tracker(Origins *origins) {
    if (origins->tracker)
        return true;
    origins->tracker = calloc(1, sizeof *origins->tracker);
    for (size_t i = 0; origins->tracker && i < PAGE_WORDS; i++)
        origins->tracker->ones[i] = bits_of_float(1);
    return origins->tracker;
}

static bool is_healthy(const Origins *origins, Error *error) {
    return machine_has_room(origins->machine, error) &&
           (!origins->tracker->failed || error_no_memory(error));
}

static void note_use(Origins *origins, Fact fact, uint32_t time) {
    if (fact.batch && origins->batches.items[fact.batch - 1].used_at == NEVER)
        origins->batches.items[fact.batch - 1].used_at = time;
}

static Source source_of(const Origins *origins, Tag tag) {
    const Tracker *tracker = origins->tracker;
    const Formula *formula = &origins->machine->formula;
    Fact fact = fact_of(tracker, tag);
    if (fact.follows_layer || fact.batch)
        return (Source){fact.follows_layer ? SOURCE_LAYER : SOURCE_BATCH, fact.batch - 1,
                        fact.is_zero, 0};
    uint64_t address = formula_address(formula, tag);
    for (size_t i = tracker->large_reads.count; i-- > 0;) {
        const Batch *batch = &origins->batches.items[tracker->large_reads.items[i]];
        if (address - batch->address < batch->size)
            return (Source){SOURCE_BATCH, tracker->large_reads.items[i], false, 0};
    }
    bool is_blank = formula->constants.items[tag / TAG_BLOCK].words == tracker->ones;
    return (Source){is_blank ? SOURCE_UNWRITTEN : SOURCE_IMAGE, 0, is_blank, address};
}

// How many of the factors are stored numbers. 0 for what is no product, or a square.
static int stored_factors(const Formula *formula, Tag tag) {
    if (formula_op(formula, tag) != EXPR_MUL)
        return 0;
    Expr product = formula_expr(formula, tag);
    return product.a == product.b ? 0
                                  : (formula_address(formula, product.a) != 0) +
                                        (formula_address(formula, product.b) != 0);
}

static void note_sum(Origins *origins, Expr sum, Fact *fact) {
    const Formula *formula = &origins->machine->formula;
    Tracker *tracker = origins->tracker;
    int terms = fact_of(tracker, sum.a).terms + fact_of(tracker, sum.b).terms;
    fact->terms = (uint8_t)min_of(terms, UINT8_MAX);
    fact->follows_layer |= terms >= LOOSE_LAYER_TERMS;
    for (int side = 0; terms >= LAYER_TERMS && side < 2; side++) {
        Tag term = side ? sum.b : sum.a;
        if (stored_factors(formula, term) < 2)
            continue;
        Expr product = formula_expr(formula, term);
        fact->follows_layer = true;
        tracker->failed |=
            !list_push(&origins->products,
                       (Product){{source_of(origins, product.a), source_of(origins, product.b)}});
    }
}

// Products with zeros would vanish. The page keeps its bytes, and only their names change value.
// Pages that are borrowed from a mapped file are not blank.
static void make_blank_pages_count(Tracker *tracker, Machine *machine) {
    for (; tracker->next_block < machine->formula.constants.count; tracker->next_block++) {
        ConstantBlock *block = &machine->formula.constants.items[tracker->next_block];
        if (block->words == machine->memory.zeros || block->viewed)
            block->words = tracker->ones;
    }
}

bool origins_scan_arithmetic(Origins *origins, uint32_t time, Error *error) {
    if (!has_tracker(origins))
        return error_no_memory(error);
    Tracker *tracker = origins->tracker;
    Formula *formula = &origins->machine->formula;
    for (Expr expression; constant_log_next(formula, &tracker->next_constant, &expression);) {
        Tag tag = tracker->next_constant - 1;
        if (expression.c == EXPR_WORD)
            continue;
        Fact a = fact_of(tracker, expression.a);
        Fact b = fact_of(tracker, expression.b);
        Fact fact = {.follows_layer = a.follows_layer || b.follows_layer};
        if (expression.c == EXPR_ADD) {
            note_sum(origins, expression, &fact);
        } else if (expression.c == EXPR_MUL) {
            fact.terms = stored_factors(formula, tag) > 0;
            note_use(origins, a, time);
            note_use(origins, b, time);
        }
        if (fact.terms || fact.follows_layer)
            set_fact(tracker, tag, fact);
    }
    formula->expression_count = 0;
    make_blank_pages_count(tracker, origins->machine);
    return is_healthy(origins, error);
}

static bool looks_like_float(uint32_t bits) {
    uint32_t exponent = bits >> 23 & 0xff;
    return bits << 1 == 0 || (exponent > 127 - 40 && exponent < 127 + 40);
}

// Returns the batch's number plus one.
static uint32_t add_to_batch(Origins *origins, Batch more) {
    Tracker *tracker = origins->tracker;
    for (size_t i = 0; i < origins->staging_count; i++)
        more.is_staging |= more.address - origins->staging[i].address < origins->staging[i].size;
    const MapValue *known = map_find(&tracker->batch_ends, more.address);
    size_t number = known ? known->number : origins->batches.count;
    Batch *batch = known ? &origins->batches.items[number] : NULL;
    if (known && batch->address + batch->size == more.address && batch->maker == more.maker &&
        batch->file == more.file && batch->is_staging == more.is_staging &&
        batch->used_at == NEVER) {
        batch->size += more.size;
        batch->made_at = more.made_at;
    } else {
        number = origins->batches.count;
        tracker->failed |= !list_push(&origins->batches, more);
    }
    MapValue *end =
        tracker->failed ? NULL : map_insert(&tracker->batch_ends, more.address + more.size);
    tracker->failed |= !end;
    if (end)
        end->number = number;
    return end ? (uint32_t)number + 1 : 0;
}

// A name has the value 1, whatever the word holds, so that no product with it vanishes.
static void name_words(Origins *origins, Page *page, size_t begin, size_t end, Batch batch) {
    Tracker *tracker = origins->tracker;
    Machine *machine = origins->machine;
    uint64_t base = page->number * PAGE_BYTES;
    batch.address = base + 4 * begin;
    batch.size = 4 * (end - begin);
    uint32_t number = add_to_batch(origins, batch);
    Tag first = end - begin >= WORDS_FOR_PAGE_NAME
                    ? formula_name_page(&machine->formula, base, tracker->ones, true)
                    : TAG_ZERO;
    for (size_t i = begin; i < end; i++) {
        Word word = page_word(page, i);
        Fact fact = fact_of(tracker, word.count ? TAG_ZERO : word.tag);
        Tag name = first ? first + (Tag)i
                         : formula_name_word(&machine->formula, base + 4 * i, tracker->ones[0]);
        set_fact(tracker, name,
                 (Fact){number, fact.terms, fact.follows_layer, word.bits << 1 == 0});
        word = word_of(word.bits, name);
        memory_store_word(&machine->memory, base + 4 * i, &word, 0);
    }
}

static size_t fill_length(const Page *page, size_t index) {
    size_t begin = index;
    size_t end = index + 1;
    while (begin > 0 && end - begin < LONG_FILL && page->tags[begin - 1] == page->tags[index])
        begin--;
    while (end < PAGE_WORDS && end - begin < LONG_FILL && page->tags[end] == page->tags[index])
        end++;
    return end - begin;
}

// Whether a word that has changed is a new number rather than a copy.
static bool is_made(Origins *origins, const Page *page, size_t index, uint32_t time) {
    const Formula *formula = &origins->machine->formula;
    Word word = page_word(page, index);
    if (word_is_dynamic(&word))
        return false;
    if (word.count != 0 || formula_op(formula, word.tag) != EXPR_WORD)
        return true;
    if (word.tag <= TAG_UNNAMED || !looks_like_float(word.bits))
        return looks_like_float(word.bits);
    Fact fact = fact_of(origins->tracker, word.tag);
    uint64_t from = formula_address(formula, word.tag);
    if (!fact.batch)
        return from == 0 || from == page->number * PAGE_BYTES + 4 * index ||
               fill_length(page, index) >= SHORT_FILL;
    note_use(origins, fact, time);
    return origins->batches.items[fact.batch - 1].is_staging ||
           fill_length(page, index) >= LONG_FILL;
}

static ScannedPage *scanned_page_of(Origins *origins, const Page *page) {
    MapValue *entry = map_insert(&origins->tracker->scanned_pages, page->number);
    if (entry && !entry->pointer)
        entry->pointer = calloc(1, sizeof(ScannedPage));
    ScannedPage *scanned = entry ? entry->pointer : NULL;
    origins->tracker->failed |= !scanned;
    if (scanned && scanned->first_name != page->first_name) {
        scanned->first_name = page->first_name;
        for (Tag i = 0; i < PAGE_WORDS; i++)
            scanned->tags[i] = page->first_name + i;
        // A store that leaves a word its first name has not changed it.
        memcpy(scanned->bits, page->bytes, PAGE_BYTES);
    }
    return scanned;
}

static void note_scanned(ScannedPage *scanned, const Page *page, size_t index, size_t count) {
    memcpy(scanned->tags + index, page->tags + index, 4 * count);
    memcpy(scanned->bits + index, page->bytes + 4 * index, 4 * count);
}

static bool has_changed(const ScannedPage *scanned, const Page *page, size_t index, size_t count) {
    return memcmp(scanned->tags + index, page->tags + index, 4 * count) != 0 ||
           memcmp(scanned->bits + index, page->bytes + 4 * index, 4 * count) != 0;
}

static void scan_page(Origins *origins, Page *page, Batch batch) {
    ScannedPage *scanned = page->tags ? scanned_page_of(origins, page) : NULL;
    if (!scanned)
        return;
    uint64_t stack = origins->machine->cpu.general[STACK_POINTER];
    bool is_new[PAGE_WORDS + 1] = {0};
    size_t lowest = PAGE_WORDS;
    size_t highest = 0;
    for (size_t chunk = 0; chunk < PAGE_WORDS; chunk += CHUNK_WORDS) {
        if (!has_changed(scanned, page, chunk, CHUNK_WORDS))
            continue;
        for (size_t i = chunk; i < chunk + CHUNK_WORDS; i++)
            if (has_changed(scanned, page, i, 1) && is_made(origins, page, i, batch.made_at))
                is_new[i] = stack - (page->number * PAGE_BYTES + 4 * i) - 1 >= DEAD_STACK;
        lowest = lowest < chunk ? lowest : chunk;
        highest = chunk + CHUNK_WORDS;
    }
    for (size_t begin = lowest, end; begin < highest; begin = end + 1) {
        for (end = begin; is_new[end];)
            end++;
        if (end > begin)
            name_words(origins, page, begin, end, batch);
    }
    if (lowest < highest)
        note_scanned(scanned, page, lowest, highest - lowest);
}

static void scan_pages(Origins *origins, Batch batch) {
    Memory *memory = &origins->machine->memory;
    memory_sort_touched(memory);
    for (size_t i = 0; i < memory->touched.count; i++)
        scan_page(origins, memory->touched.items[i], batch);
    for (size_t i = 0; i < memory->touched.count; i++)
        memory->touched.items[i]->is_touched = false;
    memory->touched.count = 0;
    memory->write_epoch++;
}

// Naming a page copies it, so the middle of a large read from a file is only remembered.
static void name_read(Origins *origins, Batch batch) {
    Memory *memory = &origins->machine->memory;
    uint64_t end = (batch.address + batch.size) / 4 * 4;
    bool is_large = batch.file != NO_FILE && batch.size > 2 * PAGE_BYTES;
    if (is_large)
        origins->tracker->failed |=
            !list_push(&origins->tracker->large_reads, (uint32_t)origins->batches.count) ||
            !list_push(&origins->batches, batch);
    for (uint64_t address = (batch.address + 3) / 4 * 4, next; address < end; address = next) {
        next = (uint64_t)min_of((int64_t)(address / PAGE_BYTES + 1) * PAGE_BYTES, (int64_t)end);
        if (is_large && next - address == PAGE_BYTES)
            continue;
        Word word = memory_load_word(memory, address, 0);
        if (word_is_dynamic(&word))
            continue;
        memory_store_word(memory, address, &word, 0);
        Page *page = memory_known_page(memory, address);
        ScannedPage *scanned = scanned_page_of(origins, page);
        size_t begin = address % PAGE_BYTES / 4;
        name_words(origins, page, begin, begin + (next - address) / 4, batch);
        if (scanned)
            note_scanned(scanned, page, begin, (next - address) / 4);
    }
}

static bool with_memory(Origins *origins, void (*job)(Origins *, Batch), Batch batch,
                        Error *error) {
    if (!has_tracker(origins))
        return error_no_memory(error);
    GUARDED(origins->machine, job(origins, batch));
    return is_healthy(origins, error);
}

bool origins_scan_stores(Origins *origins, uint32_t time, uint64_t maker, Error *error) {
    Batch batch = {.maker = maker, .made_at = time, .used_at = NEVER, .file = NO_FILE};
    return with_memory(origins, scan_pages, batch, error);
}

bool origins_note_read(Origins *origins, Batch batch, Error *error) {
    return with_memory(origins, name_read, batch, error);
}

void origins_free(Origins *origins) {
    Tracker *tracker = origins->tracker;
    list_free(&origins->batches);
    list_free(&origins->products);
    if (!tracker)
        return;
    for (size_t i = 0; i < tracker->facts.count; i++)
        free(tracker->facts.items[i]);
    for (size_t i = 0; i < tracker->scanned_pages.capacity; i++)
        free(tracker->scanned_pages.entries[i].value.pointer);
    list_free(&tracker->facts);
    list_free(&tracker->large_reads);
    map_free(&tracker->scanned_pages);
    map_free(&tracker->batch_ends);
    free(tracker);
    origins->tracker = NULL;
}
