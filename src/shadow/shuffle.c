// Instructions that only move words about. None has handwritten semantics: the processor runs the
// instruction on operands whose bytes are numbered, and the result says what went where.
#include "shadow/generic.h"

enum { OPERAND_BYTES = 4 * VECTOR_LANES };

static const char *const FIXED[] = {
    "mov",         "movaps",        "movups",        "movapd",      "movupd",      "movdqa",
    "movdqu",      "lddqu",         "movntps",       "movntpd",     "movntdq",     "movntdqa",
    "movnti",      "movss",         "movsd",         "movd",        "movq",        "movlps",
    "movhps",      "movlpd",        "movhpd",        "movlhps",     "movhlps",     "movddup",
    "movshdup",    "movsldup",      "shufps",        "shufpd",      "pshufd",      "pshuflw",
    "pshufhw",     "unpcklps",      "unpckhps",      "unpcklpd",    "unpckhpd",    "punpckldq",
    "punpckhdq",   "punpcklqdq",    "punpckhqdq",    "blendps",     "blendpd",     "pblendd",
    "pblendw",     "insertps",      "extractps",     "pinsrd",      "pinsrq",      "pextrd",
    "pextrq",      "palignr",       "pslldq",        "psrldq",      "pmovzxdq",    "broadcastss",
    "broadcastsd", "broadcastf128", "broadcasti128", "pbroadcastd", "pbroadcastq", "insertf128",
    "inserti128",  "extractf128",   "extracti128",   "perm2f128",   "perm2i128",   "permpd",
    "permq",
};

// These are fixed too when an immediate takes the place of the controlling operand.
static const char *const CONTROLLED_BY_LAST[] = {"permilps", "permilpd", "pshufb"};
static const char *const CONTROLLED_BY_SECOND[] = {"permps", "permd"};
static const char *const WIDE_SHIFTS[] = {"psllq", "psrlq", "shl", "shr", "rol", "ror"};

static bool is_listed(const char *name, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

bool shuffle_is_fixed(const char *name) {
    return is_listed(name, FIXED, COUNT_OF(FIXED));
}

bool shuffle_recognise(Generic *generic) {
    const char *name = generic->name;
    int count = generic->visible_count;
    generic->variant = NO_OPERAND;
    if (is_listed(name, CONTROLLED_BY_SECOND, COUNT_OF(CONTROLLED_BY_SECOND))) {
        generic->variant = 1;
        return true;
    }
    if (is_listed(name, CONTROLLED_BY_LAST, COUNT_OF(CONTROLLED_BY_LAST))) {
        generic->variant = count == 2 + generic->is_wide ? count - 1 : NO_OPERAND;
        return true;
    }
    // Compilers pack and unpack pairs of floats by shifting.
    if (is_listed(name, WIDE_SHIFTS, COUNT_OF(WIDE_SHIFTS)))
        return generic->immediate == 32 && generic->operands[0].size >= 8;
    return shuffle_is_fixed(name);
}

int shuffle_origin(const uint8_t labels[4]) {
    if ((labels[0] | labels[1] | labels[2] | labels[3]) == 0)
        return FROM_NOWHERE;
    for (int i = 1; i < 4; i++)
        if (labels[i] != labels[0] + i)
            return FROM_PIECES;
    return labels[0] % 4 == 1 ? labels[0] / 4 : FROM_PIECES;
}

void shuffle_trace(StubFrame *frame, const Generic *generic, const Word *control,
                   int origins[VECTOR_LANES]) {
    for (int i = 0; i < generic->operand_count; i++) {
        uint8_t *bytes = (uint8_t *)operand_in_frame(frame, &generic->operands[i]);
        for (int k = 0; k < 4 * words_in_frame(&generic->operands[i]); k++)
            bytes[k] = (uint8_t)(OPERAND_BYTES * i + k + 1);
    }
    for (int lane = 0; control && lane < VECTOR_LANES; lane++)
        frame->vectors[generic->operands[generic->variant].number][lane] = control[lane].bits;
    generic->stub();
    const uint8_t *result = (uint8_t *)operand_in_frame(frame, &generic->operands[0]);
    for (int lane = 0; lane < VECTOR_LANES; lane++)
        origins[lane] = lane < words_in_frame(&generic->operands[0])
                            ? shuffle_origin(result + 4 * lane)
                            : FROM_NOWHERE;
}

// False if tensor data or an immediate, rather than a copy, decides the result.
static bool only_copies(const Execution *execution) {
    const Generic *generic = execution->generic;
    if (generic->variant == NO_OPERAND)
        return generic->operand_count > 1 || strcmp(generic->name, "mov") != 0;
    const Operand *control = &generic->operands[generic->variant];
    for (int lane = 0; lane < operand_words(control); lane++)
        if (word_is_dynamic(&execution->in[generic->variant][lane]))
            return false;
    for (int i = 0; i < generic->operand_count; i++)
        if (i != generic->variant && generic->operands[i].reads &&
            generic->operands[i].number == control->number)
            return false;
    return true;
}

static Tag taint_of_sources(Execution *execution) {
    Tag taint = TAG_UNNAMED;
    for (int i = 0; i < execution->generic->operand_count; i++) {
        const Operand *operand = &execution->generic->operands[i];
        for (int lane = 0; operand->reads && lane < operand_words(operand); lane++)
            taint = execution_taint(execution, taint, &execution->in[i][lane]);
    }
    return taint;
}

void rule_shuffle(Execution *execution) {
    const Generic *generic = execution->generic;
    if (!only_copies(execution)) {
        rule_opaque(execution);
        return;
    }
    int origins[VECTOR_LANES];
    shuffle_trace(stub_frame(execution->machine->stubs), generic,
                  generic->variant == NO_OPERAND ? NULL : execution->in[generic->variant], origins);
    const Operand *target = &generic->operands[0];
    bool keeps_upper = target->kind == OPERAND_VECTOR && !generic->is_wide;
    for (int lane = 0; lane < (keeps_upper ? HALF_WORDS : words_in_frame(target)); lane++) {
        Word *word = &execution->out[0][lane];
        if (origins[lane] >= 0)
            *word = execution->in[origins[lane] / VECTOR_LANES][origins[lane] % VECTOR_LANES];
        else if (origins[lane] == FROM_PIECES)
            word->tag = taint_of_sources(execution);
    }
    if (generic->written_flags) {
        execution->flags_operands[0] = taint_of_sources(execution);
        execution->flags_origin =
            tag_is_dynamic(execution->flags_operands[0]) ? FLAGS_OPAQUE : FLAGS_CONCRETE;
    }
}
