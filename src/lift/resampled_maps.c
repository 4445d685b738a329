// Upsampling and padding only copy, and so leave no trace in tags. A window over the result would
// seem to stand still or to turn back, so the copies become a tensor of their own.
//
// A compiler may write the copy into the middle of the next layer's zero padding, and may put a Pad
// together in several calls. So a copy is followed across gaps, and beyond what the region stored.
#include <math.h>

#include "lift/resample.h"

// In words. A gap is the padding between two channels: a few rows of the widest usual map.
enum { WIDEST_GAP = 4096, SMALLEST_MAP = 4 };

typedef struct {
    Lifter *lifter;
    const MemoryRanges *stored;
    Tensor source; // whose copies are sought
} Finder;

// What an element of a stored Pad copies; TAG_ZERO for any other.
static Tag original_of(const Tensors *tensors, Tag element) {
    const Tensor *tensor = tensor_of(tensors, element);
    return tensor->originals && !tensor->is_buffer ? tensor->originals[element - tensor->first]
                                                   : TAG_ZERO;
}

// The element of the source that the word holds, be it by way of Pads, or TAG_ZERO.
static Tag element_at(Finder *finder, uint64_t address) {
    const Tag *word = lifter_word(finder->lifter, address);
    Tag element = word && tag_is_element(*word) ? *word : TAG_ZERO;
    while (element && element - finder->source.first >= finder->source.size)
        element = original_of(finder->lifter->tensors, element);
    return element;
}

// The last of the source's elements that follow `address` with no wide gap. Adds them to `count`.
static uint64_t farthest_element(Finder *finder, uint64_t address, int step, size_t *count) {
    for (uint64_t at = address, gap = 0; gap < WIDEST_GAP; gap++) {
        at += (uint64_t)step;
        if (element_at(finder, at)) {
            address = at;
            gap = 0;
            ++*count;
        }
    }
    return address;
}

// Words of memory, in order, and what each holds.
typedef struct {
    size_t count;
    uint64_t *addresses;
    Tag *table;
} Copy;

// 0 for a word that is no constant.
static uint32_t constant_at(Finder *finder, uint64_t address) {
    const Tag *word = lifter_word(finder->lifter, address);
    if (!word || *word == TAG_ZERO || tag_is_dynamic(*word))
        return 0;
    return *word == TAG_UNNAMED
               ? finder->lifter->program.bits_at(finder->lifter->program.context, address)
               : formula_bits(finder->lifter->formula, *word);
}

// Lists the source's elements from `first` to `last`, and the words with the bits `filler`, if any.
static Copy list_copy(Finder *finder, uint64_t first, uint64_t last, uint32_t filler) {
    size_t room = (last - first) / 4 + 1;
    Copy copy = {0, scratch(finder->lifter, uint64_t, room), scratch(finder->lifter, Tag, room)};
    Tag constant = formula_literal(finder->lifter->formula, filler);
    for (uint64_t at = first; at <= last; at += 4) {
        Tag tag = element_at(finder, at);
        if (!tag && filler && constant_at(finder, at) == filler)
            tag = constant;
        copy.addresses[copy.count] = at;
        copy.table[copy.count] = tag;
        copy.count += tag != TAG_ZERO;
    }
    return copy;
}

static bool is_one_tensor(Finder *finder, const Copy *copy) {
    const Tensor *tensor = NULL;
    for (size_t i = 0; i < copy->count; i++) {
        Tag tag = *lifter_word(finder->lifter, copy->addresses[i]);
        tensor = !tensor && tag_is_element(tag) ? tensor_of(finder->lifter->tensors, tag) : tensor;
        if (!tensor || tensor->size != copy->count || tag - tensor->first >= tensor->size)
            return false;
    }
    return true;
}

// A later call may add to a Pad, so it remembers what it is made of. The first piece of a Pad also
// fits as a slight Resize.
static void note_originals(const Finder *finder, const Copy *copy, const Tag *results) {
    Lifter *lifter = finder->lifter;
    Tensor *tensor = &lifter->tensors->all.items[tensor_number(lifter->tensors, results[0])];
    Op op = graph_producer(lifter->graph, tensor->value)->op;
    if (op != OP_PAD && tensor->size >= 2 * finder->source.size)
        return;
    tensor->originals = malloc(tensor->size * sizeof(Tag));
    lifter_require(lifter, tensor->originals);
    for (size_t i = 0; i < copy->count; i++)
        tensor->originals[results[i] - tensor->first] =
            tag_is_dynamic(copy->table[i]) ? copy->table[i] : TAG_ZERO;
}

static bool adopt(Finder *finder, const Copy *copy) {
    Lifter *lifter = finder->lifter;
    if (is_one_tensor(finder, copy))
        return false;
    Tag *results = scratch(lifter, Tag, copy->count);
    if (!resample_copies(lifter, copy->table, copy->count, true, results))
        return false;
    note_originals(finder, copy, results);
    for (size_t i = 0; i < copy->count; i++)
        *lifter_word(finder->lifter, copy->addresses[i]) = results[i];
    return true;
}

// The constant in the first gap between these elements. Zeros and infinities are left to the
// windows that read them, as their own padding.
static uint32_t find_filler(Finder *finder, uint64_t first, uint64_t last) {
    static const float STANDS_FOR_INFINITY = 1e30F;
    while (first < last && element_at(finder, first))
        first += 4;
    uint32_t bits = 0;
    for (; first < last && bits == 0 && !element_at(finder, first); first += 4)
        bits = constant_at(finder, first);
    float size = fabsf(float_of_bits(bits));
    return size > SMALLEST_PARAMETER && size < STANDS_FOR_INFINITY ? bits : 0;
}

