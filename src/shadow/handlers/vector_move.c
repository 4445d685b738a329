// Fast handlers for moves and fixed shuffles of whole words among vector registers and memory.
#include "shadow/handlers/handlers.h"
#include "shadow/rules/generic.h"

enum { MAX_PIECES = 4, TAKE_ZERO = 0x80 };

// A half of the result is the union of byte shuffles of up to four halves.
typedef struct {
    int count;
    uint8_t slots[MAX_PIECES], halves[MAX_PIECES];
    uint8_t shuffles[MAX_PIECES][HALF_BYTES];
} HalfRecipe;

struct Permutation {
    HalfRecipe recipes[2];
};

ALWAYS_INLINE void copy(Machine *machine, Instruction *instruction, size_t size) {
    Vector *to = &machine->cpu.vectors[instruction->target];
    const Vector *from = &machine->cpu.vectors[instruction->right];
    half_copy(&to->halves[0], &from->halves[0]);
    if (size > HALF_BYTES)
        half_copy(&to->halves[1], &from->halves[1]);
    else if (instruction->clears_upper)
        half_clear(&to->halves[1]);
}

ALWAYS_INLINE void load(Machine *machine, Instruction *instruction, size_t size) {
    Cpu *cpu = &machine->cpu;
    if (address_is_dynamic(cpu, instruction)) {
        run_generic(machine, instruction);
        return;
    }
    Vector *to = &cpu->vectors[instruction->target];
    load_vector(machine, effective_address(cpu, instruction), size, to);
    if (size <= HALF_BYTES && instruction->clears_upper)
        half_clear(&to->halves[1]);
}

ALWAYS_INLINE void store(Machine *machine, Instruction *instruction, size_t size) {
    Cpu *cpu = &machine->cpu;
    if (address_is_dynamic(cpu, instruction))
        run_generic(machine, instruction);
    else
        store_vector(machine, effective_address(cpu, instruction), size,
                     &cpu->vectors[instruction->right]);
}

// The first word of a register or of memory, into every lane.
ALWAYS_INLINE void spread(Machine *machine, Instruction *instruction, size_t size) {
    Cpu *cpu = &machine->cpu;
    if (address_is_dynamic(cpu, instruction)) {
        run_generic(machine, instruction);
        return;
    }
    const Half *from = &cpu->vectors[instruction->right].halves[0];
    Half *to = cpu->vectors[instruction->target].halves;
    Half loaded;
    if (instruction->right == IN_MEMORY) {
        uint64_t address = effective_address(cpu, instruction);
        // A plain word need not go by way of a register of ours.
        if (memory_try_load(&machine->memory, address, 4, &loaded) && !loaded.has_sums) {
            for (size_t i = 0; i * HALF_BYTES < size; i++) {
                to[i].planes[PLANE_BITS] = _mm_shuffle_epi32(loaded.planes[PLANE_BITS], 0);
                to[i].planes[PLANE_TAG] = _mm_shuffle_epi32(loaded.planes[PLANE_TAG], 0);
                to[i].has_sums = false;
            }
            if (size == HALF_BYTES && instruction->clears_upper)
                half_clear(&to[1]);
            return;
        }
        load_half_slowly(machine, address, 4, &cpu->vectors[IN_MEMORY].halves[0]);
    }
    to->planes[PLANE_BITS] = _mm_shuffle_epi32(from->planes[PLANE_BITS], 0);
    to->planes[PLANE_TAG] = _mm_shuffle_epi32(from->planes[PLANE_TAG], 0);
    to->has_sums = from->has_sums && from->words[PLANE_COUNT][0] != 0;
    for (int plane = PLAIN_PLANES; to->has_sums && plane < PLANE_TOTAL; plane++)
        to->planes[plane] = _mm_shuffle_epi32(from->planes[plane], 0);
    if (size > HALF_BYTES)
        half_copy(&to[1], &to[0]);
    else if (instruction->clears_upper)
        half_clear(&to[1]);
}

#define DEFINE(action, size)                                                        \
    static void run_##action##_##size(Machine *machine, Instruction *instruction) { \
        action(machine, instruction, size);                                         \
    }
#define DEFINE_WIDE(action) DEFINE(action, 16) DEFINE(action, 32)
#define DEFINE_ALL(action) DEFINE(action, 4) DEFINE(action, 8) DEFINE_WIDE(action)

DEFINE_WIDE(copy)
DEFINE_WIDE(spread)
DEFINE_ALL(load)
DEFINE_ALL(store)

static Handler *const LOADS[] = {
    [4] = run_load_4, [8] = run_load_8, [16] = run_load_16, [32] = run_load_32};
static Handler *const STORES[] = {
    [4] = run_store_4, [8] = run_store_8, [16] = run_store_16, [32] = run_store_32};

static void run_clear(Machine *machine, Instruction *instruction) {
    Vector *vector = &machine->cpu.vectors[instruction->target];
    half_clear(&vector->halves[0]);
    if (instruction->clears_upper)
        half_clear(&vector->halves[1]);
}

ALWAYS_INLINE void assemble(const Cpu *cpu, const HalfRecipe *recipe, Half *out) {
    half_clear(out);
    for (int i = 0; i < recipe->count; i++) {
        const Half *from = &cpu->vectors[recipe->slots[i]].halves[recipe->halves[i]];
        __m128i shuffle = load_lanes(recipe->shuffles[i], HALF_BYTES);
        out->planes[PLANE_BITS] |= _mm_shuffle_epi8(from->planes[PLANE_BITS], shuffle);
        out->planes[PLANE_TAG] |= _mm_shuffle_epi8(from->planes[PLANE_TAG], shuffle);
        if (!from->has_sums || _mm_testz_si128(_mm_shuffle_epi8(from->planes[PLANE_COUNT], shuffle),
                                               _mm_set1_epi32(-1)))
            continue;
        for (int plane = PLAIN_PLANES; plane < PLANE_TOTAL; plane++)
            out->planes[plane] = (out->has_sums ? out->planes[plane] : _mm_setzero_si128()) |
                                 _mm_shuffle_epi8(from->planes[plane], shuffle);
        out->has_sums = true;
    }
}

