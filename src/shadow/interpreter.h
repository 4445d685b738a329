// What the parts of the interpreter share. Nothing outside this folder includes it.
#pragma once

#include "expr/ids.h"
#include "isa/lowering.h"
#include "shadow/bypass.h"

// Registers that do not exist, but let one handler serve several forms.
enum { ZERO_REGISTER = GENERAL_COUNT, FS_REGISTER, GS_REGISTER, GENERAL_SLOTS };
enum { IN_MEMORY = VECTOR_COUNT, NARROW_SLOTS };
// The other pieces of AVX-512 follow, and then those of a few spare registers.
enum { FIRST_SPARE_SLOT = PIECE_COUNT + 1 };
enum { VECTOR_SLOTS = FIRST_SPARE_SLOT + 2 * SPARE_COUNT, MASK_LANES = 64 };

typedef enum {
    FLAGS_CONCRETE,
    FLAGS_COMPARED,

    FLAGS_OPAQUE,
    FLAGS_PARTLY_OPAQUE, // an instruction such as inc has replaced only some of them
    FLAGS_MASK_TESTED,   // an EXPR_SIGNS node, and a literal of the bits tested
    FLAGS_SIGN_TESTED,   // the word whose sign bit the sign flag is; no carry and no overflow
    FLAGS_BIT_TESTED,    // the mask that the carry flag is
    FLAGS_TABULATED,     // a tree or a function of an id that is the flags, but for parity
} FlagsOrigin;

#define DYNAMIC_IN_PAIR 0x8000000080000000U

// A mask register. A lane that is dynamic has the tag of a word that is all ones where it is set.
typedef struct {
    uint64_t bits, dynamic;
    Tag tags[MASK_LANES];
} Mask;

typedef struct {
    uint64_t general[GENERAL_SLOTS];
    uint64_t general_tags[GENERAL_SLOTS]; // of both words; here TAG_ZERO stands for any bits
    uint64_t rip;
    uint32_t status_flags, other_flags;
    FlagsOrigin flags_origin;
    Tag flags_operands[2]; // the floats that were compared, or the opaque node
    uint32_t opaque_flags; // which ones, if they are partly opaque
    uint32_t tested_sign;  // the bit of a tested mask that the sign flag shows, if any
    bool is_wide;          // if not, all after the narrow slots counts as zero and is not copied
    Vector vectors[VECTOR_SLOTS];
    Mask masks[MASK_COUNT];
} Cpu;

typedef struct Instruction Instruction;
typedef struct Block Block;
typedef struct Generic Generic;
typedef struct MathFunction MathFunction;
typedef struct Permutation Permutation;
typedef struct WideForm WideForm;
typedef void Handler(Machine *machine, Instruction *instruction);

struct Instruction {
    Handler *run;
    int64_t displacement, immediate;
    uint8_t base, index, shift;          // of the memory operand
    uint8_t target, left, right, addend; // registers, or IN_MEMORY for a vector operand
    uint8_t size;                        // in bytes
    bool clears_upper;
    bool ends_block;
    uint8_t length;
    uint8_t condition;
    uint32_t condition_table; // one bit for each combination of the five flags
    Permutation *permutation;
    union {
        struct {            // integer and control instructions
            int32_t factor; // of a multiplication with three operands
            uint8_t source_size;
            bool source_in_memory, is_signed, repeats;
        };
        struct {                   // masked accesses and gathers
            uint8_t mask, indices; // vector registers
            uint8_t element_size, index_size;
        };
    };

    WideForm *wide;           // of an AVX-512 instruction
    Handler *run_unwatched;   // see status_watch
    Handler *run_narrow;      // see wide_notice
    uint16_t cleared_vectors; // those whose upper pieces it clears
    bool is_part;             // of an AVX-512 instruction; its registers stand for these slots
    uint8_t slots[PART_REGISTERS];
    // Seen while a function is being probed: see machine_note_outcome.
    uint8_t outcomes;

