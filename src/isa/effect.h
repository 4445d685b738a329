// What one instruction does, in terms that hold for any instruction set. All that lies outside isa/
// learns about code from this alone.
//
// For example, `vfnmadd231ps zmm0{k1}, zmm1, [rax]{1to16}` is an EFFECT_MULTIPLY_ADD on 16 lanes of
// float32. Its operands are zmm0, zmm1 and the memory; its sources are numbers 1, 2 and 0 of those
// and its target is number 0. It negates the product, broadcasts, and is masked by register 1.
#pragma once

#include "support/element_type.h"

// a, b and c are the sources. Types, saturation and rounding are fields, not further operations.
typedef enum {
    EFFECT_UNKNOWN, // only its operands and flags are described

    // These copy elements, or zeros. Which goes where is the instruction's LaneMap.
    EFFECT_MOVE,       // all of a, or its low part
    EFFECT_SHUFFLE,    // in a fixed order; broadcasts, inserts and extracts too
    EFFECT_INTERLEAVE, // a[0], b[0], a[1]... of each 16 bytes, or of their upper halves
    EFFECT_PERMUTE,    // the selector holds indices
    EFFECT_BLEND,      // b where the selector's sign, or else the mask, is set; a elsewhere
    EFFECT_COMPRESS,   // the lanes that the mask enables, side by side
    EFFECT_EXPAND,     // the reverse
    // These touch memory only in the lanes that the selector's signs, or the mask, enable.
    EFFECT_MASKED_MOVE,
    EFFECT_GATHER,
    EFFECT_SCATTER,

    // Each lane of the result comes from the same lane of the sources, unless `is_pairwise`.
    EFFECT_ADD,
    EFFECT_SUBTRACT,
    EFFECT_MULTIPLY,     // into `type`, which may be wider than the sources
    EFFECT_MULTIPLY_ADD, // a * b + c
    EFFECT_DIVIDE,
    EFFECT_MINIMUM,
    EFFECT_MAXIMUM,
    EFFECT_SQUARE_ROOT,
    EFFECT_RECIPROCAL,
    EFFECT_RECIPROCAL_ROOT,
    EFFECT_ROUND,
    EFFECT_ABSOLUTE,
    EFFECT_NEGATE,
    EFFECT_CONVERT, // from `source_type` to `type`; extends and narrows integers too
    EFFECT_AND,
    EFFECT_AND_NOT, // ~a & b
    EFFECT_OR,
    EFFECT_XOR,
    EFFECT_NOT,
    EFFECT_TRUTH_TABLE, // bit 4a + 2b + c of the immediate
    EFFECT_SHIFT_LEFT,  // a by b
    EFFECT_SHIFT_RIGHT, // copies the sign if the type has one
    EFFECT_ROTATE,
    EFFECT_SPREAD_SIGN, // all ones if a is negative
    EFFECT_COMPARE,     // all ones, or a bit of a mask register, where `relation` holds
    EFFECT_TEST,        // the same for the relation of a & b to zero

    // These combine lanes.
    EFFECT_DOT_PRODUCT, // c, if any, plus the products of the narrower lanes that a lane covers
    EFFECT_PACK,        // narrows a and then b, in each 16 bytes
    EFFECT_SIGNS,       // a bit for the sign of each lane
    EFFECT_SPREAD_MASK, // the reverse: a lane of ones for each bit
    EFFECT_CONCATENATE, // the low half of a above that of b

    // These set or read the flags.
    EFFECT_COMPARE_FLAGS, // as for a - b
    EFFECT_TEST_FLAGS,    // as for a & b
    EFFECT_TEST_ANY,      // as for a | b
    EFFECT_TEST_BIT,      // bit b of a goes to the carry; the next three also change that bit
    EFFECT_SET_BIT,
    EFFECT_CLEAR_BIT,
    EFFECT_FLIP_BIT,
    EFFECT_KEEP_LOW_BITS, // b of those of a
    EFFECT_FIND_BIT,      // leaves the target as it was if a is zero
    EFFECT_EXCHANGE_IF,   // compare and swap
    EFFECT_SELECT_IF,     // b if `condition` holds, else a
    EFFECT_SET_IF,        // 1 or 0

    EFFECT_ADDRESS, // of the memory operand, which is not read
    EFFECT_PUSH,
    EFFECT_POP,
    EFFECT_LEAVE,       // the stack frame
    EFFECT_COPY_BLOCK,  // a memcpy from a: of one element, or of b if it `repeats`
    EFFECT_FILL_BLOCK,  // a memset
    EFFECT_CLEAR_UPPER, // all but the low 16 bytes of the vector registers
    EFFECT_CLEAR_VECTORS,
    EFFECT_STORE_STATUS, // the flags of floating-point exceptions
    EFFECT_TRANSFER,     // only what `control` says
    EFFECT_SPIN,         // a hint that the thread waits for another
    EFFECT_NOTHING,      // fences and prefetches
    EFFECT_PADDING,      // nothing either, but compilers fill gaps with it
    EFFECT_LANDING_PAD,  // marks a place where a call through a pointer may arrive
} EffectOp;

