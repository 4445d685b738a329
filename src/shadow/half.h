// Four words with their tags, plane by plane, so that the interpreter can use vector instructions.
#pragma once

#include <smmintrin.h>

#include "expr/algebra.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum { HALF_WORDS = 4, HALF_BYTES = 16 };

typedef struct {
    union {
        __m128i planes[PLANE_TOTAL];
        uint32_t words[PLANE_TOTAL][HALF_WORDS];
    };
    bool has_sums; // if not, only the plain planes mean anything
} Half;

typedef struct {
    Half halves[2];
} Vector;

ALWAYS_INLINE int sign_bits(__m128i lanes) {
    return _mm_movemask_ps(_mm_castsi128_ps(lanes));
}

ALWAYS_INLINE int lanes_equal(__m128i a, __m128i b) {
    return sign_bits(_mm_cmpeq_epi32(a, b));
}

ALWAYS_INLINE void half_clear(Half *half) {
    half->planes[PLANE_BITS] = half->planes[PLANE_TAG] = _mm_setzero_si128();
    half->has_sums = false;
}

ALWAYS_INLINE bool half_is_static(const Half *half) {
    return !half->has_sums && sign_bits(half->planes[PLANE_TAG]) == 0;
}

// See word_concrete.
ALWAYS_INLINE void half_set_concrete(Half *half, __m128i bits) {
    half->planes[PLANE_BITS] = bits;
    half->planes[PLANE_TAG] = _mm_min_epu32(bits, _mm_set1_epi32(TAG_UNNAMED));
    half->has_sums = false;
}

ALWAYS_INLINE void half_copy(Half *to, const Half *from) {
    to->planes[PLANE_BITS] = from->planes[PLANE_BITS];
    to->planes[PLANE_TAG] = from->planes[PLANE_TAG];
    to->has_sums = from->has_sums;
    if (from->has_sums)
#pragma GCC unroll 6
        for (int plane = PLAIN_PLANES; plane < PLANE_TOTAL; plane++)
            to->planes[plane] = from->planes[plane];
}

static inline Word half_word(const Half *half, int lane) {
    Word word = word_of(half->words[PLANE_BITS][lane], half->words[PLANE_TAG][lane]);
    if (half->has_sums && half->words[PLANE_COUNT][lane] != 0)
        for (int plane = PLAIN_PLANES; plane < PLANE_TOTAL; plane++)
            word.planes[plane] = half->words[plane][lane];
    return word;
}

static inline void half_set_word(Half *half, int lane, const Word *word) {
    if (word->count != 0 && !half->has_sums) {
        half->planes[PLANE_COUNT] = _mm_setzero_si128();
        half->has_sums = true;
    }
    for (int plane = 0; plane < (half->has_sums ? PLANE_TOTAL : PLAIN_PLANES); plane++)
        half->words[plane][lane] = word->planes[plane];
}

// These two do all four words at once.
ALWAYS_INLINE void half_get_words(const Half *half, Word words[HALF_WORDS]) {
    if (half->has_sums) {
        for (int lane = 0; lane < HALF_WORDS; lane++)
            words[lane] = half_word(half, lane);
        return;
    }
    __m128i low = _mm_unpacklo_epi32(half->planes[PLANE_BITS], half->planes[PLANE_TAG]);
    __m128i high = _mm_unpackhi_epi32(half->planes[PLANE_BITS], half->planes[PLANE_TAG]);
    words[0] = (Word){.pieces = {(WordPiece)_mm_move_epi64(low)}};
    words[1] = (Word){.pieces = {(WordPiece)_mm_srli_si128(low, 8)}};
    words[2] = (Word){.pieces = {(WordPiece)_mm_move_epi64(high)}};
    words[3] = (Word){.pieces = {(WordPiece)_mm_srli_si128(high, 8)}};
}

ALWAYS_INLINE void half_set_words(Half *half, const Word words[HALF_WORDS]) {
    half->has_sums = words[0].count | words[1].count | words[2].count | words[3].count;
    for (int plane = 0; plane < (half->has_sums ? PLANE_TOTAL : PLAIN_PLANES); plane++)
        half->planes[plane] =
            _mm_setr_epi32((int)words[0].planes[plane], (int)words[1].planes[plane],
                           (int)words[2].planes[plane], (int)words[3].planes[plane]);
}

static inline Word vector_word(const Vector *vector, int lane) {
    return half_word(&vector->halves[lane / HALF_WORDS], lane % HALF_WORDS);
}

static inline void vector_set_word(Vector *vector, int lane, const Word *word) {
    half_set_word(&vector->halves[lane / HALF_WORDS], lane % HALF_WORDS, word);
}
