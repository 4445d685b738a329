// The code that replays are made of. An instruction set has replays once it implements this file
// and replay_context.h. Nothing here changes the flags, or a register that it is not told to.
#pragma once

#include <string.h>

#include "isa/effect.h"
#include "isa/replay_context.h"

// The caller sees to it that there is room. An offset into the bytes is called a place.
typedef struct {
    uint8_t *bytes;
    size_t length;
    bool has_failed; // some instruction could not be encoded
} Code;

static inline void code_append(Code *code, const void *bytes, size_t size) {
    memcpy(code->bytes + code->length, bytes, size);
    code->length += size;
}

// An operand. One in the window lies at the low 32 bits of base + (index << shift) + displacement.
typedef struct {
    enum { IN_REGISTER, IN_CONTEXT, IN_WINDOW } where;
    uint8_t number, base, index, shift; // base and index may be UNUSED_REGISTER
    int32_t displacement;
    bool is_single; // one word of memory, which serves every lane
    uint8_t mask;   // the register that says which lanes of memory may be read; 0 for all
} Location;

static inline Location in_register(int number) {
    return (Location){IN_REGISTER, .number = (uint8_t)number};
}
static inline Location in_context(size_t offset, size_t size) {
    return (Location){IN_CONTEXT, .displacement = (int32_t)offset, .is_single = size == 4};
}
static inline bool is_in_register(Location location, int number) {
    return location.where == IN_REGISTER && location.number == number;
}
#define CONTEXT(field) in_context(offsetof(Context, field), sizeof((Context *)0)->field)

enum { ALWAYS = -1, EXIT_BYTES = 32 };

// Leaves the code, in at most EXIT_BYTES.
void emit_exit(Code *code, uint32_t number);
void emit_trap(Code *code);
// A jump is known by the place after it. `condition` is a FlagCondition, or ALWAYS.
size_t emit_jump(Code *code, int condition);
void aim_jump(Code *code, size_t jump, size_t target);
size_t jump_target(const Code *code, size_t jump);
// Adds TURN_STEP to some counters. Returns a jump that is taken if the first has wrapped, and after
// which the code may be resumed.
size_t emit_count(Code *code, int first, int last);

// The program's instruction: as it is, or with another memory operand. That keeps a vector index.
void emit_original(Code *code, const Effect *effect, const Location *memory);
// The same for a store of values, if they are zeros. Returns how many `jumps` are taken otherwise.
size_t emit_store_of_zeros(Code *code, const Effect *effect, Location window, size_t *jumps);
// These make it another instruction. False if there is none such.
bool drop_mask(Effect *effect);
bool replace_stack_pointer(Effect *effect, int general);

// Memory that the code leaves to its caller to write, since the values need keys there.
typedef struct {
    uint64_t to, size;
    uint64_t from; // of a copy
    size_t period; // else: the values are this many words of the context's `outgoing`, repeated
} BlockWrite;

// After one of those jumps, or in place of an EFFECT_COPY_BLOCK or EFFECT_FILL_BLOCK, whose size is
// that of its elements. Also gives the registers what they hold after the instruction.
BlockWrite finish_write(Context *context, EffectOp op, Location window, size_t size);

void emit_load_number(Code *code, int general, uint64_t number);
// Sets the flags by a general register or 8 bytes of the context.
void emit_compare(Code *code, Location operand, uint64_t number);
// Among general registers and memory.
void emit_move(Code *code, int bytes, Location to, Location from);
// Between a vector register and memory. A single word fills the register, or comes from lane 0.
void emit_move_vector(Code *code, int bytes, Location to, Location from);

// What an instruction does to each lane of keys.
typedef struct {
    enum { ADDS, MULTIPLIES, TAKES_MAXIMUM, TAKES_MINIMUM, TESTS_NAN, BLENDS, DOES_OTHER } kind;
    uint32_t identity; // equal for the same operation
    bool commutes;     // its first two sources may change places
    bool multiplies;   // those two; a fused multiply-add ADDS the third
    bool negates[2];   // of a sum: its first source or the product, and its last source
    int lanes;
    int kept; // with one lane: the register that gives the result's other lanes
    int source_count;
    Location sources[3];
    // No register's upper lanes are in use here, as in SSE code or at a call. To touch them all the
    // same would slow the SSE instructions around it several times.
    bool is_narrow;

    // Of its site: the code that a plan can take the place of.
    size_t number, begin, end;
    int result; // the register
} Arithmetic;

// Leaves a marker in `target`, which may be memory, and sets the last three fields. With a `mask`
// other than 0, the lanes that this register switches off become zero, or else stay.
void emit_marker(Code *code, Arithmetic *arithmetic, Location target, int mask, bool zeroes);

typedef enum {
    PLAN_MAX, // of keys that are positive both as integers and as floats
    PLAN_ADD,
    PLAN_SUBTRACT,
    PLAN_MULTIPLY,
    PLAN_SHUFFLE_BYTES, // within each 16
    PLAN_ADD_FLOATS,
    PLAN_MULTIPLY_FLOATS,
} PlanOp;

// How to compute a result's keys: each step combines the keys so far with its operand.
typedef struct {
    Location start;
    int count;
    struct PlanStep {
        PlanOp op;
        Location operand;
    } steps[12];
} Plan;

// It may change the vector registers that the nest has not `used`. See context_run for the size.
void emit_plan(Code *code, const Arithmetic *arithmetic, Plan plan, uint32_t used,
               int vector_bytes);
