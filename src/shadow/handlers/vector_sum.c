// Single-precision multiplication, addition and fused multiply-add, where nearly all of a network's
// instructions are. Four lanes go at once when they all do the ordinary thing: add the product of
// a tensor's element and a weight that has been seen before. Otherwise algebra.c does each lane.
#include "expr/bit_formulas.h"
#include "expr/digest.h"
#include "expr/estimates.h"
#include "isa/x86/alu.h"
#include "shadow/handlers/handlers.h"
#include "support/bits.h"

// For a scalar instruction, `kept` gives the other three lanes.
ALWAYS_INLINE void set_planes(Half *out, const Half *kept, const __m128i planes[PLANE_TOTAL],
                              bool scalar) {
    bool kept_sums = scalar && kept->has_sums;
#pragma GCC unroll 8
    for (int plane = 0; plane < PLANE_TOTAL; plane++) {
        __m128i others =
            plane == PLANE_COUNT && !kept_sums ? _mm_setzero_si128() : kept->planes[plane];
        out->planes[plane] = scalar ? _mm_blend_epi16(others, planes[plane], 3) : planes[plane];
    }
    out->has_sums = true;
}

ALWAYS_INLINE int lanes_of(bool scalar) {
    return scalar ? 1 : 15;
}

ALWAYS_INLINE __m128i counts_of(const Half *half) {
    return half->has_sums ? half->planes[PLANE_COUNT] : _mm_setzero_si128();
}

ALWAYS_INLINE bool is_ready_factor(const Half *half, bool scalar) {
    if (half->has_sums &&
        (~lanes_equal(half->planes[PLANE_COUNT], _mm_setzero_si128()) & lanes_of(scalar)))
        return false;
    return !(lanes_equal(half->planes[PLANE_TAG], _mm_set1_epi32(TAG_UNNAMED)) & lanes_of(scalar));
}

// See word_multiply.
ALWAYS_INLINE bool may_scale_by_one(const Half *a, const Half *b) {
    __m128i tags = _mm_max_epu32(a->planes[PLANE_TAG], b->planes[PLANE_TAG]);
    __m128i is_node = tags & _mm_slli_epi32(tags, 1);
    __m128i one = _mm_castps_si128(_mm_set1_ps(1));
    return sign_bits(is_node) && sign_bits(is_node & (_mm_cmpeq_epi32(a->planes[PLANE_BITS], one) |
                                                      _mm_cmpeq_epi32(b->planes[PLANE_BITS], one)));
}

// Likewise.
ALWAYS_INLINE bool scales_constants(__m128i a, __m128i b, __m128 products, bool scalar) {
    return ~sign_bits(a | b) & _mm_movemask_ps(_mm_cmpneq_ps(products, _mm_setzero_ps())) &
           lanes_of(scalar);
}

ALWAYS_INLINE bool is_lone_product(const Half *half, bool scalar) {
    return half->has_sums &&
           (sign_bits(half->planes[PLANE_COUNT]) & lanes_of(scalar)) == lanes_of(scalar);
}

ALWAYS_INLINE void note_product(Formula *formula, __m128i x, __m128i w, bool scalar) {
    __m128i factors = _mm_max_epu32(x, w);
    if (!(sign_bits(factors) & lanes_of(scalar)))
        return;
    formula->dynamic_work++;
    formula->sum_work++;
    Tag first = (Tag)_mm_cvtsi128_si32(factors);
    if (tag_is_dynamic(first))
        factors_note(&formula->elided.multiplied, first);
}

ALWAYS_INLINE void note_start_of_sum(Formula *formula, __m128i x, __m128i w) {
    Tag factor = (Tag)_mm_cvtsi128_si32(_mm_max_epu32(x, w));
    if (!tag_is_dynamic(factor))
        return;
    formula->dynamic_work++;
    factors_note(&formula->elided.added, factor);
}

// A bit for each weight that has been kept before. The lane is that of the half's first word.
ALWAYS_INLINE int known_weights(const Formula *formula, __m128i w, int lane, bool scalar) {
    int known = formula_knows_weight(formula, (Tag)_mm_cvtsi128_si32(w), lane);
    if (scalar)
        return known;
    return known | formula_knows_weight(formula, (Tag)_mm_extract_epi32(w, 1), lane + 1) << 1 |
           formula_knows_weight(formula, (Tag)_mm_extract_epi32(w, 2), lane + 2) << 2 |
           formula_knows_weight(formula, (Tag)_mm_extract_epi32(w, 3), lane + 3) << 3;
}

