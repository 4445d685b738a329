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
    return type_is_float(to) ? x : to == TYPE_BOOL ? (Real)(x != 0) : trunc(x);
}

#define STORE(traits, value)          \
    if (OP_GIVES_BOOLEANS & (traits)) \
        truths[i] = (value) > 0;      \
    else                              \
        result[i] = (value);

// The operator is chosen outside the loop, so that each loop is tight.
#define UNARY_LOOP(op, value, name, torch, trend, traits, ...) \
    case op:                                                   \
        for (int64_t i = 0; i < count; i++) {                  \
            Real x = source[i];                                \
            STORE(traits, (Real)(value))                       \
        }                                                      \
        break;

VECTORISED static void run_unary(const KernelCall *call) {
    const Attributes *attributes = call->attributes;
    const Real *source = call->operands[0].numbers;
    Real *result = results(call);
    bool *restrict truths = call->result;
    Real alpha = (Real)attributes->alpha, beta = (Real)attributes->beta;
    int64_t count = shape_size(call->shape);
    switch (call->op) {
        UNARY_OPS(UNARY_LOOP)
    default: abort();
    }
}

#define EACH_PAIR(left_step, right_step, traits, value)              \
    for (int64_t i = 0; i < length; i++) {                           \
        Real a = left[i * (left_step)], b = right[i * (right_step)]; \
        STORE(traits, (Real)(value))                                 \
    }

// The usual steps have loops of their own, which can be vectorised.
#define BINARY_LOOP(op, value, name, torch, traits, ...)             \
    case op:                                                         \
        if (walk->steps[0] == 1 && walk->steps[1] == 1)              \
            EACH_PAIR(1, 1, traits, value)                           \
        else if (walk->steps[0] == 1 && walk->steps[1] == 0)         \
            EACH_PAIR(1, 0, traits, value)                           \
        else if (walk->steps[0] == 0 && walk->steps[1] == 1)         \
            EACH_PAIR(0, 1, traits, value)                           \
        else                                                         \
            EACH_PAIR(walk->steps[0], walk->steps[1], traits, value) \
        break;

VECTORISED static void run_binary_row(const KernelCall *call, const Walk *walk) {
    const Attributes *attributes = call->attributes;
    const Real *left = (const Real *)call->operands[0].numbers + walk->offsets[0];
    const Real *right = (const Real *)call->operands[1].numbers + walk->offsets[1];
    Real *restrict result = results(call) + (call->type == TYPE_BOOL ? 0 : walk->position);
    bool *restrict truths = (bool *)call->result + walk->position;
    int64_t length = walk->length;
    switch (call->op) {
        BINARY_OPS(BINARY_LOOP)
    default: abort();
    }
}

static void run_elementwise(const KernelCall *call) {
    if (call->operand_count == 1) {
        run_unary(call);
        return;
    }
    Walk walk = walk_operands(call);
    do
        run_binary_row(call, &walk);
    while (walk_next(&walk));
}

VECTORISED static void run_batch_norm(const KernelCall *call) {
    const Real *source = call->operands[0].numbers, *gamma = call->operands[1].numbers;
    const Real *beta = call->operands[2].numbers, *mean = call->operands[3].numbers;
    const Real *variance = call->operands[4].numbers;
    int64_t channels = call->shape->dims[1], area = shape_area(call->shape);
    for (int64_t plane = 0; plane < call->shape->dims[0] * channels; plane++) {
        int64_t channel = plane % channels;
        Real scale = gamma[channel] / sqrt(variance[channel] + (Real)call->attributes->alpha);
        Real centre = mean[channel], shift = beta[channel];
        for (int64_t i = plane * area; i < (plane + 1) * area; i++)
            results(call)[i] = (source[i] - centre) * scale + shift;
    }
}
