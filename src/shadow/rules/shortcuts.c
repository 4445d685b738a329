// Generic instructions in the cases where the tags need no rule.
#include "expr/carry.h"
#include "shadow/rules/generic.h"
#include "shadow/trials/trial.h"

// Runs rare integer instructions on registers that hold no tensor data.
static bool run_concretely(Machine *machine, const Generic *generic) {
    const Effect *effect = &generic->effect;
    Cpu *cpu = &machine->cpu;
    StubFrame *frame = stub_frame(machine->stubs);
    if ((dynamic_flags(cpu) & effect->flags_read) || generic->rule == rule_shuffle)
        return false;
    for (int i = 0; i < effect->operand_count; i++) {
        const EffectOperand *operand = &effect->operands[i];
        if (operand->kind == OPERAND_IMMEDIATE)
            continue;
        if (operand->kind != OPERAND_GENERAL ||
            (cpu->general_tags[operand->number] & DYNAMIC_IN_PAIR))
            return false;
        frame->general[operand->number] = cpu->general[operand->number];
    }
    frame->flags = cpu->status_flags & STATUS_FLAGS;
    generic->stub();
    cpu->status_flags = frame->flags & STATUS_FLAGS;
    if (effect->flags_written)
        keep_dynamic_flags(cpu, dynamic_flags(cpu) & effect->flags_kept);
    for (int i = 0; i < effect->operand_count; i++) {
        uint8_t number = effect->operands[i].number;
        if (effect->operands[i].writes)
            set_general(cpu, number, 8, frame->general[number], 0);
    }
    return true;
}

static bool is_nameless(const Half *half) {
    return !half->has_sums && _mm_testz_si128(half->planes[PLANE_TAG], _mm_set1_epi32(~1));
}

// The same for counters and pointers on their way through vector registers, and for the arithmetic
// of a function that we call on numbers of our own.
static bool move_nameless(Machine *machine, const Generic *generic) {
    const Effect *effect = &generic->effect;
    Cpu *cpu = &machine->cpu;
    StubFrame *frame = stub_frame(machine->stubs);
    bool compares =
        effect->op == EFFECT_COMPARE && effect->type == TYPE_INT32 && machine->mode != MODE_PROBE;
    bool needs_no_names = compares || machine->trials->signal_probe;
    if (!effect->clears_upper || effect->flags_written ||
        effect->operands[0].kind != OPERAND_VECTOR ||
        (generic->rule != rule_shuffle && generic->rule != rule_opaque && !needs_no_names))
        return false;
    for (int i = 0; i < effect->operand_count; i++) {
        const EffectOperand *operand = &effect->operands[i];
        if (operand->kind == OPERAND_MEMORY || (i > 0 && operand->writes))
            return false;
        if (operand->kind == OPERAND_GENERAL) {
            if (cpu->general_tags[operand->number] & ~tag_pair(TAG_UNNAMED))
                return false;
            frame->general[operand->number] = cpu->general[operand->number];
            continue;
        }
        for (int k = 0; operand->reads && k < 2; k++) {
            const Half *half = &cpu->vectors[generic->slots[i]].halves[k];
            if (!(needs_no_names ? half_is_static : is_nameless)(half))
                return false;
            store_lanes(&frame->vectors[operand->number][k * HALF_WORDS], half->planes[PLANE_BITS],
                        HALF_BYTES);
        }
    }
    generic->stub();
    uint8_t target = effect->operands[0].number;
    for (int k = 0; k < 2; k++)
        half_set_concrete(&cpu->vectors[generic->slots[0]].halves[k],
                          load_lanes(&frame->vectors[target][k * HALF_WORDS], HALF_BYTES));
    return true;
}

static void blend_half(Half *result, const Half *clear, const Half *set, const Half *control) {
    __m128 mask = _mm_castsi128_ps(control->planes[PLANE_BITS]);
    result->has_sums = false;
    for (int plane = 0; plane < PLAIN_PLANES; plane++)
        result->planes[plane] = _mm_castps_si128(_mm_blendv_ps(
            _mm_castsi128_ps(clear->planes[plane]), _mm_castsi128_ps(set->planes[plane]), mask));
}

// A strided load may be a loop that blends one lane in at a time.
static bool blend_by_constant(Machine *machine, const Generic *generic) {
    const Effect *effect = &generic->effect;
    if (effect->op != EFFECT_BLEND || effect->type != TYPE_FLOAT32 || !effect->clears_upper ||
        effect->memory != NO_OPERAND || machine->mode == MODE_PROBE ||
        carry_has_trees(&machine->formula))
        return false;
    Vector *vectors = machine->cpu.vectors;
    const Half *clear = vectors[generic->slots[effect->sources[0]]].halves;
    const Half *set = vectors[generic->slots[effect->sources[1]]].halves;
    const Half *control = vectors[generic->slots[effect->selector]].halves;
    int count = effect->vector_size / HALF_BYTES;
    for (int k = 0; k < count; k++)
        if (clear[k].has_sums || set[k].has_sums || !half_is_static(&control[k]))
            return false;
    Half *result = vectors[generic->slots[effect->target]].halves;
    for (int k = 0; k < count; k++)
        blend_half(&result[k], &clear[k], &set[k], &control[k]);
    if (count == 1)
        half_clear(&result[1]);
    return true;
}

bool shortcuts_run(Machine *machine, const Generic *generic) {
    return run_concretely(machine, generic) || move_nameless(machine, generic) ||
           blend_by_constant(machine, generic);
}