// Marks the factors that are nodes, and returns the hashes of all.
static WordPiece note_factors(Formula *formula, __m128i x, int count) {
    WordPiece tags = (WordPiece)x;
    WordPiece hashes = {0};
    for (int lane = 0; lane < count; lane++) {
        if (tag_is_node(tags[lane]))
            formula->node_ops.items[tags[lane] - FIRST_NODE] |= NODE_IS_FACTOR;
        hashes[lane] = digest_of_factor(formula, tags[lane]);
    }
    return hashes;
}

ALWAYS_INLINE __m128i add_to_digests(const Formula *formula, __m128i digests,
                                     WordPiece factor_hashes, __m128i w) {
    return (__m128i)((WordPiece)digests +
                     factor_hashes * DIGEST_OF_TAG(formula->seed, (WordPiece)w));
}

// The product may finish a division or a function, rather than go into a sum.
static bool has_unfinished_factor(const Formula *formula, __m128i x) {
    Tag tags[HALF_WORDS];
    memcpy(tags, &x, sizeof tags);
    for (int lane = 0; lane < HALF_WORDS; lane++)
        if (estimate_is(formula, tags[lane]) || bits_beneath(formula, tags[lane]))
            return true;
    return false;
}

// Padding that is added to an element makes it the start of a sum.
static bool starts_a_sum(const Formula *formula, const Half *sum, int lanes) {
    for (int lane = 0; lane < HALF_WORDS; lane++)
        if ((lanes >> lane & 1) && !op_is_sum(formula_op(formula, sum->words[PLANE_TAG][lane])))
            return true;
    return false;
}

// Makes nodes of the products in these lanes that are first uses, and returns all ones for them.
static __m128i keep_first_uses(Formula *formula, __m128i *sums, __m128i x, __m128i w, int lanes) {
    __v4si tags = (__v4si)*sums;
    __v4si kept = {0};
    for (int lane = 0; lane < HALF_WORDS; lane++) {
        Tag weight = (Tag)((__v4si)w)[lane];
        if (!(lanes >> lane & 1) || formula_knows_weight(formula, weight, formula->lane + lane))
            continue;
        if (!sum_keeps_product(formula, (Tag)tags[lane], (Tag)((__v4si)x)[lane], weight))
            formula->weight_marks[weight] = (uint8_t)(formula->mark - formula->lane - lane);
        tags[lane] =
            (int)formula_node(formula, EXPR_TERM, (Tag)((__v4si)x)[lane], weight, (Tag)tags[lane]);
        kept[lane] = -1;
    }
    *sums = (__m128i)tags;
    return (__m128i)kept;
}

// All ones where `next` lies as far from `last` as each of the steps that led there from `first`.
ALWAYS_INLINE __m128i keeps_step(__m128i first, __m128i last, __m128i next, __m128i steps) {
    __m128i step = _mm_sub_epi32(next, last);
    __m128 reach = _mm_cvtepi32_ps(_mm_abs_epi32(step)) * _mm_cvtepi32_ps(steps);
    return _mm_cmpeq_epi32(_mm_mullo_epi32(step, steps), _mm_sub_epi32(last, first)) &
           _mm_castps_si128(_mm_cmplt_ps(reach, _mm_set1_ps(1 << 30)));
}

