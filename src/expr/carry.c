#include "expr/carry.h"

#include "expr/bit_fields.h"
#include "expr/ids.h"
#include "expr/trees.h"

// A node that outlives its region. Operands that look like nodes are positions among these.
// EXPR_WORD is a test that has been lifted, to the element in `a`.
typedef struct {
    ExprOp op;
    Expr expression;
} SavedNode;

typedef struct {
    const Tag *place;
    Tag tree;     // a saved node, or TAG_ZERO
    Expr integer; // if there is no tree
} Pending;

// A packed word. Until its region has been lifted, the tags are nodes and live-out results.
typedef struct {
    Byte bytes[WORD_BYTES];
    Tag element;
    Tag *place;
} PackedWord;

// A word that has constant bits beside opaque ones.
typedef struct {
    const Tag *place;
    uint32_t dynamic;
} PendingField;

struct Carried {
    LIST(PendingField) pending_fields;
    Map fields; // the dynamic bits, by element
    LIST(PackedWord) packed;
    size_t finished_packed;
    Map packed_by_element;
    LIST(SavedNode) nodes;
    Map trees;  // by element
    Map traits; // by block of elements
    LIST(Pending) pending;
    bool has_nans;
};

Carried *carried_new(void) {
    return calloc(1, sizeof(Carried));
}

void carried_free(Carried *carried) {
    if (!carried)
        return;
    list_free(&carried->packed);
    map_free(&carried->packed_by_element);
    list_free(&carried->nodes);
    map_free(&carried->trees);
    map_free(&carried->traits);
    list_free(&carried->pending);
    list_free(&carried->pending_fields);
    map_free(&carried->fields);
    free(carried);
}

// The same as an EXPR_INTEGER node, if it can be one.
static Tag as_integer(Formula *formula, Tag tag, uint32_t site) {
    ExprOp op = formula_op(formula, tag);
    if (!ids_exist(formula) || op_is_sum(op) || op == EXPR_INTEGER)
        return tag;
    IdFunction function = ids_read(formula, &(Word){{.tag = tag}}, 4);
    return id_function_is_known(&function) ? ids_integer(formula, &function, site) : tag;
}

static Tag add_saved(Formula *formula, SavedNode node) {
    formula->exhausted |= !list_push(&formula->carried->nodes, node);
    return FIRST_NODE + (Tag)formula->carried->nodes.count - 1;
}

static bool has_only_elements(const Formula *formula, Tag test) {
    ExprOp op = formula_op(formula, test);
    Expr node = formula_expr(formula, test);
    return ((op >= EXPR_LESS && op <= EXPR_IS_NAN) || op == EXPR_INTEGER) && !tag_is_node(node.a) &&
           !tag_is_node(node.b);
}

static Tag save_test(Formula *formula, Tag test, uint32_t site) {
    if (tag_is_node(test) && !has_only_elements(formula, test))
        test = as_integer(formula, test, site);
    if (!tag_is_node(test))
        return test;
    return add_saved(formula,
                     has_only_elements(formula, test)
                         ? (SavedNode){formula_op(formula, test), formula_expr(formula, test)}
                         : (SavedNode){EXPR_WORD, {test, 0, 0}});
}

static Tag save_tree(Formula *formula, Tag tree, uint32_t site) {
    if (!tag_is_dynamic(tree))
        return tree;
    Expr select = formula_expr(formula, tree);
    select.a = save_test(formula, select.a, site);
    select.b = save_tree(formula, select.b, site);
    select.c = save_tree(formula, select.c, site);
    return add_saved(formula, (SavedNode){EXPR_SELECT, select});
}

// It only passes bytes on, so to the rest of the region's end it looks like a constant. One that
// has only opaque bytes, such as printed digits, is an ordinary result.
static bool save_packed(Formula *formula, Result *result, uint32_t site) {
    if (!bytes_are_packed(formula, *result->tag))
        return false;
    // Its placeholder has no operands, or else text in an old input buffer would depend on the
    // input.
    PackedWord word = {.element = formula_node(formula, EXPR_OPAQUE, TAG_ZERO, TAG_ZERO, site),
                       .place = result->tag};
    bytes_of_tag(formula, *result->tag, word.bytes);
    bool has_numbers = false;
    for (int i = 0; i < WORD_BYTES; i++)
        has_numbers |= tag_is_dynamic(word.bytes[i].tag) &&
                       !op_is_opaque(formula_op(formula, word.bytes[i].tag));
    if (has_numbers && list_push(&formula->carried->packed, word))
        *result->tag = TAG_UNNAMED;
    return *result->tag == TAG_UNNAMED;
}

static void add_result(Formula *formula, LiveOut *live_out, Tag *tag) {
    if (tag_is_node(*tag))
        formula->exhausted |=
            !list_push(&live_out->results, (Result){PLACE_OTHER, tag, true, WORD_BYTES});
}

static void save_field(Formula *formula, const Tag *place) {
    ExprOp op = formula_op(formula, *place);
    if (op != EXPR_INT_OR && op != EXPR_INT_AND && op != EXPR_BYTES && op != EXPR_JOINED &&
        op != EXPR_SELECT && op != EXPR_INTEGER)
        return;
    PendingField field = {place, fields_dynamic_bits(formula, *place)};
    if (field.dynamic != UINT32_MAX)
        formula->exhausted |= !list_push(&formula->carried->pending_fields, field);
}

