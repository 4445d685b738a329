// Einsum, as transposes, sums and matrix products, from left to right.
#include <ctype.h>
#include <string.h>

#include "import/call.h"

// The axes that "..." stands for are labelled with digits, from the last one backwards.
typedef struct {
    char of[MAX_RANK + 1];
} Labels;

typedef struct {
    Tensor *tensor;
    Labels labels;
} Term;

static bool has(const char *labels, char label) {
    return strchr(labels, label) != NULL;
}

static void append(const Call *call, Labels *labels, char label) {
    size_t length = strlen(labels->of);
    if (length == MAX_RANK)
        call_fail(call, "a term has more than %d axes", MAX_RANK);
    labels->of[length] = label;
}

static int64_t length_of(const Term *term, char label) {
    return term->tensor->shape.dims[strchr(term->labels.of, label) - term->labels.of];
}

// Reads up to a comma or the arrow. The dots stand for that many axes.
static Labels read_labels(const Call *call, const char **text, int dotted) {
    Labels labels = {0};
    for (; **text && !has(",-", **text); ++*text) {
        if (strncmp(*text, "...", 3) == 0) {
            for (*text += 2; dotted > 0; dotted--)
                append(call, &labels, (char)('0' + dotted - 1));
        } else if (isalpha((unsigned char)**text)) {
            append(call, &labels, **text);
        } else if (**text != ' ') {
            call_fail(call, "the equation is malformed");
        }
    }
    return labels;
}

static Term transposed(Term term, Labels order) {
    int perm[MAX_RANK] = {0};
    for (int axis = 0; order.of[axis]; axis++)
        perm[axis] = (int)(strchr(term.labels.of, order.of[axis]) - term.labels.of);
    return (Term){tensor_transpose(term.tensor, perm), order};
}

// Where a label occurs twice.
static Term diagonal(const Call *call, Term term) {
    Shape full = term.tensor->shape, shape = {0};
    Labels once = {0};
    int64_t strides[MAX_RANK], steps[MAX_RANK] = {0};
    shape_strides(&full, strides);
    for (int axis = 0; axis < full.rank; axis++) {
        char label = term.labels.of[axis];
        if (full.dims[axis] != length_of(&term, label))
            call_fail(call, "the axes '%c' differ in length", label);
        if (!has(once.of, label)) {
            append(call, &once, label);
            shape.dims[shape.rank++] = full.dims[axis];
        }
        steps[strchr(once.of, label) - once.of] += strides[axis];
    }
    if (shape.rank == full.rank)
        return term;
    return (Term){tensor_take(term.tensor, tensor_offsets(call->importer, shape, steps)), once};
}

// Sums over the axes that are not among those `kept`.
static Term summed(const Call *call, Term term, const char *kept) {
    Labels left = {0};
    unsigned axes = 0;
    for (int axis = 0; term.labels.of[axis]; axis++) {
        if (has(kept, term.labels.of[axis]))
            append(call, &left, term.labels.of[axis]);
        else
            axes |= 1u << axis;
    }
    return axes ? (Term){tensor_apply(OP_REDUCE_SUM, &term.tensor, 1, &(Attributes){.axes = axes}),
                         left}
                : term;
}

// The term as a stack of matrices, whose rows and columns each join several axes.
static Tensor *as_matrices(const Call *call, Term term, Labels batch, Labels rows, Labels columns) {
    Labels order = batch;
    Shape shape = {.rank = (int)strlen(batch.of)};
    if (shape.rank + 2 > MAX_RANK)
        call_fail(call, "a product has more than %d axes", MAX_RANK);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = length_of(&term, batch.of[axis]);
    for (int side = 0; side < 2; side++, shape.rank++) {
        shape.dims[shape.rank] = 1;
        for (const char *at = side ? columns.of : rows.of; *at; at++) {
            append(call, &order, *at);
            shape.dims[shape.rank] *= length_of(&term, *at);
        }
    }
    return tensor_reshape(transposed(term, order).tensor, shape);
}

// An axis of length 1 is broadcast, which is as if the term did not have it.
static Term without_broadcast_axes(const Call *call, Term term, const Term *other) {
    Labels labels = {0};
    Shape shape = {0};
    for (const char *at = term.labels.of; *at; at++) {
        if (length_of(&term, *at) == 1 && has(other->labels.of, *at) && length_of(other, *at) != 1)
            continue;
        append(call, &labels, *at);
        shape.dims[shape.rank++] = length_of(&term, *at);
    }
    return (Term){tensor_reshape(term.tensor, shape), labels};
}