// The vector form of add_product for a dense layer, whose products all continue their runs.
ALWAYS_INLINE bool continue_runs(Formula *formula, Half *out, const Half *kept, __m128 bits,
                                 const Half *sum, __m128i x, __m128i w, bool scalar) {
    int lanes = lanes_of(scalar);
    const __m128i *old = sum->planes;
    __m128i steps = _mm_sub_epi32(old[PLANE_COUNT], _mm_set1_epi32(IN_RUN + 1));
    __m128i continues = keeps_step(old[PLANE_FIRST_X], old[PLANE_LAST_X], x, steps) &
                        keeps_step(old[PLANE_FIRST_W], old[PLANE_LAST_W], w, steps);
    __m128i is_unusual = ~continues | old[PLANE_COUNT] | steps | w | ~x | _mm_slli_epi32(x, 1) |
                         _mm_cmpeq_epi32(w, _mm_setzero_si128());
    if (!scalar)
        is_unusual |= _mm_cmpeq_epi32(w, _mm_shuffle_epi32(w, 0x39)) |
                      _mm_cmpeq_epi32(w, _mm_shuffle_epi32(w, 0x4e));
    if ((sign_bits(is_unusual) & lanes) || known_weights(formula, w, formula->lane, scalar))
        return false;
    uint8_t *marks = formula->weight_marks;
    int mark = formula->mark - formula->lane;
    int count = scalar ? 1 : HALF_WORDS;
#pragma GCC unroll 4
    for (int lane = 0; lane < count; lane++)
        marks[(Tag)((__v4si)w)[lane]] = (uint8_t)(mark - lane);
    __m128i planes[] = {_mm_castps_si128(bits),
                        old[PLANE_TAG],
                        _mm_add_epi32(old[PLANE_COUNT], _mm_set1_epi32(1)),
                        old[PLANE_FIRST_X],
                        old[PLANE_FIRST_W],
                        x,
                        w,
                        _mm_setzero_si128()};
    set_planes(out, kept, planes, scalar);
    return true;
}

// The vector form of word_add for a sum and a lone product. False if some lane needs more care.
ALWAYS_INLINE bool accumulate(Formula *formula, Half *out, const Half *kept, __m128 bits,
                              const Half *sum, __m128i a, __m128i b, bool scalar) {
    int lanes = lanes_of(scalar);
    __m128i x = _mm_max_epu32(a, b);
    __m128i w = _mm_min_epu32(a, b);
    __m128i zero = _mm_setzero_si128();
    __m128i count = counts_of(sum);
    if (sign_bits(_mm_slli_epi32(count, 1)) & lanes)
        return sum->has_sums && !formula->avoids_runs &&
               continue_runs(formula, out, kept, bits, sum, x, w, scalar);
    if ((sign_bits(w | count) | lanes_equal(sum->planes[PLANE_TAG], _mm_set1_epi32(TAG_UNNAMED))) &
        lanes)
        return false;
    __m128i planes[PLANE_TOTAL];
#pragma GCC unroll 8
    for (int plane = 0; plane < PLANE_TOTAL; plane++)
        planes[plane] = sum->planes[plane];
    planes[PLANE_BITS] = _mm_castps_si128(bits);
    planes[PLANE_COUNT] = count;
    __m128i is_padding = _mm_cmpeq_epi32(w, zero);
    // Zero times a node, or times a single result of a call, may be a NaN: see nans_may_arise.
    if (sign_bits(is_padding & x & (scalar ? x : _mm_slli_epi32(x, 1))) & lanes)
        return false;
    __m128i is_first = _mm_cmpeq_epi32(count, zero);
    __m128i repeats = _mm_andnot_si128(is_first, _mm_cmpeq_epi32(w, planes[PLANE_LAST_W]));
    int pads_element = sign_bits(is_padding & is_first & planes[PLANE_TAG]) & lanes;
    if ((sign_bits(_mm_andnot_si128(is_padding, repeats | ~x)) & lanes) ||
        formula_keeps_all(formula) || (pads_element && starts_a_sum(formula, sum, pads_element)))
        return false;
    if ((formula->has_estimates || formula->open_bits.count) && has_unfinished_factor(formula, x))
        return false;
    __m128i is_left_out = is_padding; // of the summary
    int unknown =
        ~(known_weights(formula, w, formula->lane, scalar) | sign_bits(is_padding)) & lanes;
    if (unknown && formula_keeps_runs(formula) && (sign_bits(is_first) & unknown))
        return false;
    if (unknown)
        is_left_out |= keep_first_uses(formula, &planes[PLANE_TAG], x, w, unknown);
    __m128i factors = _mm_andnot_si128(is_left_out, x);
    WordPiece hashes =
        (sign_bits(_mm_slli_epi32(factors, 1)) & lanes) || formula->buffer_blocks.count
            ? note_factors(formula, factors, scalar ? 1 : HALF_WORDS)
            : DIGEST_OF_TAG(formula->seed, (WordPiece)factors) & ~(WordPiece)is_left_out;
    planes[PLANE_DIGEST] =
        add_to_digests(formula, _mm_andnot_si128(is_first, planes[PLANE_DIGEST]), hashes, w);
    planes[PLANE_COUNT] = _mm_sub_epi32(count, ~is_left_out);
    planes[PLANE_FIRST_X] = _mm_blendv_epi8(planes[PLANE_FIRST_X], x, is_first);
    planes[PLANE_FIRST_W] = _mm_blendv_epi8(planes[PLANE_FIRST_W], w, is_first);
    planes[PLANE_LAST_X] = _mm_blendv_epi8(x, planes[PLANE_LAST_X], is_left_out);
    planes[PLANE_LAST_W] = _mm_blendv_epi8(w, planes[PLANE_LAST_W], is_left_out);
    set_planes(out, kept, planes, scalar);
    return true;
}