// Where the program goes on.
typedef enum {
    CONTROL_NEXT,
    CONTROL_BRANCH, // to the destination if `condition` holds
    CONTROL_JUMP,
    CONTROL_CALL,
    CONTROL_RETURN,
    CONTROL_SYSCALL,
    CONTROL_TRAP, // nowhere
} Control;

enum {
    FLAG_CARRY = 1,
    FLAG_PARITY = 4,
    FLAG_ADJUST = 0x10,
    FLAG_ZERO = 0x40,
    FLAG_SIGN = 0x80,
    FLAG_DIRECTION = 0x400, // of block copies
    FLAG_OVERFLOW = 0x800,
    STATUS_FLAGS = 0x8d5,
};

// A condition on the flags. The one after each is its opposite.
typedef enum {
    IF_OVERFLOW = 0,
    IF_BELOW = 2,
    IF_EQUAL = 4,
    IF_BELOW_OR_EQUAL = 6,
    IF_NEGATIVE = 8,
    IF_PARITY = 10, // after a comparison of floats: one is a NaN
    IF_LESS = 12,
    IF_LESS_OR_EQUAL = 14,
} FlagCondition;

// A relation is the set of outcomes for which it holds: `a <= b` is WHEN_LESS | WHEN_EQUAL.
enum { WHEN_LESS = 1, WHEN_EQUAL = 2, WHEN_GREATER = 4, WHEN_UNORDERED = 8 };

typedef enum { ROUND_NEAREST, ROUND_DOWN, ROUND_UP, ROUND_TOWARDS_ZERO } Rounding;

typedef enum {
    OPERAND_NONE,
    OPERAND_GENERAL,
    OPERAND_VECTOR,
    OPERAND_MASK,
    OPERAND_MEMORY,
    OPERAND_IMMEDIATE,
    OPERAND_OTHER, // a register that we do not follow, such as one of the x87
} OperandKind;

typedef struct {
    OperandKind kind;
    uint16_t size;         // in bytes: of the part that is used
    uint8_t register_size; // of the register as it is named: 16 for the xmm1 of `addss xmm0, xmm1`
    uint8_t element_size;
    uint8_t number; // of the register; for memory that is not named, the register that points to it
    uint8_t offset; // in bytes within the register: 1 for ah
    bool is_float;
    bool reads, writes;
    bool may_keep; // it is written only under a condition or a mask
} EffectOperand;

enum { UNUSED_REGISTER = 0xff };

// base + (index << shift) + displacement. An address relative to the instruction is a displacement.
typedef struct {
    int64_t displacement;
    uint8_t base, index, shift;
    uint8_t segment;    // 1 for the thread's own data, 2 for a second such area; else 0
    uint8_t index_size; // in bytes, if the index is a vector register; else 0
    bool is_relative;
} Addressing;

enum { MAX_INSTRUCTION_BYTES = 15, MAX_EFFECT_OPERANDS = 8, NO_OPERAND = -1 };
// For `negated_addends`.
enum { EVEN_LANES = 1, ODD_LANES = 2, ALL_LANES = 3 };

// A bit for each vector extension: see extension_name.
enum { EXTENSION_COUNT = 7 };
typedef uint8_t Extensions;