// `size` is that of the memory operand, or 0.
static void run_permutation(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    if (address_is_dynamic(cpu, instruction)) {
        run_generic(machine, instruction);
        return;
    }
    uint64_t address = effective_address(cpu, instruction);
    if (instruction->size != 0 && instruction->target != IN_MEMORY)
        load_vector(machine, address, instruction->size, &cpu->vectors[IN_MEMORY]);
    const Permutation *permutation = instruction->permutation;
    Vector result;
    assemble(cpu, &permutation->recipes[0], &result.halves[0]);
    assemble(cpu, &permutation->recipes[1], &result.halves[1]);
    if (instruction->target == IN_MEMORY) {
        store_vector(machine, address, instruction->size, &result);
        return;
    }
    half_copy(&cpu->vectors[instruction->target].halves[0], &result.halves[0]);
    if (instruction->clears_upper)
        half_copy(&cpu->vectors[instruction->target].halves[1], &result.halves[1]);
}

static void add_to_recipe(HalfRecipe *recipe, int lane, uint8_t slot, int from_lane) {
    int piece = 0;
    while (piece < recipe->count &&
           (recipe->slots[piece] != slot || recipe->halves[piece] != from_lane / HALF_WORDS))
        piece++;
    if (piece == recipe->count) {
        recipe->count++;
        recipe->slots[piece] = slot;
        recipe->halves[piece] = (uint8_t)(from_lane / HALF_WORDS);
        memset(recipe->shuffles[piece], TAKE_ZERO, HALF_BYTES);
    }
    for (int byte = 0; byte < 4; byte++)
        recipe->shuffles[piece][4 * lane + byte] = (uint8_t)(4 * (from_lane % HALF_WORDS) + byte);
}

// Whether the first `count` lanes come from lane 0, `step`, 2 * `step`... of one operand, and the
// others up to `lanes` are zero.
static bool is_run(const LaneMap *map, int lanes, int count, int step) {
    for (int lane = 0; lane < lanes; lane++)
        if (map->from[lane].operand != (lane < count ? map->from[0].operand : FROM_ZERO) ||
            (lane < count && map->from[lane].lane != step * lane))
            return false;
    return true;
}

static Handler *simple_handler(const Generic *generic, const LaneMap *map, int lanes,
                               Instruction *instruction) {
    if (map->from[0].operand < 0)
        return NULL;
    instruction->right = generic->slots[map->from[0].operand];
    int memory_words = instruction->size / 4;
    if (instruction->target == IN_MEMORY)
        return is_run(map, lanes, lanes, 1) ? STORES[instruction->size] : NULL;
    bool from_memory = instruction->right == IN_MEMORY;
    if (from_memory && is_run(map, lanes, memory_words, 1))
        return LOADS[instruction->size];
    if (memory_words != (from_memory ? 1 : 0))
        return NULL;
    for (int count = HALF_WORDS; count <= lanes; count *= 2) {
        if (!from_memory && is_run(map, lanes, count, 1))
            return count == HALF_WORDS ? run_copy_16 : run_copy_32;
        if (is_run(map, lanes, count, 0))
            return count == HALF_WORDS ? run_spread_16 : run_spread_32;
    }
    return NULL;
}

static Handler *permutation_handler(Machine *machine, const Generic *generic,
                                    Instruction *instruction) {
    const Effect *effect = &generic->effect;
    instruction->size =
        effect->memory == NO_OPERAND ? 0 : (uint8_t)effect->operands[effect->memory].size;
    if (instruction->size % 4 != 0)
        return NULL;
    int lanes = instruction->target == IN_MEMORY ? instruction->size / 4
                : effect->clears_upper           ? VECTOR_LANES
                                                 : HALF_WORDS;
    LaneMap map = stub_find_lane_map(machine->stubs, effect, generic->stub, NULL);
    Permutation permutation = {0};
    for (int lane = 0; lane < lanes; lane++) {
        if (map.from[lane].operand == FROM_PIECES)
            return NULL;
        if (map.from[lane].operand != FROM_ZERO)
            add_to_recipe(&permutation.recipes[lane / HALF_WORDS], lane % HALF_WORDS,
                          generic->slots[map.from[lane].operand], map.from[lane].lane);
    }
    Handler *handler = simple_handler(generic, &map, lanes, instruction);
    if (handler || !(instruction->permutation = malloc(sizeof permutation)))
        return handler;
    *instruction->permutation = permutation;
    return run_permutation;
}

Handler *move_handler(Machine *machine, const Effect *effect, Instruction *instruction) {
    for (int i = 0; i < effect->operand_count; i++)
        if (effect->operands[i].kind == OPERAND_GENERAL || effect->vector_size == 0)
            return NULL;
    instruction->target = vector_slot(instruction, &effect->operands[0]);
    if (effect->op == EFFECT_XOR && effect_is_constant(effect))
        return run_clear;
    if (!effect_is_shuffle(effect) || effect->selector != NO_OPERAND)
        return NULL;
    const Generic *generic = generic_prepare(machine, instruction, effect);
    Handler *handler = generic ? permutation_handler(machine, generic, instruction) : NULL;
    // Most code is moves, and these handlers need it again only for an address of tensor data.
    if (handler) {
        free(instruction->generic);
        instruction->generic = NULL;
    }
    return handler;
}