static void by_lanes(Formula *formula, EffectOp operation, Half *out, const Half *kept, __m128 bits,
                     const Half *const operands[3], bool scalar) {
    Half result = {0};
    if (scalar)
        half_copy(&result, kept);
    uint32_t values[HALF_WORDS];
    memcpy(values, &bits, sizeof values);
    for (int lane = 0; lane < (scalar ? 1 : HALF_WORDS); lane++, formula->lane++) {
        Word a = half_word(operands[0], lane);
        Word b = half_word(operands[1], lane);
        Word word =
            operation == EFFECT_ADD ? word_add(formula, &a, &b) : word_multiply(formula, &a, &b);
        if (operation == EFFECT_MULTIPLY_ADD) {
            Word sum = half_word(operands[2], lane);
            // A product of two unnamed words is known only by its bits.
            word.bits = bits_of_float(float_of_bits(a.bits) * float_of_bits(b.bits));
            word = word_add(formula, &sum, &word);
        }
        word.bits = values[lane];
        half_set_word(&result, lane, &word);
    }
    half_copy(out, &result);
}

ALWAYS_INLINE __m128 floats_of(const Half *half) {
    return _mm_castsi128_ps(half->planes[PLANE_BITS]);
}

// An engine may take its padding from a buffer of zeros, whose words are constants like any others.
// Their products leave a sum as it is. Early in a region they may be steps of a batch norm instead,
// which keep their form until the sum has tensor data: see as_summand.
ALWAYS_INLINE bool adds_padding(const Formula *formula, const Half *a, const Half *b,
                                const Half *sum) {
    enum { NODES_OF_A_LAYER = 1 << 12 };
    __m128i zero = _mm_setzero_si128(), tags = sum->planes[PLANE_TAG];
    if (sign_bits(a->planes[PLANE_TAG] | b->planes[PLANE_TAG] | counts_of(sum)) ||
        _mm_movemask_ps(_mm_cmpneq_ps(floats_of(a) * floats_of(b), _mm_setzero_ps())) ||
        (lanes_equal(a->planes[PLANE_BITS], zero) != 15 &&
         lanes_equal(b->planes[PLANE_BITS], zero) != 15))
        return false;
    return !lanes_equal(counts_of(sum), zero) || (formula->nodes.count >= NODES_OF_A_LAYER &&
                                                  !starts_a_sum(formula, sum, sign_bits(tags)));
}

ALWAYS_INLINE void on_half(Formula *formula, EffectOp operation, Half *out, const Half *a,
                           const Half *b, const Half *c, bool scalar) {
    const Half *kept = operation == EFFECT_MULTIPLY_ADD ? out : a;
    __m128 bits = alu_compute_floats(operation, floats_of(a), floats_of(b), floats_of(c), scalar);
    if (formula->is_probed && !scalar && half_is_static(a) && half_is_static(b) &&
        half_is_static(c)) {
        half_set_concrete(out, _mm_castps_si128(bits));
        return;
    }
    if (operation == EFFECT_ADD) {
        const Half *product = is_lone_product(b, scalar) ? b : a;
        const Half *sum = product == b ? a : b;
        __m128i x = product->planes[PLANE_LAST_X];
        __m128i w = product->planes[PLANE_LAST_W];
        bool starts_sum = _mm_cvtsi128_si32(counts_of(sum)) == 0;
        if (is_lone_product(product, scalar) &&
            accumulate(formula, out, kept, bits, sum, x, w, scalar)) {
            if (starts_sum)
                note_start_of_sum(formula, x, w);
            return;
        }
    } else if (is_ready_factor(a, scalar) && is_ready_factor(b, scalar) &&
               !may_scale_by_one(a, b)) {
        __m128i x = a->planes[PLANE_TAG];
        __m128i w = b->planes[PLANE_TAG];
        note_product(formula, x, w, scalar);
        if (operation == EFFECT_MULTIPLY && !scales_constants(x, w, bits, scalar)) {
            __m128i zero = _mm_setzero_si128();
            __m128i planes[] = {
                _mm_castps_si128(bits), zero, _mm_set1_epi32(-1), zero, zero, x, w, zero};
            set_planes(out, kept, planes, scalar);
            return;
        }
        if (operation == EFFECT_MULTIPLY_ADD &&
            accumulate(formula, out, kept, bits, c, x, w, scalar))
            return;
        if (operation == EFFECT_MULTIPLY_ADD && !scalar && adds_padding(formula, a, b, c)) {
            half_copy(out, c);
            out->planes[PLANE_BITS] = _mm_castps_si128(bits);
            return;
        }
    }
    by_lanes(formula, operation, out, kept, bits, (const Half *[]){a, b, c}, scalar);
}

