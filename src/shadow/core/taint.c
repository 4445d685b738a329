// Opaque nodes and tainted uses: how the interpreter admits what it cannot follow.
#include "shadow/core/interpreter.h"
#include "support/bits.h"

// What an instruction shows of the elements that it works on, for the message about a placeholder.
// A later hint in this list is more telling.
static void hint_at_elements(const Effect *effect, Site *site) {
    static const char *const HINTS[] = {"unknown", "int32", "float16 or int16", "int8 or uint8",
                                        "float16"};
    EffectOp op = effect->op;
    bool is_arithmetic = op == EFFECT_CONVERT || op == EFFECT_MULTIPLY || op == EFFECT_DOT_PRODUCT;
    bool takes_one = op == EFFECT_SHUFFLE &&
                     (effect->operands[0].kind == OPERAND_GENERAL ||
                      effect_source(effect, effect->source_count - 1)->kind == OPERAND_GENERAL);
    size_t size =
        (size_t)min_of((int64_t)type_size(effect->type), (int64_t)type_size(effect->source_type));
    bool is_telling =
        effect->extension && (is_arithmetic || takes_one ||
                              (size == 1 && (op == EFFECT_PACK || op == EFFECT_INTERLEAVE)));
    if (!is_telling)
        size = effect->memory == NO_OPERAND ? 0 : effect->operands[effect->memory].size;
    site->element_rank = effect->type == TYPE_FLOAT16 || effect->source_type == TYPE_FLOAT16 ? 4
                         : size == 1                                                         ? 3
                         : size == 2
                             ? 2
                             : effect->extension && is_arithmetic && type_is_integer(effect->type);
    site->element_type = HINTS[site->element_rank];
}

uint32_t machine_site(Machine *machine, Instruction *instruction) {
    if (instruction->site == 0) {
        Effect effect = instruction_effect(instruction);
        instruction->site = 1 + formula_add_site(&machine->formula, effect.address, effect.name);
        if (!machine->formula.exhausted)
            hint_at_elements(&effect, &machine->formula.sites.items[instruction->site - 1]);
    }
    return instruction->site - 1;
}

void machine_tainted_use(Machine *machine, Instruction *instruction, const char *what, Tag cause) {
    if (machine->mode != MODE_NORMAL)
        machine_abandon(machine);
    if (!instruction->is_tainted_use) {
        instruction->is_tainted_use = true;
        instruction->site = 1 + formula_add_site(&machine->formula, instruction->address, what);
        // The module may be gone by the time that the tainted use is reported.
        modules_find(machine->modules, machine->memory.thread, instruction->address);
    }
    TaintedUse use = {instruction->site - 1, cause, condition_holds(&machine->cpu, instruction)};
    const TaintedUse *last = list_last_or_null(&machine->live_out.tainted_uses);
    if (!last || last->site != use.site || last->cause != cause)
        machine->formula.exhausted |= !list_push(&machine->live_out.tainted_uses, use);
}

void machine_note_store_address(Machine *machine, Instruction *instruction, Tag taint) {
    if (tag_is_dynamic(taint))
        machine_tainted_use(machine, instruction, "store to an address that depends on tensor data",
                            taint);
}

void machine_note_access_mask(Machine *machine, Instruction *instruction, Tag mask) {
    if (tag_is_dynamic(mask))
        machine_tainted_use(machine, instruction, "memory access under a mask of tensor data",
                            mask);
}

Tag machine_taint(Machine *machine, Tag taint, uint64_t tags) {
    for (; tags & DYNAMIC_IN_PAIR; tags >>= 32)
        taint = algebra_opaque(&machine->formula, taint, (Tag)tags,
                               machine_site(machine, machine->current));
    return taint;
}

Tag machine_taint_words(Machine *machine, Tag taint, const Word *words, int count) {
    for (int i = 0; i < count; i++)
        if (word_is_dynamic(&words[i]))
            taint = machine_taint(machine, taint, word_settle(&machine->formula, &words[i]));
    return taint;
}

Tag machine_taint_word(Machine *machine, Tag taint, Word word) {
    return machine_taint_words(machine, taint, &word, 1);
}

Tag machine_taint_lanes(Machine *machine, Tag taint, const Mask *mask, uint64_t lanes) {
    for (lanes &= mask->dynamic; lanes; lanes &= lanes - 1)
        taint = machine_taint(machine, taint, mask->tags[__builtin_ctzll(lanes)]);
    return taint;
}

Tag machine_address_taint(Machine *machine, const Instruction *instruction) {
    const uint64_t *tags = machine->cpu.general_tags;
    return machine_taint(machine, machine_taint(machine, TAG_ZERO, tags[instruction->base]),
                         tags[instruction->index]);
}

// Which element it rests on does not matter: it cannot be lifted.
Tag machine_unknown_data(Machine *machine, uint64_t site_address, const char *what) {
    return algebra_opaque(&machine->formula, FIRST_ELEMENT, TAG_ZERO,
                          formula_add_site(&machine->formula, site_address, what));
}

void machine_taint_range(Machine *machine, MemoryRange range, Tag tag) {
    for (uint64_t at = range.address / 4 * 4; at < range.address + range.size; at += 4) {
        Word word = word_of(memory_load_word(&machine->memory, at, 0).bits, tag);
        memory_store_word(&machine->memory, at, &word, 0);
    }
}