    uint64_t address;
    uint64_t callee;  // the latest, whose nests are known
    Generic *generic; // made when first needed
    uint64_t merge_address;
    int64_t merge_stack; // relative to the stack pointer at the branch
    uint32_t site;       // plus one; 0 until needed
    uint16_t merge_steps;
    bool stores_status, reads_word;    // see status.c
    bool is_tainted_use;               // its two sides cannot be merged
    bool is_judged_as_guard, is_guard; // see guards.c
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
};

// Straight-line code. Blocks may overlap.
struct Block {
    uint64_t address, end; // the address is 0 once the code has been unmapped
    Block *successors[2];
    uint64_t total_hits, hits_before_region;
    uint32_t region;
    bool is_known;
    NestPlace place;
    bool is_watched; // it lies in a nest, or an alarm may wait here
    bool is_muted;   // see machine_mute_nest
    bool is_probed, takes_doubles, is_sincos;
    uint8_t function_lanes;
    bool copies;                  // it begins a memcpy
    uint32_t errno_offset;        // below the thread's data, if the function sets errno; else 0
    uint64_t copied_size;         // for which that was probed; 0 before
    const MathFunction *function; // that begins here, or NULL
    size_t count;
    Instruction instructions[];
};

typedef struct {
    TargetThread *id;
    Cpu cpu; // stale while the thread is the one that runs
    Block *block;
    bool has_ended;
    unsigned idle_waits;
} Thread;

typedef enum {
    MODE_NORMAL,
    MODE_SCOUT, // a trial run that follows branches as they go
    MODE_SIDE,  // one side of a branch on tensor data
    MODE_PROBE, // a trial run that notes which way such branches go
} Mode;

// What a handler asks of the run loop, beside the HAPPENED bits.
enum { WANTS_STEP = 32, WANTS_SYSCALL = 64, WANTS_YIELD = 128 };

enum { MAX_MERGE_DEPTH = 6, MAX_IDLE_CALLS = 32 };

struct Machine {
    Cpu cpu;
    Instruction *current;
    unsigned requests;
    Mode mode;
    int merge_depth, merges_left, probe_depth;
    Journal merge_words[MAX_MERGE_DEPTH]; // what the side not taken has stored
    Formula formula;
    Memory memory;

    Target *target;
    Modules *modules;
    LIST(Thread) threads; // the lead first
    size_t running;
    uint64_t program_break;
    uint64_t steps; // that the process made for us
    unsigned turn_left, blocks_since_tick;
    bool refuses_waits, has_wide_state;
    bool follows_guard; // see guards.c
    // The address of an errno that a maths function may have set, or 0, and what it then held.
    uint32_t stale_errno_bits;
    uint64_t stale_errno;

    Map blocks_by_address;
    LIST(Block *) blocks;
    Map visited; // instructions that have run
    StubArea *stubs;
    LIST(Instruction *) probed_branches;
    struct SignalProbe *signal_probe; // see signals.h

    bool reports_nests, has_entered_nest; // the second: with the latest block
    Nests nests;
    struct Trial *aside; // see aside.h
    Tag hidden_in_walks;
    uint64_t turns_to_alarm, alarm_address; // 0 for none

    uint64_t idle_pauses, work_at_pause; // in a row, without arithmetic or a store of tensor data
    Frame idle_calls[MAX_IDLE_CALLS];
    size_t idle_call_count;

    bool has_just_returned; // at the latest pause
    uint32_t region;
    LiveOut live_out;
};

// Leaves the instruction undone. The real process then runs it; a trial run fails.
static inline _Noreturn void machine_abandon(Machine *machine) {
    longjmp(*machine->memory.fault, 1);
}

// machine.c: false once memory or tags have run out
bool machine_has_room(const Machine *machine, Error *error);
// After the running thread has been moved to other code.
void machine_arrive(Machine *machine);