// False if the address depends on tensor data.
ALWAYS_INLINE bool load_operand(Machine *machine, const Instruction *instruction, size_t size) {
    Cpu *cpu = &machine->cpu;
    if (address_is_dynamic(cpu, instruction))
        return false;
    load_vector(machine, effective_address(cpu, instruction), size, &cpu->vectors[IN_MEMORY]);
    return true;
}

ALWAYS_INLINE void run(Machine *machine, Instruction *instruction, EffectOp operation,
                       size_t size) {
    Vector *vectors = machine->cpu.vectors;
    Vector *out = &vectors[instruction->target];
    const Vector *a = &vectors[instruction->left];
    const Vector *b = &vectors[instruction->right];
    const Vector *c = operation == EFFECT_MULTIPLY_ADD ? &vectors[instruction->addend] : b;
#pragma GCC unroll 2
    for (size_t i = 0; i * HALF_BYTES < size; i++) {
        machine->formula.lane = (uint8_t)(i * HALF_WORDS);
        on_half(&machine->formula, operation, &out->halves[i], &a->halves[i], &b->halves[i],
                &c->halves[i], size == 4);
    }
    if (size <= HALF_BYTES && instruction->clears_upper)
        half_clear(&out->halves[1]);
}

// Nearly every addition in a network continues a sum with the product of an element and a known
// weight. This handles just that, with no calls and so no registers to save, and otherwise does
// nothing.
ALWAYS_INLINE bool continue_sums(Machine *machine, const Instruction *instruction,
                                 EffectOp operation, size_t size) {
    Formula *formula = &machine->formula;
    Vector *vectors = machine->cpu.vectors;
    bool scalar = size == 4;
    int halves = size > HALF_BYTES ? 2 : 1;
    const Vector *left = &vectors[instruction->left];
    const Vector *right = &vectors[instruction->right];
    Vector *out = &vectors[instruction->target];
    bool swaps = operation == EFFECT_ADD && (int32_t)left->halves[0].words[PLANE_COUNT][0] < 0;
    const Vector *sums = operation == EFFECT_MULTIPLY_ADD ? &vectors[instruction->addend]
                         : swaps                          ? right
                                                          : left;
    const Vector *products = swaps ? left : right;
    if (formula_keeps_all(formula) || formula->buffer_blocks.count ||
        (scalar && (out != sums || (operation == EFFECT_ADD && swaps))))
        return false;
    __m128i x[2];
    __m128i w[2];
#pragma GCC unroll 2
    for (int i = 0; i < halves; i++) {
        const Half *sum = &sums->halves[i];
        const Half *product = &products->halves[i];
        __m128i a = operation == EFFECT_ADD ? product->planes[PLANE_LAST_X]
                                            : left->halves[i].planes[PLANE_TAG];
        __m128i b = operation == EFFECT_ADD ? product->planes[PLANE_LAST_W]
                                            : right->halves[i].planes[PLANE_TAG];
        x[i] = _mm_max_epu32(a, b);
        w[i] = _mm_min_epu32(a, b);
        __m128i is_unusual = w[i] | ~x[i] | _mm_slli_epi32(x[i], 1) |
                             _mm_cmpeq_epi32(w[i], sum->planes[PLANE_LAST_W]) |
                             _mm_sub_epi32(sum->planes[PLANE_COUNT], _mm_set1_epi32(1)) |
                             _mm_slli_epi32(sum->planes[PLANE_COUNT], 1);
        bool has_factors = operation == EFFECT_ADD
                               ? is_lone_product(product, scalar)
                               : !(left->halves[i].has_sums | right->halves[i].has_sums);
        if (!has_factors || !sum->has_sums || (sign_bits(is_unusual) & lanes_of(scalar)) ||
            known_weights(formula, w[i], i * HALF_WORDS, scalar) != lanes_of(scalar))
            return false;
    }
#pragma GCC unroll 2
    for (int i = 0; i < halves; i++) {
        const Half *sum = &sums->halves[i];
        Half *to = &out->halves[i];
        __m128 bits = alu_compute_floats(operation, floats_of(&left->halves[i]),
                                         floats_of(&right->halves[i]), floats_of(sum), scalar);
        if (to != sum)
            half_copy(to, sum);
        __m128i planes[] = {
            [PLANE_BITS] = _mm_castps_si128(bits),
            [PLANE_COUNT] = _mm_add_epi32(sum->planes[PLANE_COUNT], _mm_set1_epi32(1)),
            [PLANE_LAST_X] = x[i],
            [PLANE_LAST_W] = w[i],
            [PLANE_DIGEST] = add_to_digests(formula, sum->planes[PLANE_DIGEST],
                                            DIGEST_OF_TAG(formula->seed, (WordPiece)x[i]), w[i])};
#pragma GCC unroll 8
        for (int plane = 0; plane < PLANE_TOTAL; plane++)
            if (plane != PLANE_TAG && plane != PLANE_FIRST_X && plane != PLANE_FIRST_W)
                to->planes[plane] =
                    scalar ? _mm_blend_epi16(to->planes[plane], planes[plane], 3) : planes[plane];
    }
    if (halves == 1 && instruction->clears_upper)
        half_clear(&out->halves[1]);
    if (operation == EFFECT_MULTIPLY_ADD)
        note_product(formula, x[0], w[0], scalar);
    return true;
}

