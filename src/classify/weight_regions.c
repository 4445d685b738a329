#include "classify/weight_regions.h"

#include <ctype.h>
#include <string.h>

// A file is judged by samples of blocks, each at any of four alignments and so one word short.
enum { BLOCK_BYTES = 256, WORDS = BLOCK_BYTES / 4 - 1, MAX_SAMPLES = 2048, LEAST_BYTES = 1024 };
// Biased exponents of 2^-40 and 2^14.
enum { LEAST_EXPONENT = 87, MOST_EXPONENT = 141 };

typedef enum { BLOCK_OTHER, BLOCK_ZEROS, BLOCK_NUMBERS } BlockKind;

static BlockKind kind_at_alignment(const uint8_t *bytes) {
    int zeros = 0;
    int numbers = 0;
    for (int i = 0; i < WORDS; i++) {
        uint32_t bits;
        memcpy(&bits, bytes + 4 * (size_t)i, sizeof bits);
        uint32_t exponent = bits >> 23 & 0xff;
        zeros += bits << 1 == 0;
        numbers += exponent >= LEAST_EXPONENT && exponent <= MOST_EXPONENT;
    }
    // Tables of addresses and sizes have many zeros, and some words that pass for numbers.
    return zeros == WORDS                                           ? BLOCK_ZEROS
           : numbers >= 3 && zeros + numbers >= WORDS - numbers / 8 ? BLOCK_NUMBERS
                                                                    : BLOCK_OTHER;
}

// TVM packs tensors with no regard to alignment.
static BlockKind kind_of_block(const uint8_t *bytes) {
    int letters = 0;
    for (int i = 0; i < BLOCK_BYTES; i++)
        letters += isprint(bytes[i]) || isspace(bytes[i]);
    BlockKind kind = BLOCK_OTHER;
    for (int shift = 0; shift < 4 && letters < BLOCK_BYTES - 16 && kind == BLOCK_OTHER; shift++)
        kind = kind_at_alignment(bytes + shift);
    return kind;
}

// A block that is no array may be just the header of the next one.
static size_t extend(const uint8_t *bytes, size_t block, ptrdiff_t step, size_t most) {
    size_t reached = 0;
    for (size_t distance = 1; distance <= most && distance <= reached + 2; distance++)
        if (kind_of_block(bytes + (block + (size_t)step * distance) * BLOCK_BYTES) == BLOCK_NUMBERS)
            reached = distance;
    return block + (size_t)step * reached;
}

bool weight_regions_find(const uint8_t *bytes, size_t size, FileRanges *regions) {
    enum { LONGEST_GAP = 8 };
    size_t blocks = size / BLOCK_BYTES;
    size_t stride = blocks / MAX_SAMPLES + 1;
    for (size_t block = 0, floor = 0; block < blocks; block += stride) {
        if (kind_of_block(bytes + block * BLOCK_BYTES) != BLOCK_NUMBERS)
            continue;
        size_t first = extend(bytes, block, -1, block - floor);
        size_t misses = 0;
        for (size_t next = block + stride; next < blocks && misses <= LONGEST_GAP; next += stride) {
            BlockKind kind = kind_of_block(bytes + next * BLOCK_BYTES);
            block = kind == BLOCK_NUMBERS ? next : block;
            misses = kind == BLOCK_NUMBERS ? 0 : misses + (kind == BLOCK_OTHER ? stride : 0);
        }
        block = extend(bytes, block, 1, blocks - 1 - block);
        floor = block + 1;
        FileRange region = {first * BLOCK_BYTES, (floor - first) * BLOCK_BYTES};
        FileRange *last = list_last_or_null(regions);
        if (last &&
            region.offset - (last->offset + last->size) <= (size_t)LONGEST_GAP * BLOCK_BYTES)
            last->size = region.offset + region.size - last->offset;
        else if (region.size >= LEAST_BYTES && !list_push(regions, region))
            return false;
    }
    return true;
}
