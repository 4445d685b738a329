#include "expr/digest.h"

Tag digest_original(const Formula *formula, Tag tag) {
    size_t block = (tag - FIRST_ELEMENT) / TAG_BLOCK;
    bool is_in_buffer = block < formula->buffer_blocks.count && formula->buffer_blocks.items[block];
    return is_in_buffer ? formula->buffer_blocks.items[block][tag % TAG_BLOCK] : tag;
}

uint32_t digest_of_element(const Formula *formula, Tag element) {
    element = digest_original(formula, element);
    return DIGEST_OF_TAG(formula->seed, element);
}

// Needs the digests of all nodes up to this operand.
static NodeDigest as_summand(const Formula *formula, Tag tag) {
    if (tag_is_node(tag))
        return formula->node_digests.items[tag - FIRST_NODE];
    if (tag == TAG_ZERO)
        return (NodeDigest){0, 0};
    return (NodeDigest){tag_is_dynamic(tag)
                            ? digest_of_element(formula, tag)
                            : digest_of_pair(formula->seed, EXPR_WORD, formula_bits(formula, tag)),
                        1};
}

// The digest of a sum may be even, so it is hashed again before anything multiplies it.
static uint32_t as_factor(const Formula *formula, NodeDigest sum) {
    return sum.terms > 1 ? digest_of_pair(formula->seed, EXPR_ADD, sum.digest) : sum.digest;
}

static NodeDigest add(const Formula *formula, NodeDigest a, NodeDigest b) {
    NodeDigest sum = {a.digest + b.digest, a.terms + b.terms};
    return sum.terms > MAX_DIGEST_TERMS ? (NodeDigest){as_factor(formula, sum), 1} : sum;
}

static uint32_t digest_of_operand(const Formula *formula, Tag tag) {
    return as_factor(formula, as_summand(formula, tag));
}

// A sum's digest is that of its parts added up, whichever of its products have been kept as nodes.
static NodeDigest digest_of_node(const Formula *formula, Tag tag) {
    ExprOp op = formula_op(formula, tag);
    Expr node = formula_expr(formula, tag);
    if (op == EXPR_ADD)
        return add(formula, as_summand(formula, node.a), as_summand(formula, node.b));
    if (op_is_tally(op)) {
        NodeDigest products = {op == EXPR_RUN ? DIGEST_OF_TAG(formula->seed, tag) : node.b, node.a};
        return add(formula, products, as_summand(formula, node.c));
    }
    if (op_is_product(op)) {
        uint32_t product = digest_of_operand(formula, node.a);
        product = tag_is_dynamic(node.b)
                      ? digest_of_pair(formula->seed, EXPR_MUL,
                                       (uint64_t)product * digest_of_operand(formula, node.b))
                      : product * DIGEST_OF_TAG(formula->seed, node.b);
        return add(formula, (NodeDigest){product, 1}, as_summand(formula, node.c));
    }
    Tag fields[] = {node.a, node.b, node.c};
    int operands = formula_operands(formula, tag, (Tag[3]){0});
    uint64_t hash = 0;
    for (int i = 0; i < 3; i++)
        hash = hash_mix(hash, i < operands ? digest_of_operand(formula, fields[i]) : fields[i]);
    return (NodeDigest){digest_of_pair(formula->seed, op, hash), 1};
}

uint32_t digest_of_factor(Formula *formula, Tag factor) {
    while (tag_is_node(factor) && formula->node_digests.count <= factor - FIRST_NODE) {
        NodeDigest digest = digest_of_node(formula, FIRST_NODE + (Tag)formula->node_digests.count);
        if (!list_push(&formula->node_digests, digest)) {
            formula->exhausted = true;
            return 0;
        }
    }
    return digest_of_operand(formula, factor);
}

bool digest_note_buffer(Formula *formula, Tag first, const Tag *elements, size_t count) {
    size_t begin = (first - FIRST_ELEMENT) / TAG_BLOCK;
    for (size_t block = formula->buffer_blocks.count; block * TAG_BLOCK < begin * TAG_BLOCK + count;
         block++)
        if (!list_push(&formula->buffer_blocks,
                       block < begin ? NULL : elements + (block - begin) * TAG_BLOCK))
            return false;
    return true;
}