// cpu.c
void cpu_copy(Cpu *to, const Cpu *from);
void cpu_widen(Cpu *cpu);
void cpu_import(Machine *machine, Cpu *cpu, const Registers *registers);
void cpu_export(const Cpu *cpu, Registers *registers);
Word cpu_general_word(const Cpu *cpu, int number, int half);
Word mask_word(const Mask *mask, int lane);
// The word is all ones or all zeros, and no unfinished sum.
void mask_set_word(Mask *mask, int lane, const Word *word);
// After a call that we have not run. The real function may use any of them, so a check must not
// look for results there.
void cpu_clear_vectors(Cpu *cpu);
// The site of an instruction whose result we cannot state.
uint32_t machine_site(Machine *machine, Instruction *instruction);
void machine_tainted_use(Machine *machine, Instruction *instruction, const char *what, Tag cause);
// Each is a tainted use only if the tag is dynamic.
void machine_note_store_address(Machine *machine, Instruction *instruction, Tag taint);
void machine_note_access_mask(Machine *machine, Instruction *instruction, Tag mask);
// Adds what is dynamic in a pair of tags to `taint`, an opaque node of the current instruction.
Tag machine_taint(Machine *machine, Tag taint, uint64_t tags);
// The same for a word, and for some lanes of a mask register.
Tag machine_taint_word(Machine *machine, Tag taint, Word word);
Tag machine_taint_lanes(Machine *machine, Tag taint, const Mask *mask, uint64_t lanes);
// What the memory operand's address depends on, if that is tensor data.
Tag machine_address_taint(Machine *machine, const Instruction *instruction);
// While a function is being probed: which way tensor data has made the instruction go.
void machine_note_outcome(Machine *machine, Instruction *instruction, bool outcome);
// Whether each of those instructions, from number `first` on, has gone both ways. Forgets them.
bool machine_take_coverage(Machine *machine, size_t first);
bool machine_has_probed_branches(const Machine *machine);
// These two need flags that are not concrete. The test is static if the outcome is.
Tag machine_flags_taint(Machine *machine);
Condition machine_condition(Machine *machine, Instruction *instruction);

// access.c: the slow paths of the accesses below
// Abandons the instruction if part of the range is unmapped, before it has changed the rest.
void require_mapped(Machine *machine, uint64_t address, uint64_t size);
uint64_t load_integer_slowly(Machine *machine, uint64_t address, size_t size, uint64_t *tags);
void store_integer_slowly(Machine *machine, uint64_t address, size_t size, uint64_t value,
                          uint64_t tags);
void load_half_slowly(Machine *machine, uint64_t address, size_t size, Half *half);
void store_halves_slowly(Machine *machine, uint64_t address, size_t size, const Half *halves);
// One word of the instruction's memory operand, whatever its address depends on.
Word load_operand_word(Machine *machine, const Instruction *instruction, int lane);
// `lanes` has a bit for each of up to 16 words that is to be stored.
void store_words(Machine *machine, uint64_t address, const Word *words, unsigned lanes);

// addresses.c
typedef struct {
    Tag taint;           // static if the address is
    IdFunction function; // not known unless it depends on one id alone
    // If tests choose among a few addresses: the words of its base and its index, each a tree.
    bool is_choice;
    Tag parts[4];
    int shift;
    int64_t displacement;
} Address;

// What a general register's low `size` bytes are, and the reverse.
IdFunction machine_id_function(Machine *machine, uint64_t value, uint64_t tags, size_t size);
uint64_t machine_id_tags(Machine *machine, const IdFunction *function, uint64_t value, size_t size,
                         Tag otherwise);
// The function is right in its low `size` bytes.
void address_of_operand(Machine *machine, const Instruction *instruction, size_t size,
                        Address *address);
void address_of_register(Machine *machine, int number, Address *address);
void address_add(Machine *machine, Address *address, IdFunction index, int shift);
// The word `offset` bytes past the address, which on the sample is `at`.
Word address_load(Machine *machine, const Address *address, uint64_t offset, uint64_t at);
// The tags of its low `size` bytes, which on the sample are `value`.
uint64_t address_tags(Machine *machine, const Address *address, uint64_t value, size_t size);
// Copies whole words from a function of an id. False, and no change, for any other source.
bool address_copy(Machine *machine, uint64_t to, int from_register, uint64_t size);