// `needed` has the labels of the result and of the later terms.
static Term multiplied(const Call *call, Term left, Term right, const char *needed) {
    left = without_broadcast_axes(call, left, &right);
    right = without_broadcast_axes(call, right, &left);
    Labels batch = {0}, rows = {0}, inner = {0}, columns = {0};
    for (const char *at = left.labels.of; *at; at++)
        append(call, !has(right.labels.of, *at) ? &rows : has(needed, *at) ? &batch : &inner, *at);
    for (const char *at = right.labels.of; *at; at++) {
        if (!has(left.labels.of, *at))
            append(call, &columns, *at);
        else if (length_of(&left, *at) != length_of(&right, *at))
            call_fail(call, "the axes '%c' differ in length", *at);
    }
    Tensor *a = as_matrices(call, left, batch, rows, inner);
    Tensor *b = as_matrices(call, right, batch, inner, columns);
    Term result = {inner.of[0] ? tensor_matmul(a, b) : tensor_binary(OP_MUL, a, b), batch};
    Shape shape = result.tensor->shape;
    shape.rank -= 2;
    for (int side = 0; side < 2; side++) {
        for (const char *at = side ? columns.of : rows.of; *at; at++) {
            append(call, &result.labels, *at);
            shape.dims[shape.rank++] = length_of(side ? &right : &left, *at);
        }
    }
    result.tensor = tensor_reshape(result.tensor, shape);
    return summed(call, result, needed);
}

// Leaves `text` at the arrow or the end. Returns the most axes that dots stand for.
static int read_terms(const Call *call, const char **text, Term *terms) {
    int most_dotted = 0;
    for (size_t i = 0; i < call->input_count; i++) {
        if (i > 0 && *(*text)++ != ',')
            call_fail(call, "the equation has fewer terms than the node has inputs");
        const char *start = *text;
        Tensor *tensor = call_input(call, i);
        int dotted = tensor->shape.rank - (int)strlen(read_labels(call, &start, 0).of);
        terms[i] = (Term){tensor, read_labels(call, text, dotted)};
        if ((int)strlen(terms[i].labels.of) != tensor->shape.rank)
            call_fail(call, "term %zu of the equation does not suit its input's rank", i + 1);
        most_dotted = dotted > most_dotted ? dotted : most_dotted;
    }
    return most_dotted;
}

// Without an arrow, the result has the dots and then the letters that occur once, in order.
static Labels read_result(const Call *call, const char *equation, const char *rest, int dotted) {
    if (*rest && strncmp(rest, "->", 2) != 0)
        call_fail(call, "the equation has more terms than the node has inputs");
    const char *text = *rest ? rest + 2 : "...";
    Labels result = read_labels(call, &text, dotted);
    if (*text)
        call_fail(call, "the equation is malformed");
    for (char letter = 'A'; !*rest && letter <= 'z'; letter++)
        if (has(equation, letter) && strchr(equation, letter) == strrchr(equation, letter))
            append(call, &result, letter);
    return result;
}

static Tensor *einsum(Call *call) {
    enum { MOST_TERMS = 16 };
    const Onnx__AttributeProto *given = call_attribute(call, "equation", ATTRIBUTE_OF(STRING));
    if (!given || !given->s.len || call->input_count < 1 || call->input_count > MOST_TERMS)
        call_fail(call, "it needs an equation, and from 1 to %d inputs", MOST_TERMS);
    char *equation = arena_array(&call->importer->arena, char, given->s.len + 1);
    const char *rest = memcpy(equation, given->s.data, given->s.len);
    Term terms[MOST_TERMS], total = {0};
    int dotted = read_terms(call, &rest, terms);
    Labels result = read_result(call, equation, rest, dotted);
    for (size_t i = 0; i < call->input_count; i++) {
        char needed[(MOST_TERMS + 1) * MAX_RANK + 1], *end = stpcpy(needed, result.of);
        for (size_t later = i + 1; later < call->input_count; later++)
            end = stpcpy(end, terms[later].labels.of);
        Term term = diagonal(call, terms[i]);
        total = i == 0 ? summed(call, term, needed) : multiplied(call, total, term, needed);
    }
    for (const char *at = result.of; *at; at++)
        if (!has(total.labels.of, *at) || has(at + 1, *at))
            call_fail(call, "the result's axis '%c' is in no term, or occurs twice", *at);
    return transposed(total, result).tensor;
}

const Operator IMPORT_EINSUM[] = {
    {"Einsum", einsum, ANY_COUNT, "equation", 0},
    {0},
};
