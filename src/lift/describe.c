#include "lift/describe.h"

#include "support/bits.h"

enum { MAX_DEPTH = 6 }; // more would not fit in a line

typedef struct {
    const Formula *formula;
    const Tensors *tensors;
    FILE *out;
} Writer;

static void put_tag(Writer *writer, Tag tag, int depth);

static void put_products(Writer *writer, Tag tag, int depth) {
    const Formula *formula = writer->formula;
    Expr example = {0};
    size_t count = 0;
    for (ExprOp op; op = formula_op(formula, tag), op_is_product(op) || op_is_tally(op);) {
        Expr link = formula_expr(formula, tag);
        count += op_is_tally(op) ? link.a : 1;
        example = op_is_tally(op) ? example : link;
        tag = link.c;
    }
    fprintf(writer->out, count > 1 ? "sum(" : "(");
    put_tag(writer, example.a, depth + 1);
    fprintf(writer->out, " * ");
    put_tag(writer, example.b, depth + 1);
    if (count > 1)
        fprintf(writer->out, " and %zu more products", count - 1);
    fprintf(writer->out, ")");
    if (tag != TAG_ZERO) {
        fprintf(writer->out, " + ");
        put_tag(writer, tag, depth + 1);
    }
}

static void put_tag(Writer *writer, Tag tag, int depth) {
    const Formula *formula = writer->formula;
    ExprOp op = formula_op(formula, tag);
    if (!tag_is_dynamic(tag)) {
        fprintf(writer->out, "%g", (double)float_of_bits(formula_bits(formula, tag)));
    } else if (!tag_is_node(tag)) {
        const Tensor *tensor = tensor_of(writer->tensors, tag);
        fprintf(writer->out, "v%d[%u]", tensor->value, tag - tensor->first);
    } else if (depth >= MAX_DEPTH) {
        fprintf(writer->out, "...");
    } else if (op_is_product(op) || op_is_tally(op)) {
        put_products(writer, tag, depth);
    } else {
        Tag operands[3];
        int count = formula_operands(formula, tag, operands);
        bool is_opaque = op_is_opaque(op);
        fprintf(writer->out, "%s(",
                is_opaque ? formula->sites.items[formula_expr(formula, tag).c].what
                          : formula_op_name(op));
        for (int i = 0; i < count - (is_opaque && count > 1 && operands[1] == TAG_ZERO); i++) {
            fprintf(writer->out, "%s", i ? ", " : "");
            put_tag(writer, operands[i], depth + 1);
        }
        fprintf(writer->out, ")");
    }
}

void describe_formula(const Formula *formula, const Tensors *tensors, Tag tag, char *text,
                      size_t size) {
    memset(text, 0, size);
    FILE *out = fmemopen(text, size, "w");
    if (!out)
        return;
    put_tag(&(Writer){formula, tensors, out}, tag, 0);
    (void)fclose(out); // it fails if the text is cut short
}