// translate.c
Block *translate_block(Machine *machine, uint64_t address);
// Its handler may be NULL.
Instruction translate_part(Machine *machine, const Part *part);
void translate_forget(Machine *machine, uint64_t address, uint64_t size);
// True if the instruction had not run before.
bool translate_visit(Machine *machine, const Instruction *instruction);
void translate_free(Machine *machine);
void instruction_free(Instruction *instruction);
Effect instruction_effect(const Instruction *instruction);

// Each family returns its handler for an instruction and fills in the operands, or returns NULL.
Handler *integer_handler(const Effect *effect, Instruction *instruction);
Handler *control_handler(const Effect *effect, Instruction *instruction);
Handler *string_handler(const Effect *effect, Instruction *instruction);
Handler *sum_handler(const Effect *effect, Instruction *instruction);
Handler *move_handler(Machine *machine, const Effect *effect, Instruction *instruction);
Handler *masked_handler(const Effect *effect, Instruction *instruction);
Handler *wide_handler(Machine *machine, const Effect *effect, Instruction *instruction);

// integer.c: the source of an integer or control instruction is a register, a constant or memory
void instruction_set_source(Instruction *instruction, const Effect *effect, int operand);
uint64_t instruction_read_source(Machine *machine, Instruction *instruction, size_t size,
                                 uint64_t *tags);

// vector_masked.c: word `within` of the element that a gather finds by these words of an index
Word gather_word(Machine *machine, const Instruction *instruction, const Word *words, int within);

// wide/state.c: A VEX instruction also clears the upper piece of its target. That costs time, so it
// starts only when some processor has become wide.
void wide_notice(Machine *machine);
void wide_watch_block(const Machine *machine, Block *block);
uint16_t wide_cleared_vectors(const Effect *effect);
void wide_free(WideForm *wide);

// control.c: the instruction's address, except that copies of one conditional branch are alike.
// Compilers make such copies on both sides of an earlier branch, which then never meet otherwise.
uint64_t control_identity(Machine *machine, const Instruction *instruction);
// This must come before any of the function is translated, since blocks end where loops begin.
void control_find_nests(Machine *machine, uint64_t function);

// widening.c
Handler *widening_handler(Machine *machine, const Effect *effect, Instruction *instruction);

// generic.c: runs any instruction that stub_supports, whatever its operands' tags
Handler run_generic;

// merge.c: runs both sides of a branch on tensor data and joins them with selects
bool merge_branch(Machine *machine, Instruction *branch, Condition condition, bool taken);

// guards.c: whether the side not taken is for NaNs or infinities alone, and ends in an error
bool guard_refuses_other_side(Machine *machine, Instruction *branch, Condition condition,
                              bool taken);
// For each call on that side that is no maths function.
void guard_note_call(Machine *machine, uint64_t target);

// function.c: if `target` is a maths function called on tensor data, applies it and returns true
bool function_apply(Machine *machine, uint64_t target);
FunctionShape function_shape(Machine *machine, uint64_t target);

// status.c
// May wrap the instruction's handler, to notice a read of errno.
void status_watch(const Effect *effect, Instruction *instruction);
// After the process has run the instruction.
void status_note_step(Machine *machine, const Instruction *instruction);
// After the maths function that begins there has been applied.
void status_note_function(Machine *machine, const Block *function);

// sincos.c
bool sincos_begins_at(Machine *machine, uint64_t address);
bool sincos_apply(Machine *machine);

// copy_call.c: the same for memcpy from a function of an id
bool copy_call_apply(Machine *machine, uint64_t target);

// kernel.c: has the real process run the current instruction
bool kernel_step(Machine *machine, Pause *pause, Error *error);
bool kernel_syscall(Machine *machine, Pause *pause, Error *error);
bool kernel_adopt_threads(Machine *machine, TargetThread *known, Error *error);

