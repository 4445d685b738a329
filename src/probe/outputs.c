#include "probe/outputs.h"

enum { MAX_CANDIDATES = 1 << 15 };

// Computed words that lie side by side, and whose last operation was of one kind.
typedef struct {
    MemoryRange range;
    Tag earliest;
} Stretch;

typedef LIST(Stretch) Stretches;

static Tag kind_of(Tag tag) {
    return tag & (FIRST_MARKER | MARKS_SUM);
}

static bool add_page(const FootPage *page, Stretches *stretches) {
    const Tag *tags = page->after;
    Tag differences = 0;
    Tag lowest = UINT32_MAX;
    for (size_t i = 0; i < PAGE_WORDS; i++) {
        differences |= tags[i] ^ tags[0];
        lowest = tags[i] < lowest ? tags[i] : lowest;
    }
    bool is_even = kind_of(differences) == 0;
    for (size_t i = 0, step = is_even ? PAGE_WORDS : 1; i < PAGE_WORDS; i += step) {
        Tag marker = is_even ? lowest : tags[i];
        uint64_t address = page->address + 4 * i;
        Stretch *last = list_last_or_null(stretches);
        if (marker < FIRST_MARKER)
            continue;
        if (last && last->range.address + last->range.size == address &&
            kind_of(last->earliest) == kind_of(marker)) {
            last->range.size += 4 * step;
            last->earliest = marker < last->earliest ? marker : last->earliest;
        } else if (!list_push(stretches, (Stretch){{address, 4 * step}, marker})) {
            return false;
        }
    }
    return true;
}

// Rows of one length are a tensor that is written into a part of a larger one. Just two are rather
// two tensors.
static size_t rows_end(const Stretches *stretches, size_t begin) {
    const Stretch *items = stretches->items;
    size_t end = begin + 1;
    while (end < stretches->count && items[end].range.size == items[begin].range.size &&
           kind_of(items[end].earliest) == kind_of(items[begin].earliest))
        end++;
    return end - begin > 2 ? end : begin + 1;
}

static bool take_rows(const Stretch *rows, size_t count, Output *output) {
    output->first_turns = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        if (!list_push(&output->words.ranges, rows[i].range))
            return false;
        output->words.count += rows[i].range.size / 4;
        if (marker_turns(rows[i].earliest) < output->first_turns)
            output->first_turns = marker_turns(rows[i].earliest);
    }
    return true;
}

size_t outputs_find(const Footprint *footprint, Output outputs[MAX_OUTPUTS]) {
    Stretches stretches = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < footprint->pages.count; i++)
        ok = !footprint->pages.items[i].after || add_page(&footprint->pages.items[i], &stretches);
    uint64_t largest = 0;
    size_t count = 0;
    for (int taking = 0; taking < 2; taking++) {
        for (size_t begin = 0, end; ok && begin < stretches.count; begin = end) {
            end = rows_end(&stretches, begin);
            uint64_t size = (end - begin) * stretches.items[begin].range.size;
            largest = size > largest ? size : largest;
            if (taking && size == largest)
                ok = count < MAX_OUTPUTS &&
                     take_rows(stretches.items + begin, end - begin, &outputs[count++]);
        }
    }
    list_free(&stretches);
    return ok ? count : 0;
}

// For each new node: how many elements its formula shows.
static uint32_t *measure_nodes(const Formula *formula, size_t first_node) {
    uint32_t *sizes = malloc((formula->nodes.count - first_node + 1) * sizeof *sizes);
    Tag first = FIRST_NODE + (Tag)first_node;
    for (size_t i = first_node; sizes && i < formula->nodes.count; i++) {
        Tag operands[3];
        uint32_t size = 0;
        for (int k = formula_operands(formula, FIRST_NODE + (Tag)i, operands); k-- > 0;)
            size += operands[k] >= first ? sizes[operands[k] - first] : tag_is_dynamic(operands[k]);
        sizes[i - first_node] = (uint32_t)min_of(size, MOST_KEYS);
    }
    return sizes;
}

bool output_pick_sample(Output *output, const Footprint *footprint, size_t first_node,
                        uint64_t turns, bool may_be_unfinished) {
    Formula *formula = machine_formula(footprint->machine);
    uint32_t *sizes = measure_nodes(formula, first_node);
    Tag first = FIRST_NODE + (Tag)first_node;
    uint64_t best_score = 0;
    Word best = {0};
    size_t number = 0;
    size_t candidates = 0;
    for (size_t i = 0; sizes && i < output->words.ranges.count && candidates < MAX_CANDIDATES;
         i++) {
        MemoryRange range = output->words.ranges.items[i];
        const FootPage *page = NULL;
        for (uint64_t at = range.address, end = at + range.size;
             at < end && candidates < MAX_CANDIDATES; at += 4, number++) {
            if ((!page || at % PAGE_BYTES == 0) && !machine_has_written(footprint->machine, at)) {
                uint64_t skipped =
                    (uint64_t)min_of(PAGE_BYTES - (int64_t)(at % PAGE_BYTES), (int64_t)(end - at)) -
                    4;
                at += skipped;
                number += skipped / 4;
                continue;
            }
            if (!page || at - page->address >= PAGE_BYTES)
                page = footprint_page(footprint, at);
            bool is_final = marker_turns(page->after[at % PAGE_BYTES / 4]) <= turns;
            Word word =
                is_final || may_be_unfinished ? machine_peek(footprint->machine, at) : (Word){0};
            if (word.tag < first && (word.count == 0 || !word_is_dynamic(&word)))
                continue;
            candidates++;
            uint64_t score =
                (uint64_t)is_final << 32 | (1 + (word.tag >= first ? sizes[word.tag - first] : 0));
            if (score <= best_score)
                continue;
            best_score = score;
            best = word;
            output->sample = number;
            output->is_final = is_final;
        }
    }
    free(sizes);
    output->sample_tag = word_settle(formula, &best);
    return tag_is_node(output->sample_tag);
}

void output_put_results(const Output *output, const Footprint *footprint) {
    const Tag *results = output->results;
    for (size_t i = 0; i < output->words.ranges.count; i++) {
        MemoryRange range = output->words.ranges.items[i];
        for (uint64_t at = range.address, end = at + range.size, size; at < end; at += size) {
            size = (uint64_t)min_of(PAGE_BYTES - (int64_t)(at % PAGE_BYTES), (int64_t)(end - at));
            Tag *tags = footprint_page(footprint, at)->after + at % PAGE_BYTES / 4;
            for (size_t k = 0; !results && k < size / 4; k++)
                tags[k] = output->sample_tag;
            if (results) {
                memcpy(tags, results, size);
                results += size / 4;
            }
        }
    }
}

void output_free(Output *output) {
    list_free(&output->words.ranges);
    recipe_free(&output->recipe);
    free(output->extents.lows);
    free(output->extents.highs);
    free(output->extents.ranks);
    free(output->results);
    *output = (Output){0};
}
