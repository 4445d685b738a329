// Moves leave no trace in tags, so a window that slides over an upsampled or rearranged map seems
// to jump about. Numbering the words of each buffer lets it be fitted to the map as it is stored.
#include "expr/digest.h"
#include "expr/ids.h"
#include "lift/lifter.h"

// Less than a sixteenth of what a region stored is scratch, or a row of a padded map.
enum { SMALLEST_SHARE = 16 };

static void number_words(Lifter *lifter, MemoryRange buffer) {
    size_t size = buffer.size / 4;
    Tag *tags = scratch(lifter, Tag, size);
    lifter_read_tags(lifter, buffer, tags);
    tensors_resolve_all(lifter->tensors, tags, size);
    // Ids are known by their tags.
    if (ids_knows(lifter->formula, tags[0]) && ids_knows(lifter->formula, tags[size - 1]))
        return;
    Tag first = tensors_add_buffer(lifter->tensors, tags, size);
    lifter_require(lifter, first != TAG_ZERO);
    const Tag *originals = tensor_of(lifter->tensors, first)->originals;
    lifter_require(lifter, digest_note_buffer(lifter->formula, first, originals, size));
    for (size_t i = 0; i < size; i++)
        *lifter_word(lifter, buffer.address + 4 * i) = first + (Tag)i;
}

void buffers_number(Lifter *lifter, const MemoryRanges *stored) {
    uint64_t total = 0;
    FOR_EACH (const MemoryRange *, buffer, stored)
        total += buffer->size;
    FOR_EACH (const MemoryRange *, buffer, stored)
        if (buffer->size * SMALLEST_SHARE >= total && buffer->size > 4)
            number_words(lifter, *buffer);
}
