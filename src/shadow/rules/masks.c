// Compilers pack the masks of comparisons into bytes, test them and widen them again. Such a word
// is a tree (trees.h), so the processor can be asked what becomes of each leaf.
#include "expr/bytes.h"
#include "expr/trees.h"
#include "shadow/rules/generic.h"
#include "support/bits.h"

// In place of a lane of the result.
enum { THE_FLAGS = -1 };

typedef struct {
    const Execution *execution;
    int lane; // of the result that is wanted, or THE_FLAGS
    int count;
    uint32_t *slots[MAX_COMBINED_TREES]; // in the stub's frame
    Tag tags[MAX_COMBINED_TREES];
} Sources;

// Whether its first operand and the flags are functions of its general operands alone.
static bool is_plain_integer(const Effect *effect) {
    for (int i = 1; i < effect->operand_count; i++)
        if (effect->operands[i].writes)
            return false;
    return effect_is_general(effect) && !effect->flags_read && !uses_high_byte(effect) &&
           effect->op <= EFFECT_TEST_FLAGS;
}

void masks_choose(Generic *generic) {
    const Effect *effect = &generic->effect;
    bool shifts_lanes = effect->vector_size > 0 && effect_is_shift(effect) && effect->has_immediate;
    if (generic->rule == rule_opaque_by_word || shifts_lanes ||
        (type_is_integer(effect->type) &&
         (effect->op == EFFECT_BLEND || effect->op == EFFECT_COMPARE)))
        generic->passes_masks = MASKS_BY_WORD;
    else if (is_plain_integer(effect) || (effect->is_scalar && effect->type == TYPE_FLOAT32 &&
                                          type_is_integer(effect->source_type)))
        generic->passes_masks = MASKS_AS_A_WHOLE;
}

static uint32_t *slot_of(const Execution *execution, int operand, int lane) {
    return stub_operand(stub_frame(execution->machine->stubs),
                        &execution->effect->operands[operand]) +
           lane;
}

// Runs the instruction with these leaves for its sources, and zeros for any other tensor data.
static Tag run_with(const Tag *leaves, const void *context) {
    const Sources *sources = context;
    const Execution *execution = sources->execution;
    const Effect *effect = execution->effect;
    StubFrame *frame = stub_frame(execution->machine->stubs);
    for (int i = 0; i < effect->operand_count; i++)
        for (int lane = 0; lane < stub_operand_words(&effect->operands[i]); lane++)
            *slot_of(execution, i, lane) =
                word_is_dynamic(&execution->in[i][lane]) ? 0 : execution->in[i][lane].bits;
    for (int i = 0; i < sources->count; i++)
        *sources->slots[i] = formula_bits(execution->formula, leaves[i]);
    frame->flags = execution->flags_before;
    execution->generic->stub();
    uint32_t flags = frame->flags & STATUS_FLAGS & ~(FLAG_PARITY | FLAG_ADJUST);
    return formula_literal(execution->formula, sources->lane == THE_FLAGS
                                                   ? flags
                                                   : *slot_of(execution, 0, sources->lane));
}

static Tag build_tree(Sources *sources, int lane) {
    sources->lane = lane;
    return tree_combine(sources->execution->formula, sources->tags, sources->count, run_with,
                        sources);
}

// Those bits of a word of an operand that can reach the result. Widening a mask mixes its bytes
// with whatever a register held, and then shifts those out.
static uint32_t bits_that_matter(const Effect *effect, const EffectOperand *operand, int lane) {
    if (operand->size < 4)
        return (uint32_t)size_mask(operand->size);
    if (effect->vector_size == 0 || !effect_is_shift(effect) || !effect->has_immediate)
        return UINT32_MAX;
    size_t size = type_size(effect->type);
    int places = (int)min_of((uint8_t)effect->immediate, 8 * (int64_t)size - 1);
    uint64_t bits = size_mask(size) >> places << (effect->op == EFFECT_SHIFT_RIGHT ? places : 0);
    return (uint32_t)(size == 8 ? bits >> 32 * (lane % 2) : size == 2 ? bits * 0x10001 : bits);
}

// Adds the dynamic words that operands from `first_operand` on are read for, from `begin` to `end`.
// False if one of them is no tree, or if there are none.
static bool collect_sources(const Execution *execution, int first_operand, int begin, int end,
                            Sources *sources) {
    const Effect *effect = execution->effect;
    *sources = (Sources){.execution = execution};
    for (int i = first_operand; i < effect->operand_count; i++) {
        const EffectOperand *operand = &effect->operands[i];
        for (int lane = begin; operand->reads && lane < end && lane < operand_words(operand);
             lane++) {
            const Word *word = &execution->in[i][lane];
            if (!word_is_dynamic(word))
                continue;
            uint32_t unknown;
            Tag tree =
                tree_known_part(execution->formula, word->count ? TAG_ZERO : word->tag, &unknown);
            if ((unknown & bits_that_matter(effect, operand, lane)) ||
                sources->count == MAX_COMBINED_TREES)
                return false;
            sources->slots[sources->count] = slot_of(execution, i, lane);
            sources->tags[sources->count++] = tree;
        }
    }
    return sources->count > 0;
}

static void refine_by_word(Execution *execution) {
    const Effect *effect = execution->effect;
    int width = type_size(effect->type) == 8 ? 2 : 1;
    for (int lane = 0; lane < operand_words(&effect->operands[0]); lane++) {
        Sources sources;
        Word *result = &execution->out[0][lane];
        int first = lane / width * width;
        if (collect_sources(execution, 0, first, first + width, &sources))
            *result = word_of(result->bits, build_tree(&sources, lane));
    }
}

static void refine_as_a_whole(Execution *execution) {
    const Effect *effect = execution->effect;
    const EffectOperand *target = &effect->operands[0];
    bool converts = target->kind == OPERAND_VECTOR;
    Sources sources;
    if (!collect_sources(execution, converts ? effect->sources[0] : 0, 0, 2, &sources))
        return;
    for (int lane = 0; target->writes && lane < (converts ? 1 : operand_words(target)); lane++) {
        Tag tag = build_tree(&sources, lane);
        if (target->kind == OPERAND_GENERAL && target->size < 4)
            tag = bytes_replace(execution->formula, execution->in[0],
                                &(Word){{.bits = execution->out[0][0].bits, .tag = tag}},
                                target->size, execution_site(execution))
                      .tag;
        execution->out[0][lane] = word_of(execution->out[0][lane].bits, tag);
    }
    if (effect->flags_written) {
        execution->flags_origin = FLAGS_TABULATED;
        execution->flags_operands[0] = build_tree(&sources, THE_FLAGS);
        execution->flags_operands[1] = sources.tags[0]; // on which the parity depends
    }
}

void masks_refine(Execution *execution) {
    if (execution->generic->passes_masks == MASKS_BY_WORD)
        refine_by_word(execution);
    else
        refine_as_a_whole(execution);
}
