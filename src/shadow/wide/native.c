// Has our own processor run an AVX-512 instruction that has no parts. Operand i is put into
// register i of its kind, and memory is at rdi. If it only moves words about, a run on numbered
// bytes shows how. Otherwise its results are opaque.
#include "shadow/generic.h"
#include "shadow/wide/wide.h"

enum { MEMORY_AT_RDI = 7, REGISTER_MODE = 0xc0, CONTROL_MASK = 3, RETURN = 0xc3 };

typedef struct {
    _Alignas(WIDE_BYTES) uint32_t words[WIDE_OPERANDS][WIDE_LANES];
    uint64_t control_mask;
} NativeFrame;

// The first eight bytes of an operand's words also serve for a general register or a mask.
__attribute__((target("avx512f,avx512bw"), noinline)) static void call_stub(const WideForm *wide,
                                                                            NativeFrame *frame) {
    int memory = 0;
    while (memory < wide->operand_count - 1 && wide->operands[memory].kind != WIDE_MEMORY)
        memory++;
    _Alignas(WIDE_BYTES) uint32_t vector[WIDE_LANES];
    uint64_t general;
    uint64_t mask;
    __asm__ volatile("vmovups (%[frame]), %%zmm0; vmovups 64(%[frame]), %%zmm1\n"
                     "vmovups 128(%[frame]), %%zmm2\n"
                     "mov (%[frame]), %%rax; mov 64(%[frame]), %%rcx; mov 128(%[frame]), %%rdx\n"
                     "kmovq %%rcx, %%k1; kmovq 192(%[frame]), %%k3\n"
                     "lea -128(%%rsp), %%rsp; call *%[stub]; lea 128(%%rsp), %%rsp\n"
                     "vmovups %%zmm0, %[vector]; kmovq %%k0, %[mask]; vzeroupper"
                     : [vector] "=m"(vector), [mask] "=m"(mask), "=&a"(general)
                     : [frame] "r"(frame), [stub] "r"(wide->stub), "D"(frame->words[memory])
                     : "rcx", "rdx", "xmm0", "xmm1", "xmm2", "k0", "k1", "k3", "memory", "cc");
    if (wide->operands[0].kind == WIDE_VECTOR)
        memcpy(frame->words[0], vector, sizeof vector);
    else if (wide->operands[0].kind != WIDE_MEMORY)
        memcpy(frame->words[0], wide->operands[0].kind == WIDE_MASK ? &mask : &general, 8);
}

static bool starts_with_any(const char *name, const char *const *stems) {
    while (*stems && !text_starts_with(name, *stems))
        stems++;
    return *stems;
}

static void choose_movement(WideForm *wide) {
    static const char *const FIXED[] = {
        "movdq",   "blendm",   "pblendm",  "align",      "shuff",      "shufi",  "insertf",
        "inserti", "extractf", "extracti", "broadcastf", "broadcasti", "pmovqd", NULL};
    const char *name = wide->name;
    bool swaps_words =
        (strcmp(name, "prolq") == 0 || strcmp(name, "prorq") == 0) && wide->immediate % 64 == 32;
    if (strstr(name, "compress") || strstr(name, "expand")) {
        wide->movement = MOVES_BY_MASK;
    } else if (text_starts_with(name, "perm") && !wide->has_immediate) {
        wide->movement = MOVES_BY_OPERAND;
        wide->control = text_starts_with(name, "permil") ? 2 : !text_starts_with(name, "permi2");
    } else if (text_starts_with(name, "perm") || shuffle_is_fixed(name) || swaps_words ||
               starts_with_any(name, FIXED)) {
        wide->movement = MOVES_FIXED;
    }
}

