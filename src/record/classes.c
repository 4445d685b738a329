#include "record/classes.h"

#include "expr/transforms.h"
#include "support/bits.h"

enum {
    // A signature is a hash of how a node is made, below its depth in operations.
    DEPTH_SHIFT = 48,
    MAX_DEPTH = 0xffff,
    DEPTH_OF_A_LAYER = 128,
    // Salts, which give a node another class for each role that it has.
    AS_FACTOR = 101,
    AS_MEMBER = 102,
    AS_MULTIPLICATION = 1,
    AS_FINISHED_SUMS = 2,
    AS_START_OF_SUM = 4,
};

typedef struct {
    Classes *classes;
    const Formula *formula;
    const Tensors *tensors;
    uint64_t recent[4]; // classes already noted in this update
    bool is_opaque;     // the node at hand has no formula
    bool failed;
} Update;

static uint64_t depth_of(uint64_t signature) {
    return signature >> DEPTH_SHIFT;
}

static uint64_t larger(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

// `deepest` is the signature of the deepest operand.
static uint64_t derive(uint64_t hash, uint64_t deepest) {
    return (uint64_t)min_of((int64_t)depth_of(deepest) + 1, MAX_DEPTH) << DEPTH_SHIFT |
           hash >> (64 - DEPTH_SHIFT);
}

static uint64_t signature_of(const Update *update, Tag tag) {
    if (!tag_is_dynamic(tag))
        return 0;
    return tag_is_node(tag) ? update->classes->signatures.items[tag - FIRST_NODE]
                            : 1 + tensor_number(update->tensors, tag);
}

static int layer_of(const Update *update, Tag tag) {
    return tag_is_node(tag) ? update->classes->layers.items[tag - FIRST_NODE] : 0;
}

static bool deeper_product_since(const Classes *classes, uint64_t depth, uint32_t stretch) {
    for (size_t i = depth + 1; i < classes->last_product_by_depth.count; i++)
        if (classes->last_product_by_depth.items[i] > stretch + 1 &&
            classes->last_product_by_depth.items[i] <= classes->stretch)
            return true;
    return false;
}

static void note_class(Update *update, uint64_t key) {
    Classes *classes = update->classes;
    // The allocator looks at stale tensor data again and again, which must not tie layers together.
    if (update->is_opaque)
        key ^= hash_mix(classes->last_plain_stretch, 0) >> (64 - DEPTH_SHIFT);
    else
        classes->last_plain_stretch = classes->stretch;
    uint64_t *recent = &update->recent[key % COUNT_OF(update->recent)];
    if (*recent == key)
        return;
    *recent = key;
    MapValue *number = map_insert(&classes->numbers, key);
    if (!number || (number->number == 0 && !list_push(&classes->classes, (Class){0}))) {
        update->failed = true;
        return;
    }
    if (number->number == 0)
        number->number = classes->classes.count;
    Class *class = &classes->classes.items[number->number - 1];
    if (class->count > 0 && classes->nest - class->last_nest <= 1)
        classes->neighbours.items[class->last_stretch] = classes->stretch;
    class->last_stretch = classes->stretch;
    class->last_nest = classes->nest;
    Stretches *latest =
        &class->generations[class->count == 0 || class->count > MAX_GENERATIONS ? 0
                                                                                : class->count - 1];
    bool is_new = class->count == 0 || (class->count <= MAX_GENERATIONS &&
                                        deeper_product_since(classes, depth_of(key), latest->last));
    if (is_new && ++class->count <= MAX_GENERATIONS)
        class->generations[class->count - 1] = (Stretches){classes->stretch, classes->stretch};
    else
        (is_new ? class->generations : latest)->last = classes->stretch;
}

static uint64_t product_signature(const Update *update, Tag factor) {
    uint64_t signature = signature_of(update, factor);
    return derive(hash_mix(signature, AS_FACTOR), signature);
}

static void note_product(Update *update, uint64_t signature) {
    Classes *classes = update->classes;
    note_class(update, signature);
    while (!update->failed && classes->last_product_by_depth.count <= depth_of(signature))
        update->failed = !list_push(&classes->last_product_by_depth, 0);
    if (!update->failed)
        classes->last_product_by_depth.items[depth_of(signature)] = classes->stretch + 1;
}

static uint64_t pair_class(uint64_t a, uint64_t b) {
    return a == b ? a : derive(hash_mix(a + b, 0), larger(a, b));
}

// Sums that a later loop nest only adds up were finished, like those of a Conv before a pool.
static void note_pair(Update *update, uint64_t a, uint64_t b) {
    const Classes *classes = update->classes;
    uint64_t key = pair_class(a, b);
    const MapValue *products = map_find(&classes->numbers, key ^ AS_MULTIPLICATION);
    bool are_finished =
        products && classes->classes.items[products->number - 1].last_nest != classes->nest;
    note_class(update, are_finished ? key ^ AS_FINISHED_SUMS : key);
}

// A chain has the signature of its deepest member, however long it is.
static uint64_t member_signature(const Update *update, ExprOp kind, Tag operand) {
    uint64_t signature = signature_of(update, operand);
    ExprOp op = formula_op(update->formula, operand);
    if (signature == 0 || (kind == EXPR_ADD ? op_is_sum(op) : op == kind))
        return signature;
    return derive(hash_mix(signature, AS_MEMBER + kind), signature);
}

static uint64_t classify(Update *update, Tag tag, int *layer) {
    ExprOp op = formula_op(update->formula, tag);
    Expr node = formula_expr(update->formula, tag);
    Tag operands[3];
    int count = formula_operands(update->formula, tag, operands);
    uint64_t hash = op;
    uint64_t deepest = 0;
    update->is_opaque = op_is_opaque(op);
    for (int i = 0; i < count; i++) {
        update->is_opaque |=
            tag_is_node(operands[i]) && update->classes->is_opaque.items[operands[i] - FIRST_NODE];
        *layer = (int)max_of(*layer, layer_of(update, operands[i]));
        hash = op == EXPR_MUL ? hash + hash_mix(signature_of(update, operands[i]), 0)
                              : hash_mix(hash, signature_of(update, operands[i]));
        deepest = larger(deepest, signature_of(update, operands[i]));
    }
    // Samples and counts are made whenever a sum is next used, so their time says nothing.
    if (op_is_product(op) || op_is_tally(op)) {
        uint64_t product =
            op_is_tally(op) ? 0 : product_signature(update, node.a > node.b ? node.a : node.b);
        // Sums of products are a layer whatever they are made from.
        update->is_opaque = false;
        if (op == EXPR_TERM)
            note_product(update, product);
        bool follows_product = op_is_product(formula_op(update->formula, node.c));
        if (!op_is_tally(op) && follows_product &&
            !transform_may_go_on(update->formula, node.c, node.a, node.b))
            *layer = (int)max_of(*layer, layer_of(update, node.a) + 1);
        uint64_t rest = member_signature(update, EXPR_ADD, node.c);
        bool is_long = op_is_tally(op) || follows_product;
        const Classes *classes = update->classes;
        return classes->is_by_nests && is_long && *layer > classes->layers_before_nests &&
                       *layer < UINT8_MAX
                   ? derive(0, (uint64_t)*layer * DEPTH_OF_A_LAYER << DEPTH_SHIFT)
                   : larger(product, rest);
    }
    if (op == EXPR_ADD || op == EXPR_MAX || op == EXPR_MIN) {
        uint64_t a = member_signature(update, op, node.a);
        uint64_t b = member_signature(update, op, node.b);
        note_pair(update, a, b);
        return larger(a, b);
    }
    uint64_t signature = derive(hash_mix(hash, 0), deepest);
    note_class(update, signature);
    return signature;
}

static void note_multiplication(Update *update, Tag factor) {
    Classes *classes = update->classes;
    if (factor == TAG_ZERO)
        return;
    uint64_t signature = product_signature(update, factor);
    note_product(update, signature);
    note_class(update, signature ^ AS_MULTIPLICATION);
    if (!update->failed)
        classes->classes
            .items[map_find(&classes->numbers, signature ^ AS_MULTIPLICATION)->number - 1]
            .is_multiplication = true;
}

// All the results of a probed nest have one tag, so whatever follows makes only one node. Products
// and sums become nodes again wherever they are used, which says nothing.
static void note_repetition(Update *update, Tag node) {
    ExprOp op = formula_op(update->formula, node);
    if (op != EXPR_MUL && !op_is_sum(op) && !update->classes->is_opaque.items[node - FIRST_NODE])
        note_class(update, signature_of(update, node));
}

bool classes_update(Classes *classes, Formula *formula, const Tensors *tensors, uint32_t stretch) {
    Update update = {.classes = classes, .formula = formula, .tensors = tensors};
    classes->stretch = stretch;
    while (classes->neighbours.count <= stretch)
        if (!list_push(&classes->neighbours, 0))
            return false;
    if (!list_reserve(&classes->signatures, formula->nodes.count) ||
        !list_reserve(&classes->layers, formula->nodes.count) ||
        !list_reserve(&classes->is_opaque, formula->nodes.count))
        return false;
    for (size_t i = classes->signatures.count; i < formula->nodes.count; i++) {
        int layer = 0;
        classes->signatures.items[i] = classify(&update, FIRST_NODE + (Tag)i, &layer);
        classes->is_opaque.items[i] = update.is_opaque;
        classes->has_opaque_work |= update.is_opaque;
        classes->layers.items[i] = (uint8_t)min_of(layer, UINT8_MAX);
        classes->deepest_layer = (int)max_of(classes->deepest_layer, layer);
    }
    classes->signatures.count = formula->nodes.count;
    update.is_opaque = false;

    ElidedOperands seen = formula->elided;
    note_multiplication(&update, seen.multiplied.first);
    note_multiplication(&update, seen.multiplied.last);
    if (seen.added.first) {
        note_class(&update, product_signature(&update, seen.added.first) ^ AS_START_OF_SUM);
        note_class(&update, product_signature(&update, seen.added.last) ^ AS_START_OF_SUM);
    }
    if (classes->is_by_nests && seen.repeated)
        note_repetition(&update, seen.repeated);
    if (tag_is_dynamic(seen.summands[0] | seen.summands[1])) {
        uint64_t sides[2];
        for (int i = 0; i < 2; i++)
            sides[i] =
                tag_is_dynamic(seen.summands[i]) ? product_signature(&update, seen.summands[i]) : 0;
        note_pair(&update, sides[0], sides[1]);
    }
    formula->elided = (ElidedOperands){0};
    return !update.failed;
}

// reach[i] is the last stretch to which stretch i is tied, for the first `known` stretches.
static void mark_splits(const uint32_t *reach, size_t known, bool *is_split, size_t count) {
    uint32_t furthest = 0;
    for (size_t i = 0; i < count; i++) {
        if (i < known)
            furthest = (uint32_t)max_of(furthest, reach[i]);
        is_split[i] = furthest > i;
    }
}

bool classes_find_splits(const Classes *classes, bool only_multiplications, bool *is_split,
                         size_t count) {
    // Of the classes that begin in each stretch.
    AUTO_FREE uint32_t *reach = array_new(uint32_t, count + 1);
    if (!reach)
        return false;
    FOR_EACH (const Class *, class, &classes->classes) {
        if (only_multiplications && !class->is_multiplication)
            continue;
        for (int k = 0; k < (class->count > MAX_GENERATIONS ? 1 : class->count); k++)
            reach[class->generations[k].first] =
                (uint32_t)max_of(reach[class->generations[k].first], class->generations[k].last);
    }
    mark_splits(reach, count, is_split, count);
    return true;
}

void classes_find_splits_nearby(const Classes *classes, bool *is_split, size_t count) {
    mark_splits(classes->neighbours.items, classes->neighbours.count, is_split, count);
}

void classes_free(Classes *classes) {
    list_free(&classes->neighbours);
    list_free(&classes->signatures);
    list_free(&classes->layers);
    list_free(&classes->is_opaque);
    list_free(&classes->classes);
    list_free(&classes->last_product_by_depth);
    map_free(&classes->numbers);
}
