#include "lift/describe.h"

#include <stdarg.h>

#include "support/bits.h"

enum { MAX_DEPTH = 6 };

typedef struct {
    const Formula *formula;
    const Tensors *tensors;
    char *text;
    size_t length, size;
} Writer;

__attribute__((format(printf, 2, 3))) static void put(Writer *writer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length =
        vsnprintf(writer->text + writer->length, writer->size - writer->length, format, arguments);
    va_end(arguments);
    writer->length = (size_t)min_of((int64_t)writer->length + length, (int64_t)writer->size - 1);
}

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
    put(writer, count > 1 ? "sum(" : "(");
    put_tag(writer, example.a, depth + 1);
    put(writer, " * ");
    put_tag(writer, example.b, depth + 1);
    if (count > 1)
        put(writer, " and %zu more products", count - 1);
    put(writer, ")");
    if (tag != TAG_ZERO) {
        put(writer, " + ");
        put_tag(writer, tag, depth + 1);
    }
}

static void put_tag(Writer *writer, Tag tag, int depth) {
    const Formula *formula = writer->formula;
    ExprOp op = formula_op(formula, tag);
    if (!tag_is_dynamic(tag)) {
        put(writer, "%g", (double)float_of_bits(formula_bits(formula, tag)));
    } else if (!tag_is_node(tag)) {
        const Tensor *tensor = tensor_of(writer->tensors, tag);
        put(writer, "v%d[%u]", tensor->value, tag - tensor->first);
    } else if (depth >= MAX_DEPTH) {
        put(writer, "...");
    } else if (op_is_product(op) || op_is_tally(op)) {
        put_products(writer, tag, depth);
    } else {
        Tag operands[3];
        int count = formula_operands(formula, tag, operands);
        bool is_opaque = op_is_opaque(op);
        put(writer, "%s(",
            is_opaque ? formula->sites.items[formula_expr(formula, tag).c].what
                      : formula_op_name(op));
        for (int i = 0; i < count - (is_opaque && count > 1 && operands[1] == TAG_ZERO); i++) {
            put(writer, "%s", i ? ", " : "");
            put_tag(writer, operands[i], depth + 1);
        }
        put(writer, ")");
    }
}

void describe_formula(const Formula *formula, const Tensors *tensors, Tag tag, char *text,
                      size_t size) {
    text[0] = '\0';
    put_tag(&(Writer){formula, tensors, text, 0, size}, tag, 0);
}