bool native_prepare(WideForm *wide, const Decoded *decoded, const uint8_t *bytes) {
    choose_movement(wide);
    const uint8_t *prefix = bytes + decoded->info.raw.evex.offset;
    uint8_t reg = decoded->info.raw.modrm.reg;
    uint8_t rm = 0;
    uint8_t vvvv = 0;
    for (uint8_t i = 0, number = 0; i < decoded->info.operand_count_visible; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        if (operand->encoding == ZYDIS_OPERAND_ENCODING_MODRM_REG)
            reg = number++;
        else if (operand->encoding == ZYDIS_OPERAND_ENCODING_NDSNDD)
            vvvv = number++;
        else if (operand->encoding == ZYDIS_OPERAND_ENCODING_MODRM_RM)
            rm = operand->type == ZYDIS_OPERAND_TYPE_MEMORY ? (number++, MEMORY_AT_RDI)
                                                            : REGISTER_MODE | number++;
    }
    uint8_t mask =
        wide->movement == MOVES_BY_MASK && wide->is_masked ? (prefix[3] & 0x80) | CONTROL_MASK : 0;
    // The prefix's bits for higher registers are inverted, like vvvv.
    uint8_t code[] = {prefix[0],
                      prefix[1] | 0xf0,
                      (uint8_t)((prefix[2] | 0x78) ^ vvvv << 3),
                      (prefix[3] & 0x70) | 0x08 | mask,
                      decoded->info.opcode,
                      (uint8_t)(reg << 3 | rm),
                      wide->has_immediate ? wide->immediate : RETURN,
                      RETURN};
    memcpy(wide->code, code, sizeof code);
    wide->code_length = sizeof code;
    Decoded plain;
    if (!decode_instruction(code, sizeof code, 0, &plain) ||
        plain.info.mnemonic != decoded->info.mnemonic ||
        plain.info.length != sizeof code - 2 + wide->has_immediate ||
        plain.info.operand_count != plain.info.operand_count_visible)
        return false;
    // Under a mask every target counts as read.
    wide->operands[0].reads = plain.operands[0].actions & ZYDIS_OPERAND_ACTION_MASK_READ;
    return true;
}

static void run_on_staged_bits(Machine *machine, WideForm *wide, NativeFrame *frame) {
    const Cpu *cpu = &machine->cpu;
    if (!wide->stub && !(wide->stub = stub_install(machine->stubs, wide->code, wide->code_length)))
        machine_abandon(machine);
    frame->control_mask = cpu->masks[wide->mask].bits;
    for (int i = 0; i < wide->operand_count; i++) {
        for (int lane = 0; lane < WIDE_LANES; lane++)
            frame->words[i][lane] = wide_word(cpu, RESULT + i, lane).bits;
        if (wide->operands[i].kind == WIDE_MASK)
            memcpy(frame->words[i], &cpu->masks[wide->operands[i].number].bits, 8);
    }
    call_stub(wide, frame);
}

void native_bits(Machine *machine, WideForm *wide, uint32_t bits[WIDE_LANES]) {
    NativeFrame frame = {0};
    run_on_staged_bits(machine, wide, &frame);
    memcpy(bits, frame.words[0], sizeof frame.words[0]);
}

static Tag taint_of_operand(Machine *machine, const WideForm *wide, int index, Tag taint) {
    const WideOperand *operand = &wide->operands[index];
    if (operand->kind == WIDE_MASK)
        return machine_taint_lanes(machine, taint, &machine->cpu.masks[operand->number],
                                   UINT64_MAX);
    bool gives_one_integer =
        wide->operands[0].kind == WIDE_GENERAL && text_starts_with(wide->name, "cvt");
    for (int lane = 0; 4 * lane < (gives_one_integer ? operand->element_size : operand->size);
         lane++)
        taint = machine_taint_word(machine, taint, wide_word(&machine->cpu, RESULT + index, lane));
    return taint;
}

static Tag taint_of_sources(Machine *machine, const WideForm *wide) {
    bool is_steered = wide->movement == MOVES_BY_MASK && wide->is_masked;
    Tag taint = is_steered ? machine_taint_lanes(machine, TAG_UNNAMED,
                                                 &machine->cpu.masks[wide->mask], UINT64_MAX)
                           : TAG_UNNAMED;
    for (int i = 0; i < wide->operand_count; i++)
        if (wide->operands[i].reads)
            taint = taint_of_operand(machine, wide, i, taint);
    return taint;
}

static bool only_copies(Machine *machine, const WideForm *wide) {
    if (wide->movement == MOVES_BY_MASK)
        return !wide->is_masked || machine->cpu.masks[wide->mask].dynamic == 0;
    if (wide->movement == MOVES_BY_OPERAND)
        return !tag_is_dynamic(taint_of_operand(machine, wide, wide->control, TAG_UNNAMED));
    return wide->movement == MOVES_FIXED;
}