static void save_result(Formula *formula, const Result *result, uint32_t site) {
    Pending pending = {.place = result->tag};
    if (!result->is_leftover && tree_holds_booleans(formula, *result->tag)) {
        pending.tree = save_tree(formula, *result->tag, site);
        *result->tag = algebra_opaque(formula, *result->tag, TAG_ZERO, site);
    } else {
        Tag integer = as_integer(formula, *result->tag, site);
        if (formula_op(formula, integer) != EXPR_INTEGER)
            return;
        pending.integer = formula_expr(formula, integer);
    }
    formula->exhausted |= !list_push(&formula->carried->pending, pending);
}

void carry_save(Formula *formula, LiveOut *live_out, uint32_t site) {
    Carried *carried = formula->carried;
    size_t first = carried->nodes.count;
    size_t kept = 0;
    for (size_t i = 0; i < live_out->results.count && !formula->exhausted; i++) {
        if (save_packed(formula, &live_out->results.items[i], site))
            continue;
        save_field(formula, live_out->results.items[i].tag);
        save_result(formula, &live_out->results.items[i], site);
        live_out->results.items[kept++] = live_out->results.items[i];
    }
    live_out->results.count = kept;
    for (size_t i = first; i < carried->nodes.count; i++)
        if (carried->nodes.items[i].op == EXPR_WORD)
            add_result(formula, live_out, &carried->nodes.items[i].expression.a);
    for (size_t i = carried->finished_packed; i < carried->packed.count; i++) {
        add_result(formula, live_out, &carried->packed.items[i].element);
        for (int k = 0; k < WORD_BYTES; k++) {
            save_field(formula, &carried->packed.items[i].bytes[k].tag);
            add_result(formula, live_out, &carried->packed.items[i].bytes[k].tag);
        }
    }
}

void carry_finish(Formula *formula) {
    Carried *carried = formula->carried;
    for (; carried->finished_packed < carried->packed.count; carried->finished_packed++) {
        const PackedWord *word = &carried->packed.items[carried->finished_packed];
        *word->place = word->element;
        formula_remember(formula, &carried->packed_by_element, word->element,
                         carried->finished_packed);
    }
    FOR_EACH (const Pending *, pending, &carried->pending) {
        Tag element = *pending->place;
        if (!tag_is_dynamic(element) || tag_is_node(element))
            continue;
        if (pending->tree)
            formula_remember(formula, &carried->trees, element, pending->tree);
        else
            ids_note_element(formula, element, pending->integer);
    }
    carried->pending.count = 0;
    FOR_EACH (const PendingField *, field, &carried->pending_fields)
        if (tag_is_dynamic(*field->place) && !tag_is_node(*field->place))
            formula_remember(formula, &carried->fields, *field->place, field->dynamic);
    carried->pending_fields.count = 0;
}

static Tag revive(Formula *formula, Tag saved) {
    if (!tag_is_node(saved))
        return saved;
    SavedNode node = formula->carried->nodes.items[saved - FIRST_NODE];
    Expr fields = node.expression;
    if (node.op != EXPR_SELECT)
        return node.op == EXPR_WORD ? fields.a
                                    : formula_node(formula, node.op, fields.a, fields.b, fields.c);
    Tag test = revive(formula, fields.a);
    Tag yes = revive(formula, fields.b);
    return algebra_select_by(formula, test, yes, revive(formula, fields.c));
}

void carry_note_tensor(Formula *formula, Tag first, size_t size, unsigned traits) {
    formula->carried->has_nans |= traits & MAY_HOLD_NAN;
    for (size_t done = 0; traits && done < size; done += TAG_BLOCK)
        formula_remember(formula, &formula->carried->traits, (first + done) / TAG_BLOCK, traits);
}

unsigned carry_traits(const Formula *formula, Tag tag) {
    const MapValue *entry = map_find(&formula->carried->traits, tag / TAG_BLOCK);
    return entry ? (unsigned)entry->number : 0;
}

const Byte *carry_bytes(const Formula *formula, Tag tag) {
    const MapValue *known = map_find(&formula->carried->packed_by_element, tag);
    return known ? formula->carried->packed.items[known->number].bytes : NULL;
}

uint32_t carry_dynamic_bits(const Formula *formula, Tag element) {
    const MapValue *known = map_find(&formula->carried->fields, element);
    return known ? (uint32_t)known->number : UINT32_MAX;
}

bool carry_has_nans(const Formula *formula) {
    return formula->carried->has_nans;
}

bool carry_has_trees(const Formula *formula) {
    return formula->carried->trees.count > 0;
}

Tag carry_revive(Formula *formula, Tag tag) {
    if (!carry_has_trees(formula) || !tag_is_dynamic(tag) || tag_is_node(tag))
        return tag;
    const MapValue *tree = map_find(&formula->carried->trees, tag);
    return tree ? revive(formula, (Tag)tree->number) : tag;
}
