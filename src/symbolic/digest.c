#include "symbolic/digest.h"

uint32_t digest_of_element(const Formula *formula, Tag element) {
    size_t block = (element - FIRST_ELEMENT) / TAG_BLOCK;
    if (block < formula->buffer_blocks.count && formula->buffer_blocks.items[block])
        element = formula->buffer_blocks.items[block][element % TAG_BLOCK];
    return DIGEST_OF_TAG(element);
}

// Needs the hashes of all nodes up to this operand.
static uint32_t digest_of_operand(const Formula *formula, Tag tag) {
    if (tag_is_node(tag))
        return formula->node_digests.items[tag - FIRST_NODE];
    if (tag_is_dynamic(tag))
        return digest_of_element(formula, tag);
    return tag == TAG_ZERO ? 0 : (uint32_t)hash_mix(formula_bits(formula, tag), 0);
}

// A sum's hash is that of its parts added up, whichever of its products have been kept as nodes.
static uint32_t digest_of_node(const Formula *formula, Tag tag) {
    ExprOp op = formula_op(formula, tag);
    Expr node = formula_expr(formula, tag);
    if (op == EXPR_ADD)
        return digest_of_operand(formula, node.a) + digest_of_operand(formula, node.b);
    if (op_is_sum(op)) {
        uint32_t part =
            op == EXPR_RUN      ? DIGEST_OF_TAG(tag)
            : op == EXPR_ELIDED ? node.b
            : tag_is_dynamic(node.b)
                ? digest_of_operand(formula, node.a) * digest_of_operand(formula, node.b)
                : digest_of_operand(formula, node.a) * DIGEST_OF_WEIGHT(node.b);
        return part + digest_of_operand(formula, node.c);
    }
    Tag fields[] = {node.a, node.b, node.c};
    int operands = formula_operands(formula, tag, (Tag[3]){0});
    uint64_t hash = op;
    for (int i = 0; i < 3; i++)
        hash = hash_mix(hash, i < operands ? digest_of_operand(formula, fields[i]) : fields[i]);
    return (uint32_t)hash;
}

uint32_t digest_of_factor(Formula *formula, Tag factor) {
    while (tag_is_node(factor) && formula->node_digests.count <= factor - FIRST_NODE) {
        uint32_t digest = digest_of_node(formula, FIRST_NODE + (Tag)formula->node_digests.count);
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
