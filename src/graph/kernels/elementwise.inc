// Operators that treat each element on its own.

static Real maximum(Real a, Real b) {
    return a > b ? a : b;
}

static Real minimum(Real a, Real b) {
    return a < b ? a : b;
}

static Real clip(Real x, Real low, Real high) {
    return minimum(maximum(x, low), high);
}

// In float32 it rounds as its definition does, and as most programs do: to 0 below about -17.
static Real softplus(Real x) {
    Real rest = exp(-fabs(x));
    return maximum(x, 0) + (sizeof(Real) == sizeof(float) ? log(1 + rest) : log1p(rest));
}

static Real modulo(Real a, Real b, bool truncates) {
    Real rest = fmod(a, b);
    return !truncates && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static Real cast(Real x, ElementType to) {
    return to == TYPE_FLOAT32 ? x : to == TYPE_BOOL ? (Real)(x != 0) : trunc(x);
}

// The operator is chosen outside the loop, so that each loop is tight.
#define UNARY_LOOP(op, value, ...)            \
    case op:                                  \
        for (int64_t i = 0; i < count; i++) { \
            Real x = source[i];               \
            result[i] = (value);              \
        }                                     \
        break;

VECTORISED static void run_unary(const Call *call) {
    const Attributes *attributes = call->attributes;
    const Real *source = call->operands[0].numbers;
    Real *result = call->result;
    Real alpha = attributes->alpha, beta = attributes->beta;
    int64_t count = shape_size(call->shape);
    switch (call->op) {
        UNARY_OPS(UNARY_LOOP)
    default: abort();
    }
}

#define EACH_PAIR(left_step, right_step, expression)                 \
    for (int64_t i = 0; i < length; i++) {                           \
        Real a = left[i * (left_step)], b = right[i * (right_step)]; \
        result[i] = (expression);                                    \
    }

// The usual steps have loops of their own, which can be vectorised.
#define BINARY_LOOP(op, value, ...)                          \
    case op:                                                 \
        if (walk->steps[0] == 1 && walk->steps[1] == 1)      \
            EACH_PAIR(1, 1, value)                           \
        else if (walk->steps[0] == 1 && walk->steps[1] == 0) \
            EACH_PAIR(1, 0, value)                           \
        else if (walk->steps[0] == 0 && walk->steps[1] == 1) \
            EACH_PAIR(0, 1, value)                           \
        else                                                 \
            EACH_PAIR(walk->steps[0], walk->steps[1], value) \
        break;

VECTORISED static void run_binary_row(const Call *call, const Walk *walk) {
    const Attributes *attributes = call->attributes;
    const Real *left = (const Real *)call->operands[0].numbers + walk->offsets[0];
    const Real *right = (const Real *)call->operands[1].numbers + walk->offsets[1];
    Real *restrict result = call->result + walk->position;
    int64_t length = walk->length;
    switch (call->op) {
        BINARY_OPS(BINARY_LOOP)
    default: abort();
    }
}

static Walk walk_operands(const Call *call) {
    Walk walk = {.shape = *call->shape};
    for (size_t slot = 0; slot < call->operand_count; slot++)
        walk_broadcast(&walk, (int)slot, call->operands[slot].shape);
    walk_start(&walk);
    return walk;
}

static void run_binary(const Call *call) {
    Walk walk = walk_operands(call);
    do
        run_binary_row(call, &walk);
    while (walk_next(&walk));
}

static void run_where(const Call *call) {
    const Real *condition = call->operands[0].numbers;
    Walk walk = walk_operands(call);
    do {
        for (int64_t i = 0; i < walk.length; i++) {
            int slot = condition[walk.offsets[0] + i * walk.steps[0]] != 0 ? 1 : 2;
            const Real *chosen = call->operands[slot].numbers;
            call->result[walk.position + i] = chosen[walk.offsets[slot] + i * walk.steps[slot]];
        }
    } while (walk_next(&walk));
}

VECTORISED static void run_batch_norm(const Call *call) {
    const Real *source = call->operands[0].numbers, *gamma = call->operands[1].numbers;
    const Real *beta = call->operands[2].numbers, *mean = call->operands[3].numbers;
    const Real *variance = call->operands[4].numbers;
    int64_t channels = call->shape->dims[1], area = shape_span(call->shape, 2, call->shape->rank);
    for (int64_t plane = 0; plane < call->shape->dims[0] * channels; plane++) {
        int64_t channel = plane % channels;
        Real scale = gamma[channel] / sqrt(variance[channel] + call->attributes->alpha);
        Real centre = mean[channel], shift = beta[channel];
        for (int64_t i = plane * area; i < (plane + 1) * area; i++)
            call->result[i] = (source[i] - centre) * scale + shift;
    }
}
