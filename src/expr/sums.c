// Products and sums of words, one lane at a time.
#include "expr/algebra.h"
#include "expr/bit_formulas.h"
#include "expr/digest.h"
#include "expr/estimates.h"
#include "expr/transforms.h"
#include "support/bits.h"

Tag word_settle(Formula *formula, const Word *word) {
    if (word->count == 0)
        return word->tag == TAG_UNNAMED ? formula_literal(formula, word->bits) : word->tag;
    if (word->count == LONE_PRODUCT)
        return algebra_apply(formula, EXPR_MUL, word->last_x, word->last_w);
    Tag sum = word->tag;
    uint32_t count = word->count & ~IN_RUN;
    if (count > 1)
        sum = formula_node(formula, EXPR_SAMPLE, word->first_x, word->first_w, sum);
    sum = formula_node(formula, EXPR_SAMPLE, word->last_x, word->last_w, sum);
    if (count <= 2)
        return sum;
    if (word->count & IN_RUN)
        return formula_node(formula, EXPR_RUN, count - 2, 0, sum);
    uint32_t digest = word->digest - digest_of_product(formula, word->first_x, word->first_w) -
                      digest_of_product(formula, word->last_x, word->last_w);
    return formula_node(formula, EXPR_ELIDED, count - 2, digest, sum);
}

static Word without_run(Formula *formula, const Word *sum) {
    return sum->count & IN_RUN ? word_of(0, word_settle(formula, sum)) : *sum;
}

static bool continues_run(const Word *sum, Tag x, Tag w) {
    int64_t steps = (int64_t)sum->count - IN_RUN - 1;
    return steps >= 0 && !tag_is_node(x) &&
           ((int64_t)x - sum->last_x) * steps == (int64_t)sum->last_x - sum->first_x &&
           ((int64_t)w - sum->last_w) * steps == (int64_t)sum->last_w - sum->first_w;
}

enum { MAX_SUM_DEPTH = 4 };

static bool holds_products(const Formula *formula, Tag tag, int depth) {
    ExprOp op = formula_node_op(formula, tag);
    if (op != EXPR_ADD)
        return op_is_sum(op);
    Expr sum = formula_expr(formula, tag);
    return depth > 0 &&
           (holds_products(formula, sum.a, depth - 1) || holds_products(formula, sum.b, depth - 1));
}

// A matrix product scales each block of its sums by an alpha of 1 before it adds the next.
static bool is_sum_times_one(const Formula *formula, const Word *sum, const Word *factor) {
    return factor->count == 0 && !tag_is_dynamic(factor->tag) && factor->bits == bits_of_float(1) &&
           (sum->count ? sum->count != LONE_PRODUCT
                       : holds_products(formula, sum->tag, MAX_SUM_DEPTH));
}

Word word_multiply(Formula *formula, const Word *a, const Word *b) {
    if (a->count == 0 && b->count == 0 && a->tag <= TAG_UNNAMED && b->tag <= TAG_UNNAMED)
        return word_of(0, a->tag & b->tag);
    if (is_sum_times_one(formula, a, b) || is_sum_times_one(formula, b, a))
        return word_is_dynamic(a) ? *a : *b;
    Word product = {{.count = LONE_PRODUCT}};
    product.last_x = word_settle(formula, a);
    product.last_w = word_settle(formula, b);
    if (word_is_dynamic(&product)) {
        factors_note(&formula->elided.multiplied,
                     product.last_x > product.last_w ? product.last_x : product.last_w);
        formula->dynamic_work++;
        formula->sum_work++;
    } else if (product.last_x && product.last_w &&
               formula_float(formula, product.last_x) * formula_float(formula, product.last_w) !=
                   0) {
        // A scaled weight must have one tag in all its uses. Only a zero may be padding.
        return word_of(0, word_settle(formula, &product));
    }
    return product;
}

// Code may switch the taps of a window on and off with factors of 1 and 0, where it meets the edge.
static bool is_product_times_one(const Formula *formula, Tag x, Tag w) {
    return formula_node_op(formula, x) == EXPR_MUL &&
           formula_has_bits(formula, w, bits_of_float(1)) &&
           !tag_is_dynamic(formula_expr(formula, x).a & formula_expr(formula, x).b);
}