static void trace(const Cpu *cpu, WideForm *wide) {
    NativeFrame frame = {.control_mask = cpu->masks[wide->mask].bits};
    uint8_t *bytes = (uint8_t *)frame.words;
    for (size_t i = 0; i < sizeof frame.words; i++)
        bytes[i] = (uint8_t)(i + 1);
    for (int lane = 0; wide->movement == MOVES_BY_OPERAND && lane < WIDE_LANES; lane++)
        frame.words[wide->control][lane] = wide_word(cpu, RESULT + wide->control, lane).bits;
    call_stub(wide, &frame);
    for (int lane = 0; lane < WIDE_LANES; lane++)
        wide->origins[lane] = (int8_t)shuffle_origin(bytes + 4 * lane);
    wide->is_traced = wide->movement == MOVES_FIXED;
}

// Only AVX-512 turns a vector of 64-bit integers into floats.
static void name_converted_ids(Machine *machine, const WideForm *wide, Word *words) {
    if (strcmp(wide->name, "cvtqq2ps") != 0 || machine->mode == MODE_PROBE ||
        !ids_exist(&machine->formula))
        return;
    for (int lane = 0; lane < wide->element_count; lane++) {
        Word halves[] = {wide_word(&machine->cpu, RESULT + 1, 2 * lane),
                         wide_word(&machine->cpu, RESULT + 1, 2 * lane + 1)};
        Tag number = ids_number(&machine->formula, halves, sizeof(int64_t), TYPE_FLOAT32);
        if (!word_is_dynamic(&halves[0]) && !word_is_dynamic(&halves[1]))
            words[lane] = word_concrete(words[lane].bits);
        else if (number != TAG_UNNAMED)
            words[lane].tag = number;
    }
}

// The first source of a scalar conversion gives only the other lanes, and is often any register.
static void part_scalar_conversion(Machine *machine, const WideForm *wide, Word *words) {
    if (!text_starts_with(wide->name, "cvtusi2s"))
        return;
    Tag taint = taint_of_operand(machine, wide, 2, TAG_UNNAMED);
    for (int lane = 0; lane < HALF_WORDS; lane++)
        words[lane] = 4 * lane >= wide->element_size ? wide_word(&machine->cpu, RESULT + 1, lane)
                      : tag_is_dynamic(taint)        ? word_of(words[lane].bits, taint)
                                                     : word_concrete(words[lane].bits);
}

void native_run(Machine *machine, WideForm *wide, Mask *mask) {
    Cpu *cpu = &machine->cpu;
    NativeFrame frame = {0};
    run_on_staged_bits(machine, wide, &frame);
    bool copies = only_copies(machine, wide);
    if (copies && !wide->is_traced)
        trace(cpu, wide);
    Tag taint = copies ? TAG_ZERO : taint_of_sources(machine, wide);
    if (wide->operands[0].kind == WIDE_MASK) {
        for (int lane = 0; lane < wide->element_count; lane++) {
            bool is_set = frame.words[0][lane / 32] >> lane % 32 & 1;
            mask_set_word(mask, lane, &(Word){{.bits = is_set, .tag = taint}});
        }
        return;
    }
    Word words[WIDE_LANES];
    for (int lane = 0; lane < WIDE_LANES; lane++) {
        bool is_written = 4 * lane < wide->operands[0].size;
        int origin = !is_written ? FROM_NOWHERE : copies ? wide->origins[lane] : FROM_PIECES;
        if (origin == FROM_PIECES && taint == TAG_ZERO)
            taint = taint_of_sources(machine, wide);
        uint32_t bits = is_written ? frame.words[0][lane] : 0;
        words[lane] = origin >= 0
                          ? wide_word(cpu, RESULT + origin / WIDE_LANES, origin % WIDE_LANES)
                      : origin == FROM_PIECES && tag_is_dynamic(taint) ? word_of(bits, taint)
                                                                       : word_concrete(bits);
    }
    name_converted_ids(machine, wide, words);
    part_scalar_conversion(machine, wide, words);
    for (int lane = 0; lane < WIDE_LANES; lane++)
        wide_set_word(cpu, RESULT, lane, words[lane]);
}