// The last of the words with these bits that follow `address`, with only zeros between.
static uint64_t farthest_filler(Finder *finder, uint64_t address, int step, uint32_t filler) {
    for (uint64_t at = address, gap = 0; gap < WIDEST_GAP; gap++) {
        const Tag *word = lifter_word(finder->lifter, at += (uint64_t)step);
        uint32_t bits = constant_at(finder, at);
        if (!word || tag_is_dynamic(*word) || (bits != 0 && bits != filler))
            break;
        if (bits == filler) {
            address = at;
            gap = 0;
        }
    }
    return address;
}

// There are `count` of the source's elements from `first` to `last`.
static bool adopt_range(Finder *finder, uint64_t first, uint64_t last, size_t count) {
    uint32_t filler = count == finder->source.size ? find_filler(finder, first, last) : 0;
    if (!filler && count <= finder->source.size)
        return false;
    if (filler) {
        first = farthest_filler(finder, first, -4, filler);
        last = farthest_filler(finder, last, 4, filler);
    }
    SCRATCH_SCOPE(&finder->lifter->arena);
    Copy copy = list_copy(finder, first, last, filler);
    return adopt(finder, &copy);
}

static size_t count_elements(Finder *finder, uint64_t first, uint64_t last) {
    size_t count = 0;
    for (uint64_t at = first; at <= last; at += 4)
        count += element_at(finder, at) != TAG_ZERO;
    return count;
}

// Reused memory may have the remains of an older copy at either end. Those have not been stored
// just now, but neither may the earlier pieces of a Pad.
static bool adopt_trimmed(Finder *finder, uint64_t first, uint64_t last, size_t count) {
    uint64_t stored_first = UINT64_MAX;
    uint64_t stored_last = 0;
    FOR_EACH (const MemoryRange *, run, finder->stored) {
        if (run->address > last || run->address + run->size <= first)
            continue;
        if (stored_last == 0)
            stored_first = (uint64_t)max_of((int64_t)run->address, (int64_t)first);
        stored_last = (uint64_t)min_of((int64_t)(run->address + run->size - 4), (int64_t)last);
    }
    if (stored_last == 0 || count < finder->source.size)
        return false;
    size_t before = count_elements(finder, first, stored_first - 4);
    size_t after = count_elements(finder, stored_last + 4, last);
    return adopt_range(finder, first, last, count) ||
           (after && adopt_range(finder, first, stored_last, count - after)) ||
           (before && adopt_range(finder, stored_first, last, count - before)) ||
           (before && after &&
            adopt_range(finder, stored_first, stored_last, count - before - after));
}

// The source itself, or an earlier copy, may lie next to the new one. Each then ends where the
// elements go back from the source's end to its beginning.
static bool adopt_parts(Finder *finder, uint64_t first, uint64_t last) {
    bool has_any = false;
    uint64_t begin = first;
    uint64_t end = first;
    size_t count = 0;
    Tag previous = TAG_ZERO;
    for (uint64_t at = first; at <= last; at += 4) {
        Tag element = element_at(finder, at);
        if (!element)
            continue;
        if (previous > element + finder->source.size / 2) {
            has_any |= adopt_trimmed(finder, begin, end, count);
            begin = at;
            count = 0;
        }
        previous = element;
        end = at;
        count++;
    }
    return (begin > first && adopt_trimmed(finder, begin, end, count)) || has_any;
}

static bool may_be_map(const Lifter *lifter, const Tensor *tensor) {
    const Value *value = graph_value(lifter->graph, tensor->value);
    const Shape *shape = &value->shape;
    bool has_area = shape->rank > 2 && shape_span(shape, 2, shape->rank) > 1;
    bool is_flat = shape->rank == 1 && !tensor->shape_is_known;
    return !tensor->is_buffer && value->type == TYPE_FLOAT32 && tensor->size >= SMALLEST_MAP &&
           (has_area || is_flat);
}

// A Pad of a Pad is rather one Pad of the original. Sets `last` to the end of the words seen.
static bool adopt_around(Finder *finder, uint64_t address, Tag element, uint64_t *last) {
    Tag original = original_of(finder->lifter->tensors, element);
    if (original && adopt_around(finder, address, original, last))
        return true;
    finder->source = *tensor_of(finder->lifter->tensors, element);
    if (!may_be_map(finder->lifter, &finder->source))
        return false;
    size_t count = 1;
    uint64_t first = farthest_element(finder, address, -4, &count);
    *last = farthest_element(finder, address, 4, &count);
    return (count > finder->source.size && adopt_parts(finder, first, *last)) ||
           adopt_trimmed(finder, first, *last, count);
}

void resampled_maps_adopt(Lifter *lifter, const MemoryRanges *stored, BufferPass pass) {
    const Tensors *tensors = lifter->tensors;
    size_t tensor_count = tensors->all.count;
    uint64_t *done_until = scratch(lifter, uint64_t, tensor_count); // by tensor
    Finder finder = {.lifter = lifter, .stored = stored};
    FOR_EACH (const MemoryRange *, run, stored) {
        uint64_t end = run->address + run->size;
        for (uint64_t at = run->address; at < end; at += 4) {
            Tag element = *lifter_word(lifter, at);
            uint32_t number = tensor_number(tensors, element);
            if (number >= tensor_count || at <= done_until[number])
                continue;
            Tensor tensor = tensors->all.items[number];
            done_until[number] = end - 4;
            // Most buffers hold just one tensor.
            if (at == run->address && run->size / 4 == tensor.size)
                break;
            bool is_new = producer_in_open_region(lifter->graph, tensor.value);
            if (pass == ADOPT_ALL_MAPS || is_new == (pass == ADOPT_NEW_MAPS))
                adopt_around(&finder, at, element, &done_until[number]);
        }
    }
}
