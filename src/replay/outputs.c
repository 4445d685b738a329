#include "replay/outputs.h"

#include "support/bits.h"

// So many unfinished results are enough to find a full one among them.
enum { MAX_CANDIDATES = 1 << 15 };

// Computed words that lie side by side, and whose last operation was of one kind.
typedef struct {
    MemoryRange range;
    Tag earliest;
} ResultRun;

typedef LIST(ResultRun) ResultRuns;

static Tag kind_of(Tag tag) {
    return tag & (FIRST_MARKER | MARKS_SUM);
}

static bool add_page(const FootprintPage *page, ResultRuns *runs) {
    const Tag *tags = page->after;
    Tag differences = 0;
    Tag lowest = UINT32_MAX;
    for (size_t i = 0; i < PAGE_WORDS; i++) {
        differences |= tags[i] ^ tags[0];
        lowest = tags[i] < lowest ? tags[i] : lowest;
    }
    bool is_uniform = kind_of(differences) == 0;
    for (size_t i = 0, step = is_uniform ? PAGE_WORDS : 1; i < PAGE_WORDS; i += step) {
        Tag marker = is_uniform ? lowest : tags[i];
        uint64_t address = page->address + 4 * i;
        ResultRun *last = list_last_or_null(runs);
        if (marker < FIRST_MARKER)
            continue;
        if (last && last->range.address + last->range.size == address &&
            kind_of(last->earliest) == kind_of(marker)) {
            last->range.size += 4 * step;
            last->earliest = marker < last->earliest ? marker : last->earliest;
        } else if (!list_push(runs, (ResultRun){{address, 4 * step}, marker})) {
            return false;
        }
    }
    return true;
}

// Three or more runs of one length are the rows of a tensor that is written into a part of a larger
// one, such as a padded map. Just two are more often two tensors.
static size_t rows_end(const ResultRuns *runs, size_t begin) {
    const ResultRun *items = runs->items;
    size_t end = begin + 1;
    while (end < runs->count && items[end].range.size == items[begin].range.size &&
           kind_of(items[end].earliest) == kind_of(items[begin].earliest))
        end++;
    return end - begin > 2 ? end : begin + 1;
}

static bool take_rows(const ResultRun *rows, size_t count, Output *output) {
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
    AUTO_FREE ResultRuns runs = {0};
    FOR_EACH (const FootprintPage *, page, &footprint->pages)
        if (page->after && !add_page(page, &runs))
            return 0;
    uint64_t largest = 0;
    size_t count = 0;
    for (int taking = 0; taking < 2; taking++) {
        for (size_t begin = 0, end; begin < runs.count; begin = end) {
            end = rows_end(&runs, begin);
            uint64_t size = (end - begin) * runs.items[begin].range.size;
            largest = size > largest ? size : largest;
            if (taking && size == largest &&
                (count == MAX_OUTPUTS ||
                 !take_rows(runs.items + begin, end - begin, &outputs[count++])))
                return 0;
        }
    }
    return count;
}

// For each new node: how many elements its formula shows, plus one. 0 if it rests on an opaque one.
static uint32_t *measure_nodes(const Formula *formula, size_t first_node) {
    uint32_t *sizes = malloc((formula->nodes.count - first_node + 1) * sizeof *sizes);
    Tag first = FIRST_NODE + (Tag)first_node;
    for (size_t i = first_node; sizes && i < formula->nodes.count; i++) {
        Tag operands[3];
        uint32_t size = 1;
        bool is_clear = !op_is_opaque(formula_op(formula, FIRST_NODE + (Tag)i));
        for (int k = formula_operands(formula, FIRST_NODE + (Tag)i, operands); k-- > 0;) {
            is_clear &= operands[k] < first || sizes[operands[k] - first] > 0;
            size +=
                operands[k] >= first ? sizes[operands[k] - first] - 1 : tag_is_dynamic(operands[k]);
        }
        sizes[i - first_node] = is_clear ? (uint32_t)min_of(size, MOST_KEYS) : 0;
    }
    return sizes;
}

typedef struct {
    Word word;
    uint64_t score;
    Sample sample;
} Candidate;

typedef struct {
    Machine *machine;
    const uint32_t *sizes;
    Tag first;
    uint64_t turns;
    size_t begun;
    Candidate finished, fullest;
} Picker;

static void consider(Picker *picker, uint64_t address, size_t number, Tag marker) {
    bool is_final = marker_turns(marker) <= picker->turns;
    if (!is_final && picker->begun >= MAX_CANDIDATES)
        return;
    Word word = machine_peek(picker->machine, address);
    if (word.tag < picker->first && (word.count == 0 || !word_is_dynamic(&word)))
        return;
    picker->begun++;
    uint64_t size = 1 + (word.tag >= picker->first ? picker->sizes[word.tag - picker->first] : 1);
    Candidate candidate = {
        word, 2 * size + is_final, {.word = number, .is_final = is_final, .is_opaque = size == 1}};
    if (is_final && candidate.score > picker->finished.score)
        picker->finished = candidate;
    if (candidate.score > picker->fullest.score)
        picker->fullest = candidate;
}

static Sample settle(Formula *formula, Candidate candidate) {
    Tag tag = word_settle(formula, &candidate.word);
    candidate.sample.tag = tag_is_node(tag) ? tag : TAG_ZERO;
    return candidate.sample;
}

void output_pick_samples(const Output *output, const Footprint *footprint, size_t first_node,
                         uint64_t turns, Sample *finished, Sample *fullest) {
    Formula *formula = machine_formula(footprint->machine);
    uint32_t *sizes = measure_nodes(formula, first_node);
    Picker picker = {.machine = footprint->machine,
                     .sizes = sizes,
                     .first = FIRST_NODE + (Tag)first_node,
                     .turns = turns};
    size_t number = 0;
    for (size_t i = 0; sizes && i < output->words.ranges.count; i++) {
        MemoryRange range = output->words.ranges.items[i];
        for (uint64_t at = range.address, end = at + range.size, size; at < end;
             at += size, number += size / 4) {
            size = rest_of_page(at, end);
            if (!machine_has_written(footprint->machine, at))
                continue;
            const Tag *markers = footprint_page(footprint, at)->after + at % PAGE_BYTES / 4;
            for (size_t k = 0; k < size / 4; k++)
                consider(&picker, at + 4 * k, number + k, markers[k]);
        }
    }
    free(sizes);
    *finished = settle(formula, picker.finished);
    *fullest =
        picker.fullest.score == picker.finished.score ? *finished : settle(formula, picker.fullest);
}

void output_put_results(const Output *output, const Footprint *footprint) {
    const Tag *results = output->results;
    FOR_EACH (const MemoryRange *, range, &output->words.ranges) {
        for (uint64_t at = range->address, end = at + range->size, size; at < end; at += size) {
            size = rest_of_page(at, end);
            Tag *tags = footprint_page(footprint, at)->after + at % PAGE_BYTES / 4;
            for (size_t k = 0; !results && k < size / 4; k++)
                tags[k] = output->finished.tag;
            if (results) {
                memcpy(tags, results, size);
                results += size / 4;
            }
        }
    }
}

void output_free(Output *output) {
    list_free(&output->words.ranges);
    free(output->extents.lows);
    free(output->extents.highs);
    free(output->extents.ranks);
    free(output->hold_plain_sums);
    free(output->results);
    *output = (Output){0};
}