ALWAYS_INLINE uint64_t effective_address(const Cpu *cpu, const Instruction *instruction) {
    return cpu->general[instruction->base] +
           (cpu->general[instruction->index] << instruction->shift) +
           (uint64_t)instruction->displacement;
}

ALWAYS_INLINE bool address_is_dynamic(const Cpu *cpu, const Instruction *instruction) {
    return (cpu->general_tags[instruction->base] | cpu->general_tags[instruction->index]) &
           DYNAMIC_IN_PAIR;
}

ALWAYS_INLINE uint64_t tag_pair(Tag tag) {
    return (uint64_t)tag << 32 | tag;
}

ALWAYS_INLINE unsigned first_lanes(size_t count) {
    return (1U << count) - 1;
}

ALWAYS_INLINE uint64_t size_mask(size_t size) {
    return size == 8 ? UINT64_MAX : ((uint64_t)1 << 8 * size) - 1;
}

ALWAYS_INLINE uint64_t general_tags(const Cpu *cpu, int number, size_t size) {
    return size == 8 ? cpu->general_tags[number] : (uint32_t)cpu->general_tags[number];
}

ALWAYS_INLINE void set_general(Cpu *cpu, int number, size_t size, uint64_t value, uint64_t tags) {
    uint64_t kept = size < 4 ? cpu->general[number] & ~size_mask(size) : 0;
    cpu->general[number] = kept | (value & size_mask(size));
    cpu->general_tags[number] = size == 8 ? tags : (uint32_t)tags;
}

// The status flags that depend on tensor data.
ALWAYS_INLINE uint32_t dynamic_flags(const Cpu *cpu) {
    return cpu->flags_origin == FLAGS_CONCRETE        ? 0
           : cpu->flags_origin == FLAGS_PARTLY_OPAQUE ? cpu->opaque_flags
                                                      : STATUS_FLAGS;
}

// After an instruction that has given all the other flags concrete values.
ALWAYS_INLINE void keep_dynamic_flags(Cpu *cpu, uint32_t kept) {
    cpu->flags_origin = kept ? FLAGS_PARTLY_OPAQUE : FLAGS_CONCRETE;
    cpu->opaque_flags = kept;
}

ALWAYS_INLINE bool condition_holds_for(uint32_t flags, const Instruction *instruction) {
    unsigned combination =
        (flags & 1) | (flags >> 1 & 2) | (flags >> 4 & 0xc) | (flags >> 7 & 0x10);
    return instruction->condition_table >> combination & 1;
}

ALWAYS_INLINE bool condition_holds(const Cpu *cpu, const Instruction *instruction) {
    return condition_holds_for(cpu->status_flags, instruction);
}

ALWAYS_INLINE uint64_t load_integer(Machine *machine, uint64_t address, size_t size,
                                    uint64_t *tags) {
    const Page *page = size >= 4 ? memory_cached_page(&machine->memory, address, size) : NULL;
    size_t index = address % PAGE_BYTES / 4;
    uint64_t counts = 0;
    if (page && page->sums)
        memcpy(&counts, page->sums->planes[0] + index, size);
    if (!page || counts)
        return load_integer_slowly(machine, address, size, tags);
    uint64_t value = 0;
    memcpy(&value, page->bytes + 4 * index, size);
    uint64_t first = page->first_name + index;
    uint64_t found = size == 8 ? first | (first + 1) << 32 : first;
    if (page->tags)
        memcpy(&found, page->tags + index, size);
    *tags = found;
    return value;
}

ALWAYS_INLINE void store_integer(Machine *machine, uint64_t address, size_t size, uint64_t value,
                                 uint64_t tags) {
    Page *page = size >= 4 ? memory_writable_page(&machine->memory, address, size) : NULL;
    if (!page) {
        store_integer_slowly(machine, address, size, value, tags);
        return;
    }
    size_t index = address % PAGE_BYTES / 4;
    tags |= (uint64_t)((uint32_t)tags == 0 && (uint32_t)value != 0) |
            (uint64_t)(tags >> 32 == 0 && value >> 32 != 0) << 32;
    memcpy(page->bytes + 4 * index, &value, size);
    memcpy(page->tags + index, &tags, size);
    if (page->sums)
        memset(page->sums->planes[0] + index, 0, size);
    if (tag_is_dynamic((Tag)tags)) {
        page_note_store(page, index, size / 4);
        memory_note_dynamic_store(&machine->memory, address);
        machine->memory.work_at_store = machine->formula.dynamic_work;
    }
}

