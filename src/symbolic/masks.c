// Compilers pack the masks of comparisons into bytes and widen them again. Such a word is a small
// tree of selects with constant leaves, so the processor can be asked what becomes of each leaf.
#include "symbolic/generic.h"

enum { MAX_SOURCES = 4, MAX_TREE_DEPTH = 4 };

// Each byte of their result comes from one word of an operand.
static const char *const BYTE_MOVERS[] = {"pack",  "punpck", "pshuf",   "pmovsx",  "pmovzx",
                                          "pextr", "pinsr",  "pblendw", "palignr", "pbroadcast"};
static const char *const SHIFTS[] = {"psll", "psrl", "psra"};

typedef struct {
    int count;
    uint32_t *slots[MAX_SOURCES]; // in the stub's frame
    Tag tags[MAX_SOURCES];
} Sources;

static bool begins_with_any(const char *name, const char *const *prefixes, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

bool masks_may_pass(const Generic *generic, bool has_immediate) {
    return begins_with_any(generic->name, BYTE_MOVERS, COUNT_OF(BYTE_MOVERS)) ||
           (has_immediate && begins_with_any(generic->name, SHIFTS, COUNT_OF(SHIFTS)));
}

static bool is_tree(const Formula *formula, Tag tag, int depth) {
    if (!tag_is_dynamic(tag))
        return true;
    return depth < MAX_TREE_DEPTH && formula_op(formula, tag) == EXPR_SELECT &&
           is_tree(formula, formula_expr(formula, tag).b, depth + 1) &&
           is_tree(formula, formula_expr(formula, tag).c, depth + 1);
}

bool masks_is_tree(const Formula *formula, Tag tag) {
    return tag_is_dynamic(tag) && is_tree(formula, tag, 0);
}

// All ones where any of the bits is set.
static Tag test_leaves(Formula *formula, Tag tree, uint32_t bits) {
    if (!tag_is_dynamic(tree))
        return formula_literal(formula, formula_bits(formula, tree) & bits ? UINT32_MAX : 0);
    Expr select = formula_expr(formula, tree);
    Tag yes = test_leaves(formula, select.b, bits);
    return algebra_select(formula, (Condition){select.a, false}, yes,
                          test_leaves(formula, select.c, bits));
}

bool masks_test(Formula *formula, Tag mask, uint32_t bits, Condition *condition) {
    if (masks_is_tree(formula, mask)) {
        *condition = algebra_sign(formula, test_leaves(formula, mask, bits));
        return true;
    }
    if (formula_op(formula, mask) != EXPR_SIGNS)
        return false;
    Tag lane = TAG_ZERO;
    int tested = 0;
    int lanes = 0;
    for (Tag link = mask; link != TAG_ZERO; link = formula_expr(formula, link).b) {
        if (bits >> lanes++ & 1) {
            lane = formula_expr(formula, link).a;
            tested++;
        }
    }
    *condition = tested > 1 ? (Condition){mask, false} : algebra_sign(formula, lane);
    return tested <= 1 || tested == lanes;
}

static uint32_t *slot_of(const Execution *execution, int operand, int lane) {
    return operand_in_frame(stub_frame(execution->machine->stubs),
                            &execution->generic->operands[operand]) +
           lane;
}

// Runs the instruction with the masks all zero, but for the given ones, which are constants.
static const uint32_t *run_with(const Execution *execution, const Sources *sources) {
    const Generic *generic = execution->generic;
    for (int i = 0; i < generic->operand_count; i++)
        for (int lane = 0; lane < words_in_frame(&generic->operands[i]); lane++)
            *slot_of(execution, i, lane) =
                word_is_dynamic(&execution->in[i][lane]) ? 0 : execution->in[i][lane].bits;
    for (int i = 0; i < sources->count; i++)
        *sources->slots[i] = formula_bits(execution->formula, sources->tags[i]);
    generic->stub();
    return slot_of(execution, 0, 0);
}

static Tag build_tree(const Execution *execution, const Sources *sources, int lane) {
    Formula *formula = execution->formula;
    int open = 0;
    while (open < sources->count && !tag_is_dynamic(sources->tags[open]))
        open++;
    if (open == sources->count)
        return formula_literal(formula, run_with(execution, sources)[lane]);
    Tag test = formula_expr(formula, sources->tags[open]).a;
    Tag sides[2];
    for (int outcome = 0; outcome < 2; outcome++) {
        Sources known = *sources;
        for (int i = 0; i < known.count; i++)
            known.tags[i] = algebra_given(formula, known.tags[i], test, outcome);
        sides[outcome] = build_tree(execution, &known, lane);
    }
    return algebra_select(formula, (Condition){test, false}, sides[1], sides[0]);
}

// Adds a dynamic word to the sources of each word of the result that it reaches. False if they are
// too many.
static bool add_source(const Execution *execution, int operand, int lane, const uint32_t *without,
                       Sources *by_lane) {
    const Word *word = &execution->in[operand][lane];
    Sources alone = {
        1, {slot_of(execution, operand, lane)}, {formula_literal(execution->formula, UINT32_MAX)}};
    uint32_t with[2][VECTOR_LANES];
    int count = words_in_frame(&execution->generic->operands[0]);
    memcpy(with[0], run_with(execution, &alone), (size_t)count * sizeof(uint32_t));
    // An unsigned pack turns all ones into zero.
    alone.tags[0] = formula_literal(execution->formula, 0x7f7f7f7f);
    memcpy(with[1], run_with(execution, &alone), (size_t)count * sizeof(uint32_t));
    for (int out = 0; out < count; out++) {
        Sources *sources = &by_lane[out];
        bool is_known = false;
        for (int i = 0; i < sources->count; i++)
            is_known |= sources->slots[i] == alone.slots[0];
        if (is_known || (with[0][out] == without[out] && with[1][out] == without[out]))
            continue;
        if (sources->count == MAX_SOURCES)
            return false;
        sources->slots[sources->count] = alone.slots[0];
        sources->tags[sources->count++] = word->tag;
    }
    return true;
}

// A word that is tensor data but no mask leaves the words that it reaches to the instruction's
// rule.
static bool is_made_of_masks(const Execution *execution, const Sources *sources) {
    for (int i = 0; i < sources->count; i++)
        if (!masks_is_tree(execution->formula, sources->tags[i]))
            return false;
    return sources->count > 0;
}

static bool has_mask(const Execution *execution) {
    const Generic *generic = execution->generic;
    bool found = false;
    for (int i = 0; i < generic->operand_count; i++) {
        for (int lane = 0;
             generic->operands[i].reads && lane < words_in_frame(&generic->operands[i]); lane++) {
            const Word *word = &execution->in[i][lane];
            if (word_is_dynamic(word) && generic->rule == rule_shuffle && i == generic->variant)
                return false;
            found |= word->count == 0 && masks_is_tree(execution->formula, word->tag);
        }
    }
    return found;
}

void masks_refine(Execution *execution) {
    const Generic *generic = execution->generic;
    if (!has_mask(execution))
        return;
    uint32_t without[VECTOR_LANES];
    int count = words_in_frame(&generic->operands[0]);
    memcpy(without, run_with(execution, &(Sources){0}), (size_t)count * sizeof *without);
    Sources by_lane[VECTOR_LANES] = {0};
    for (int i = 0; i < generic->operand_count; i++)
        for (int lane = 0; lane < words_in_frame(&generic->operands[i]); lane++)
            if (word_is_dynamic(&execution->in[i][lane]) &&
                !add_source(execution, i, lane, without, by_lane))
                return;
    for (int lane = 0; lane < count; lane++) {
        Word *result = &execution->out[0][lane];
        if (by_lane[lane].count == 0)
            *result = word_is_dynamic(result) ? word_concrete(result->bits) : *result;
        else if (is_made_of_masks(execution, &by_lane[lane]))
            *result = word_of(result->bits, build_tree(execution, &by_lane[lane], lane));
    }
}