#define FOR_SIZES(X, ...) X(__VA_ARGS__, 4) X(__VA_ARGS__, 16) X(__VA_ARGS__, 32)
#define FOR_FORMS(X, operation) FOR_SIZES(X, operation, 0) FOR_SIZES(X, operation, 1)
#define FOR_OPERATIONS(X) \
    FOR_FORMS(X, EFFECT_MULTIPLY) FOR_FORMS(X, EFFECT_ADD) FOR_FORMS(X, EFFECT_MULTIPLY_ADD)
#define DEFINE(operation, loads, size)                                                           \
    __attribute__((noinline)) static void run_any_##operation##_##loads##_##size(                \
        Machine *machine, Instruction *instruction) {                                            \
        run(machine, instruction, operation, size);                                              \
    }                                                                                            \
    static void run_##operation##_##loads##_##size(Machine *machine, Instruction *instruction) { \
        if ((loads) && !load_operand(machine, instruction, size))                                \
            run_generic(machine, instruction);                                                   \
        else if ((operation) == EFFECT_MULTIPLY)                                                 \
            run(machine, instruction, operation, size);                                          \
        else if (!continue_sums(machine, instruction, operation, size))                          \
            run_any_##operation##_##loads##_##size(machine, instruction);                        \
    }
#define ENTRY(operation, loads, size) \
    [operation][loads][(size) / 16] = run_##operation##_##loads##_##size,

FOR_OPERATIONS(DEFINE)

static Handler *const HANDLERS[EFFECT_MULTIPLY_ADD + 1][2][3] = {FOR_OPERATIONS(ENTRY)};

Handler *sum_handler(const Effect *effect, Instruction *instruction) {
    if ((effect->op != EFFECT_ADD && effect->op != EFFECT_MULTIPLY &&
         effect->op != EFFECT_MULTIPLY_ADD) ||
        effect->type != TYPE_FLOAT32 || effect->is_pairwise || effect->negates_product ||
        effect->negated_addends)
        return NULL;
    instruction->target = vector_slot(instruction, &effect->operands[effect->target]);
    instruction->left = vector_slot(instruction, effect_source(effect, 0));
    instruction->right = vector_slot(instruction, effect_source(effect, 1));
    instruction->addend = vector_slot(instruction, effect_source(effect, effect->source_count - 1));
    return HANDLERS[effect->op][effect->memory != NO_OPERAND][effect->lanes / HALF_WORDS];
}