// Turns a summand into a plain word, a sum, or a lone product that has a dynamic factor first.
static Word as_summand(Formula *formula, const Word *word, const Word *partner) {
    // One element times both parts of a constant is the remainder in an inlined exp. It must be the
    // same node as a summand and as a factor.
    if (word->count == 2 && word->first_x == word->last_x)
        return word_of(0, word_settle(formula, word));
    // A product becomes a node when it passes through a general register.
    bool was_settled = word->count == 0 && formula_node_op(formula, word->tag) == EXPR_MUL;
    if (word->count != LONE_PRODUCT && !was_settled)
        return word->count ? *word : word_of(0, word_settle(formula, word));
    Tag x = was_settled ? formula_expr(formula, word->tag).a : word->last_x;
    Tag w = was_settled ? formula_expr(formula, word->tag).b : word->last_w;
    // Beside a constant, the 1 is rather the scale of one channel.
    bool is_among_products = partner->count || partner->tag == TAG_ZERO ||
                             holds_products(formula, partner->tag, MAX_SUM_DEPTH);
    if (is_among_products && is_product_times_one(formula, (Tag)max_of(x, w), (Tag)min_of(x, w))) {
        Expr product = formula_expr(formula, (Tag)max_of(x, w));
        x = product.a;
        w = product.b;
    }
    if (x == TAG_ZERO || w == TAG_ZERO)
        return word_of(0,
                       tag_is_dynamic(x | w) ? algebra_apply(formula, EXPR_MUL, x, w) : TAG_ZERO);
    // The last product of an exp must be the same node in a Softmax's sum as where it is stored.
    if (!was_settled && (bits_beneath(formula, x) || bits_beneath(formula, w)) &&
        (tag_is_dynamic(x & w) ||
         transform_is_coefficient(formula_bits(formula, (Tag)min_of(x, w))))) {
        Tag product = word_settle(formula, word);
        if (formula_node_op(formula, product) != EXPR_MUL)
            return word_of(0, product);
    }
    Tag quotient =
        tag_is_node(x) || tag_is_node(w) ? estimate_multiply_in_sum(formula, x, w) : TAG_UNNAMED;
    if (quotient != TAG_UNNAMED)
        return word_of(0, quotient);
    if (tag_is_dynamic(x | w))
        return (Word){{.count = LONE_PRODUCT,
                       .last_x = tag_is_dynamic(x) ? x : w,
                       .last_w = tag_is_dynamic(x) ? w : x}};
    // A weight times padding is no part of a sum, but constants that are combined keep their form.
    bool combines_constants =
        partner->count == 0 && partner->tag > TAG_UNNAMED && !tag_is_dynamic(partner->tag);
    bool vanishes =
        algebra_is_neutral(formula, EXPR_ADD, x) || algebra_is_neutral(formula, EXPR_ADD, w);
    return word_of(0, vanishes && !combines_constants ? TAG_ZERO : word_settle(formula, word));
}

// Or scaled, as when a batch norm is folded in at the first use.
static bool is_stored(const Formula *formula, Tag constant) {
    if (formula_op(formula, constant) != EXPR_MUL)
        return formula_address(formula, constant) != 0;
    Expr product = formula_expr(formula, constant);
    return formula_address(formula, product.a) != 0 || formula_address(formula, product.b) != 0;
}

// A linear Resize has a few fractions from 0 to 1 as weights, which the program works out itself.
static bool may_interpolate(const Formula *formula, Tag sum, Tag weight) {
    enum { MOST_NEIGHBOURS = 8 };
    for (int count = 0; count < MOST_NEIGHBOURS; count++) {
        if (tag_is_dynamic(weight) || formula_bits(formula, weight) > bits_of_float(1) ||
            is_stored(formula, weight))
            return false;
        if (formula_op(formula, sum) != EXPR_TERM)
            return sum == TAG_ZERO;
        weight = formula_expr(formula, sum).b;
        sum = formula_expr(formula, sum).c;
    }
    return false;
}

bool sum_keeps_product(const Formula *formula, Tag sum, Tag factor, Tag weight) {
    // A step of Welford's method moves a mean by a share of an element's distance from it.
    bool moves_mean =
        formula_node_op(formula, factor) == EXPR_SUB && formula_expr(formula, factor).b == sum;
    return moves_mean || may_interpolate(formula, sum, weight) ||
           transform_may_go_on(formula, sum, factor, weight);
}

static Word add_product(Formula *formula, Word sum, Tag x, Tag w) {
    bool is_first_use = !tag_is_dynamic(w) && !formula_knows_weight(formula, w, formula->lane);
    if (is_first_use && (sum.count == 0 || (tag_is_node(x) && !(sum.count & IN_RUN))) &&
        sum_keeps_product(formula, sum.tag, x, w)) {
        sum.tag = formula_node(formula, EXPR_TERM, x, w, sum.tag);
        return sum;
    }
    if (is_first_use)
        formula->weight_marks[w] = formula->mark - formula->lane;
    if (!is_first_use || formula->avoids_runs || !continues_run(&sum, x, w))
        sum = without_run(formula, &sum);
    if (is_first_use && sum.count == 0 && !tag_is_node(x) && formula_keeps_runs(formula))
        sum.count = IN_RUN;
    // A repeated weight scales a pool's window, all of whose elements are needed.
    if (!(sum.count & IN_RUN) && (is_first_use || tag_is_dynamic(w) || formula_keeps_all(formula) ||
                                  (sum.count > 0 && sum.last_w == w))) {
        sum.tag = formula_node(formula, EXPR_TERM, x, w, sum.tag);
        return sum;
    }
    if (tag_is_node(x))
        formula->node_ops.items[x - FIRST_NODE] |= NODE_IS_FACTOR;
    if (!(sum.count & IN_RUN))
        sum.digest += digest_of_product(formula, x, w);
    if ((sum.count++ & ~IN_RUN) == 0) {
        sum.first_x = x;
        sum.first_w = w;
    }
    sum.last_x = x;
    sum.last_w = w;
    return sum;
}