ALWAYS_INLINE void load_half(Machine *machine, uint64_t address, size_t size, Half *half) {
    if (!memory_try_load(&machine->memory, address, size, half))
        load_half_slowly(machine, address, size, half);
}

// The halves are moved one by one, and the second must not be the first to fault.
ALWAYS_INLINE void require_both_halves(Machine *machine, uint64_t address, size_t size) {
    if (size > HALF_BYTES && __builtin_expect(address % PAGE_BYTES > PAGE_BYTES - size, 0))
        require_mapped(machine, address, size);
}

// `size` is 4, 8, 16 or 32. The upper half is left alone unless it is 32.
ALWAYS_INLINE void load_vector(Machine *machine, uint64_t address, size_t size, Vector *vector) {
    require_both_halves(machine, address, size);
    if (size > HALF_BYTES)
        load_half(machine, address + HALF_BYTES, HALF_BYTES, &vector->halves[1]);
    load_half(machine, address, size > HALF_BYTES ? HALF_BYTES : size, &vector->halves[0]);
}

ALWAYS_INLINE void store_vector(Machine *machine, uint64_t address, size_t size,
                                const Vector *vector) {
    size_t piece = size > HALF_BYTES ? HALF_BYTES : size;
    require_both_halves(machine, address, size);
    for (size_t done = 0; done < size; done += HALF_BYTES) {
        const Half *half = &vector->halves[done / HALF_BYTES];
        if (!memory_try_store(&machine->memory, address + done, piece, half)) {
            store_halves_slowly(machine, address + done, size - done, half);
            return;
        }
    }
}

static inline bool memory_decode(Memory *memory, uint64_t address, Effect *effect) {
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    return effect_decode(bytes, memory_read_code(memory, address, bytes, sizeof bytes), address,
                         effect);
}

// For a vector register or a memory operand.
static inline uint8_t vector_slot(const Instruction *instruction, const EffectOperand *operand) {
    return operand->kind == OPERAND_MEMORY ? IN_MEMORY
           : instruction->is_part          ? instruction->slots[operand->number % PART_REGISTERS]
                                           : operand->number;
}

static inline int cpu_piece_count(const Cpu *cpu) {
    return cpu->is_wide ? PIECE_COUNT : VECTOR_COUNT;
}

static inline uint8_t slot_of_piece(int piece) {
    return (uint8_t)(piece + (piece >= IN_MEMORY));
}

static inline uint8_t wide_slot(int number, int half) {
    return number < WIDE_COUNT ? slot_of_piece(number + half * WIDE_COUNT)
                               : (uint8_t)(FIRST_SPARE_SLOT + 2 * (number - WIDE_COUNT) + half);
}

static inline Word wide_word(const Cpu *cpu, int number, int lane) {
    return vector_word(&cpu->vectors[wide_slot(number, lane / VECTOR_LANES)], lane % VECTOR_LANES);
}

static inline void wide_set_word(Cpu *cpu, int number, int lane, Word word) {
    vector_set_word(&cpu->vectors[wide_slot(number, lane / VECTOR_LANES)], lane % VECTOR_LANES,
                    &word);
}

static inline Bitwise bitwise_of(EffectOp op) {
    return op == EFFECT_AND                                 ? BITWISE_AND
           : op == EFFECT_AND_NOT || op == EFFECT_CLEAR_BIT ? BITWISE_AND_NOT
           : op == EFFECT_OR || op == EFFECT_SET_BIT        ? BITWISE_OR
                                                            : BITWISE_XOR;
}