typedef struct {
    uint64_t address;
    uint8_t length, bytes[MAX_INSTRUCTION_BYTES];
    const char *name; // for messages; no decision rests on it

    EffectOp op;
    ElementType type, source_type; // of the result's lanes, and of a's
    ElementType second_type;       // of b's
    uint8_t lanes;                 // that it computes
    uint8_t vector_size;           // in bytes; 0 if it has no vector operand
    bool is_scalar;                // one lane of a vector; the rest of 16 bytes come from `kept`
    bool is_pairwise;              // on neighbouring lanes: a's pairs, then b's, in each 16 bytes
    bool takes_upper_half;         // of an interleave
    bool saturates;
    bool is_estimate;        // correct to a dozen bits or so
    bool negates_product;    // of a multiply-add
    bool inverts;            // the result of a bitwise operation
    bool shares_count;       // b's first lane is the count of all lanes' shifts
    bool repeats;            // of block operations
    uint8_t negated_addends; // of an addition or a multiply-add: the lanes that subtract instead
    uint8_t relation;
    Rounding rounding;

    // In the order of the assembly language. Those that it only implies follow the named ones.
    EffectOperand operands[MAX_EFFECT_OPERANDS];
    uint8_t operand_count, named_count, source_count;
    // Roles: each is the number of an operand, or NO_OPERAND.
    int8_t sources[3];
    int8_t target;
    int8_t second_target; // the high half of a product, or a remainder
    int8_t kept, selector;
    int8_t memory; // the named one
    Addressing addressing;
    int64_t immediate;
    bool has_immediate;
    bool broadcasts;   // one element in memory serves all lanes
    bool clears_upper; // the rest of a vector register that it writes, which otherwise stays

    EffectOperand mask;      // OPERAND_NONE if the encoding has no place for one
    bool is_masked, zeroes;  // a lane that is switched off becomes zero, or else stays
    bool mask_guards_memory; // and its part of the memory operand cannot fault

    // A shift whose count may be zero has the same flags as both written and kept.
    uint16_t flags_read, flags_written, flags_kept;
    FlagCondition condition;
    Control control;
    uint64_t destination; // 0 if operand 0 holds it

    Extensions extension;
    bool uses_extended_state; // AVX-512: mask registers, 32 vector registers of 64 bytes
    bool is_pure;             // it cannot fault, and touches nothing but its operands and flags
    bool is_irregular;        // a form that `op` does not cover, such as a 16-bit jump or address
} Effect;

// False if the bytes begin with no instruction. The effect is then that of a trap without operands.
bool effect_decode(const uint8_t *bytes, size_t available, uint64_t address, Effect *effect);
// A few times as fast, but sets only the address, length, control and destination.
bool effect_decode_control(const uint8_t *bytes, size_t available, uint64_t address,
                           Effect *effect);
// Whether our own processor has the instruction, and we follow its extension.
bool effect_is_available(const Effect *effect);
// As a line of assembly language.
void effect_format(const Effect *effect, char *text, size_t size);
// Its extension, down to the part: "AVX-512 (AVX512_FP16)". False for the base set.
bool effect_describe_extension(const Effect *effect, char *text, size_t size);
const char *extension_name(int bit);

// Whether it only copies aligned 32-bit words in a fixed order, as a shift of 64 bits by 32 does.
bool effect_moves_words(const Effect *effect);
// Whether the result is the same whatever the registers hold, as for `xor eax, eax`.
bool effect_is_constant(const Effect *effect);
// Whether a and b can change places, but for which NaN results.
bool effect_commutes(const Effect *effect);

// Whether it is arithmetic on floats, as a layer has it. Comparisons and conversions are not.
bool effect_computes_floats(const Effect *effect);

static inline uint64_t effect_end(const Effect *effect) {
    return effect->address + effect->length;
}

// 0 for a, 1 for b, 2 for c.
static inline const EffectOperand *effect_source(const Effect *effect, int index) {
    return &effect->operands[effect->sources[index]];
}

static inline bool effect_falls_through(const Effect *effect) {
    return effect->control != CONTROL_JUMP && effect->control != CONTROL_RETURN &&
           effect->control != CONTROL_TRAP;
}

// Whether it computes on each lane, or on its neighbours, so that half the lanes can go alone.
static inline bool effect_keeps_to_lanes(const Effect *effect) {
    return effect->op >= EFFECT_ADD && effect->op <= EFFECT_PACK;
}

static inline bool effect_is_bitwise(const Effect *effect) {
    return effect->op >= EFFECT_AND && effect->op <= EFFECT_TRUTH_TABLE;
}

// Whether it copies elements in an order that is fixed, or that its selector gives.
static inline bool effect_is_shuffle(const Effect *effect) {
    return (effect->op >= EFFECT_MOVE && effect->op <= EFFECT_PERMUTE) ||
           effect_moves_words(effect);
}

// Whether the mask decides where elements go, rather than which lanes are written.
static inline bool effect_moves_by_mask(const Effect *effect) {
    return effect->is_masked && (effect->op == EFFECT_COMPRESS || effect->op == EFFECT_EXPAND);
}

static inline bool effect_is_shift(const Effect *effect) {
    return effect->op == EFFECT_SHIFT_LEFT || effect->op == EFFECT_SHIFT_RIGHT;
}

// Whether it works on general registers and memory alone.
static inline bool effect_is_general(const Effect *effect) {
    return effect->extension == 0 ||
           (effect->op == EFFECT_MOVE && effect->vector_size == 0 && !effect->uses_extended_state);
}

// The size of the whole register, or of the access to memory.
static inline int operand_width(const EffectOperand *operand) {
    return operand->kind == OPERAND_MEMORY ? operand->size : operand->register_size;
}

static inline bool operand_is_register(const EffectOperand *operand, OperandKind kind, int number) {
    return operand->kind == kind && operand->number == number;
}