static Tag add_tags(Formula *formula, Tag a, Tag b, bool within_products) {
    if (a != TAG_ZERO && b != TAG_ZERO)
        return algebra_apply(formula, EXPR_ADD, a, b);
    // A pool's window of one element must still look like a sum.
    Tag only = a | b;
    bool starts_sum = tag_is_dynamic(only) && !within_products &&
                      !op_is_sum(formula_op(formula, only)) && !estimate_is(formula, only);
    return starts_sum ? formula_node(formula, EXPR_ADD, only, TAG_ZERO, 0) : only;
}

static Word add_sums(Formula *formula, const Word *a, const Word *b) {
    Word sum = b->count ? *b : *a;
    sum.count = a->count + b->count;
    sum.digest = a->digest + b->digest;
    if (a->count) {
        sum.first_x = a->first_x;
        sum.first_w = a->first_w;
    }
    sum.tag = add_tags(formula, a->tag, b->tag, sum.count > 0);
    if (sum.count > 0) {
        formula->elided.summands[0] = a->count ? a->last_x : a->tag;
        formula->elided.summands[1] = b->count ? b->last_x : b->tag;
    }
    return sum;
}

// A sum that gets a bias or an element may also be used without it, as in x * clip(x + 3). It must
// then be one node in both uses. So must a long sum, whose count a few doublings would overflow.
static Word ready_to_join(Formula *formula, const Word *sum, const Word *partner) {
    bool gets_leaf = partner->count == 0 && partner->tag != TAG_ZERO && !tag_is_node(partner->tag);
    return (sum->count && gets_leaf) || sum->count > MAX_DIGEST_TERMS
               ? word_of(0, word_settle(formula, sum))
               : without_run(formula, sum);
}

// Compilers double by adding. Joined with itself, a layer's sum would have each weight twice.
static bool doubles_a_layer(const Formula *formula, const Word *a, const Word *b) {
    if (a->count != b->count || a->tag != b->tag || a->count == LONE_PRODUCT)
        return false;
    return a->count
               ? a->digest == b->digest && a->first_x == b->first_x && a->first_w == b->first_w &&
                     a->last_x == b->last_x && a->last_w == b->last_w && a->first_x != a->last_x
               : holds_products(formula, a->tag, MAX_SUM_DEPTH);
}

Word word_add(Formula *formula, const Word *a, const Word *b) {
    if (a->count == 0 && b->count == 0 && a->tag <= TAG_UNNAMED && b->tag <= TAG_UNNAMED)
        return word_of(0, a->tag | b->tag);
    if (doubles_a_layer(formula, a, b)) {
        Word two = word_of(bits_of_float(2), formula_literal(formula, bits_of_float(2)));
        return word_multiply(formula, a, &two);
    }
    Word left = as_summand(formula, a, b);
    Word right = as_summand(formula, b, a);
    if (word_is_dynamic(&left) || word_is_dynamic(&right)) {
        formula->dynamic_work++;
        formula->sum_work++;
    }
    if (left.count == LONE_PRODUCT && right.count == LONE_PRODUCT)
        left = add_product(formula, word_of(0, TAG_ZERO), left.last_x, left.last_w);
    if (left.count == LONE_PRODUCT || right.count == LONE_PRODUCT) {
        const Word *product = right.count == LONE_PRODUCT ? &right : &left;
        const Word *sum = product == &right ? &left : &right;
        if (sum->count == 0)
            factors_note(&formula->elided.added, (Tag)max_of(product->last_x, product->last_w));
        return add_product(formula, *sum, product->last_x, product->last_w);
    }
    // A transform adds up whole sums of its combinations, and must be able to tell them apart.
    bool would_mix =
        (left.count && right.count) || (tag_is_node(left.tag) && tag_is_node(right.tag));
    if (would_mix && ((left.count && transform_is_linear(formula, left.last_x)) ||
                      (right.count && transform_is_linear(formula, right.last_x)))) {
        left = word_of(0, word_settle(formula, &left));
        right = word_of(0, word_settle(formula, &right));
    }
    left = ready_to_join(formula, &left, &right);
    right = ready_to_join(formula, &right, &left);
    return add_sums(formula, &left, &right);
}
