#include "replay/window_fit.h"

#include "expr/digest.h"
#include "replay/hashing.h"

// With more elements than this in all windows, only their corners are listed, to save memory.
enum { MAX_LISTED = 1 << 26 };

// The words whose windows lie in one tensor.
typedef struct {
    Lifter *lifter;
    const Output *output;
    const Recipe *recipe;
    uint32_t *words;
    size_t count;
    uint32_t *digests; // by word
} Part;

static bool is_as_wide_as_sample(const Extents *extents, const Recipe *recipe, size_t word) {
    return extents->highs[word] - extents->lows[word] ==
           recipe->window[recipe->window_size - 1] - recipe->window[0];
}

// Windows as wide as the sample's are taken to have its form. Of the others only corners are known.
static Windows list_windows(const Part *part) {
    const Extents *extents = &part->output->extents;
    const Tag *sample = part->recipe->window;
    size_t size = part->recipe->window_size;
    Windows windows = {
        .count = part->count, .has_corners = size * part->count > MAX_LISTED, .whole = SIZE_MAX};
    for (size_t i = 0; i < part->count; i++)
        windows.has_corners |= !is_as_wide_as_sample(extents, part->recipe, part->words[i]);
    uint32_t *starts = scratch(part->lifter, uint32_t, part->count + 1);
    Tag *elements =
        scratch(part->lifter, Tag, size + part->count * (windows.has_corners ? 2 : size));
    Tag *next = elements;
    for (size_t i = 0; i < part->count; i++) {
        uint32_t word = part->words[i];
        windows.whole = word == part->output->finished.word ? i : windows.whole;
        if (windows.has_corners && windows.whole != i) {
            *next++ = extents->lows[word];
            *next++ = extents->highs[word];
        } else {
            for (size_t k = 0; k < size; k++)
                *next++ = extents->lows[word] + (sample[k] - sample[0]);
        }
        starts[i + 1] = (uint32_t)(next - elements);
    }
    windows.starts = starts;
    windows.elements = elements;
    return windows;
}

// The words must be all of one new tensor, or else the nest is only a part of the operator.
static bool lift_part(const Part *part, Op op, Tag *results) {
    Lifter *lifter = part->lifter;
    SCRATCH_SCOPE(&lifter->arena);
    size_t first_tensor = lifter->tensors->all.count;
    Windows windows = list_windows(part);
    Tag *lifted = scratch(lifter, Tag, part->count);
    windows.digests = scratch(lifter, uint32_t, part->count);
    windows.neutral = op == OP_ADD ? 0 : KEY_OF_NEUTRAL;
    for (size_t i = 0; !windows.has_corners && i < part->count; i++)
        for (uint32_t k = windows.starts[i]; k < windows.starts[i + 1]; k++)
            windows.digests[i] +=
                DIGEST_OF_TAG(lifter->formula->seed, windows.elements[k]) - windows.neutral;
    if (!windows.has_corners)
        reduction_lift(lifter, op, &windows, lifted);
    else if (!pool_lift(lifter, op, &windows, true, lifted) &&
             !pool_lift(lifter, op, &windows, false, lifted))
        return false;
    if (is_unlifted(lifted[0]) || tensor_number(lifter->tensors, lifted[0]) < first_tensor)
        return false;
    Tensor tensor = *tensor_of(lifter->tensors, lifted[0]);
    bool is_whole = tensor.size == part->count;
    for (size_t i = 0; i < part->count; i++) {
        is_whole &= lifted[i] - tensor.first < tensor.size;
        results[part->words[i]] = lifted[i];
        part->digests[part->words[i]] = windows.digests[i];
    }
    return is_whole;
}

bool window_lift(Lifter *lifter, const Output *output, const Recipe *recipe, Op op, Tag *results,
                 uint32_t *digests) {
    const Extents *extents = &output->extents;
    size_t count = output->words.count;
    Part part = {lifter, output, recipe, scratch(lifter, uint32_t, count), 0, digests};
    for (Tag from = FIRST_ELEMENT;;) {
        Tag lowest = FIRST_NODE;
        for (size_t i = 0; i < count; i++)
            lowest =
                extents->lows[i] >= from && extents->lows[i] < lowest ? extents->lows[i] : lowest;
        if (lowest == FIRST_NODE)
            return true;
        Tensor tensor = *tensor_of(lifter->tensors, lowest);
        part.count = 0;
        for (size_t i = 0; i < count; i++) {
            bool is_member = extents->lows[i] - tensor.first < tensor.size;
            if (is_member && extents->highs[i] - tensor.first >= tensor.size)
                return false;
            part.words[part.count] = (uint32_t)i;
            part.count += is_member;
        }
        if (!lift_part(&part, op, results))
            return false;
        from = tensor.first + tensor.size;
    }
}

bool window_keys_by_tap(Lifter *lifter, const Output *output, const Recipe *recipe,
                        uint32_t **columns) {
    const Extents *extents = &output->extents;
    const Tag *sample = recipe->window;
    size_t count = output->words.count;
    for (size_t i = 0; i < count; i++)
        if (!is_as_wide_as_sample(extents, recipe, i))
            return false;
    for (size_t k = 0; k < recipe->window_size; k++) {
        columns[k] = scratch(lifter, uint32_t, count);
        for (size_t i = 0; i < count; i++)
            columns[k][i] =
                DIGEST_OF_TAG(lifter->formula->seed, extents->lows[i] + (sample[k] - sample[0]));
    }
    return true;
}
