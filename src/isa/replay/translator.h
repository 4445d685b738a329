// Translates a loop nest into code that runs with keys in place of its floats.
//
// Each register and stack word holds either a value, which the program's own instructions compute
// with, or keys, which they may only move. The translator knows which at each instruction, and
// refuses a nest in which a key would decide an address or a branch. It translates a block when the
// first run, the trace, comes to it. In that run arithmetic on keys leaves a marker; later runs use
// a copy of the code in which it follows the caller's plans. What keys mean is the caller's affair.
#pragma once

#include <setjmp.h>

#include "isa/code_memory.h"
#include "isa/effect.h"
#include "isa/replay/context.h"
#include "support/list.h"
#include "support/map.h"

enum { MAX_REUSED_WORDS = 128, NO_NUMBER = -1 };

// An operand of the translated code.
typedef struct {
    enum {
        IN_REGISTER,
        IN_CONTEXT, // at `displacement`
        IN_WINDOW,  // at the low 32 bits of base + (index << shift) + displacement
    } where;
    int8_t number, base, index, shift;
    int32_t displacement;
    bool is_single; // one word of memory, which serves every lane
    uint8_t mask;   // the register that says which lanes of memory may be read; 0 for all
} Location;

static inline Location in_register(int number) {
    return (Location){IN_REGISTER, .number = (int8_t)number};
}
static inline Location in_context(size_t offset) {
    return (Location){IN_CONTEXT, .displacement = (int32_t)offset};
}
static inline bool is_in_register(Location location, int number) {
    return location.where == IN_REGISTER && location.number == number;
}
#define CONTEXT(field) in_context(offsetof(Context, field))
#define CONTEXT_ITEM(array, index) \
    in_context(offsetof(Context, array) + (size_t)(index) * sizeof((Context *)0)->array[0])

// HOLDS_BOTH is for a constant, which the context has as a value and the window as a key.
typedef enum { HOLDS_INITIAL, HOLDS_VALUE, HOLDS_KEY, HOLDS_BOTH } Holding;

// What holds keys, at some instruction. A block is translated once for each that it is reached
// with.
typedef struct {
    uint64_t return_address; // within a call
    uint64_t vector_keys;    // by row of the context's `vectors`
    uint32_t general_keys, flag_keys;
    uint32_t unreadable; // general registers with a part of a key, or a call's leftovers
    uint32_t low_bytes;  // those of them whose lowest byte is a value
    uint8_t reused_words[MAX_REUSED_WORDS]; // a Holding for each; see fixed_words.c
} Holdings;

// A constant may be a float or an integer, and is taken for a float until its use says otherwise.
// Its origin then joins the `integers`, and the trace begins again. An origin is the address of an
// instruction, or one of these.
typedef uint64_t Origin;
#define NO_ORIGIN 0
#define ORIGIN_OF_VECTOR(number) ((Origin)(number) + 1)
#define ORIGIN_OF_WORD(address) ((address) | (Origin)1 << 63)

typedef struct {
    Holdings holdings;
    Origin general[GENERAL_COUNT], vectors[LANE_REGISTERS];
} BlockState;

// A word that is accessed at a fixed address: on the stack, or in the program's image.
typedef struct {
    uint64_t address;
    Origin origin;
    bool stores_value, stores_key, stores_both, loads_value, loads_key;
    uint8_t key_bytes; // a bit for each byte that no value has been stored in since it held a key
} FixedWord;

typedef enum {
    EXIT_TO_BLOCK, // that is yet to be translated
    EXIT_FROM_NEST,
    EXIT_TO_STORE, // values; this and the next two: see exit_transfer
    EXIT_TO_FILL,
    EXIT_TO_COPY,
    EXIT_TO_CALL,      // a function that the caller must run
    EXIT_TO_WAIT,      // the trace has run for long
    EXIT_OTHER_TARGET, // an indirect call goes elsewhere than it did before
} ExitKind;

// A place is an offset into the trace's code.
typedef struct {
    ExitKind kind;
    uint64_t address, return_address;
    BlockState state;
    Location target;
    size_t size;   // of a transfer's elements, or else of the jump
    size_t jump;   // the place after the jump that leads here; 0 if that is gone
    size_t resume; // the place to go on at
} Exit;

// What an instruction does to each lane of keys.
typedef struct {
    enum { ADDS, MULTIPLIES, TAKES_MAXIMUM, TAKES_MINIMUM, TESTS_NAN, BLENDS, DOES_OTHER } kind;
    uint32_t identity; // equal for the same operation
    bool commutes;     // its first two sources may change places
    bool multiplies;   // those two; a fused multiply-add ADDS the third
    bool negates[2];   // of a sum: its first source or the product, and its last source
    int lanes, target;
    int kept; // with one lane: the register that gives the target's other lanes
    int source_count;
    Location sources[3];
} Arithmetic;

// The code that stands for it in the trace. Without sources, code that only the trace needs.
typedef struct {
    Arithmetic arithmetic;
    size_t begin, end;
} ArithmeticSite;

typedef struct {
    uint64_t address;
    Holdings holdings;
    size_t start;
    size_t earlier; // version of the same address, plus one
} BlockVersion;

enum { CODE_IN_NEST = 1, CODE_STARTS_BLOCK = 2, CODE_STARTS_TURN = 4 };

// What the translator asks about the program, as it stands at the nest's start.
typedef struct {
    size_t (*read)(void *owner, uint64_t address, void *bytes, size_t size);
    unsigned (*role_of_code)(void *owner, uint64_t address);
    // What a maths function does, but for its registers; no lanes for other code.
    Arithmetic (*function_at)(void *owner, uint64_t address);
    bool (*is_constant)(void *owner, uint64_t word);
    // One instruction loads these fixed words as keys, and the nest has not yet written them.
    void (*note_load)(void *owner, const uint64_t *words, size_t count);
    void *owner;
} NestProgram;

// Code is written into ordinary memory, and copied from there to where it can run.
typedef struct {
    uint8_t *draft;
    size_t length;
    bool has_failed; // an instruction could not be encoded
    CodeMemory memory;
    size_t exit_count; // those that `memory` has, in its upper half
} ReplayCode;

// False when memory runs out. replay_code_close is due in either case.
bool replay_code_open(ReplayCode *code);
void replay_code_close(ReplayCode *code);

// Needs the first two fields and open code, and zeros in the rest.
typedef struct {
    NestProgram program;
    Context *context; // of the trace
    ReplayCode code;

    // A try at translating ends with a jump to `stop`, with `refusal` NULL if it is to begin again.
    jmp_buf stop;
    const char *refusal;

    // What earlier tries have shown.
    Map integers, reused_words;
    Map interpreted_calls;    // by return address; these outlast the nest
    uint32_t frame_registers; // point into the stack and never change
    uint64_t frame[GENERAL_COUNT];
    int live_vector_bytes; // the caller raises it if vector registers are not zero further up

    LIST(Exit) exits;
    LIST(BlockVersion) versions;
    Map versions_by_address; // the latest
    LIST(ArithmeticSite) sites;
    LIST(FixedWord) words;
    Map words_by_address;
    LIST(uint64_t) value_pages;
    uint8_t initial_values[VALUE_PAGES][VALUE_PAGE_BYTES];
    LIST(uint32_t) literals; // the caller puts their keys into the context
    struct {
        uint32_t frame_registers;
        uint32_t clobbered; // general registers, by a function that counts as arithmetic
        uint64_t vectors;
        int vector_bytes; // for context_run
        bool arithmetic, nonlinear_arithmetic;
        bool upper_lanes, arithmetic_keeping_them;
    } used;

    Effect effect;    // of the instruction at hand
    BlockState state; // there
} Translator;

// False if no nest can run from these registers.
bool translator_begin_nest(Translator *translator, const Registers *entry);
void translator_begin_try(Translator *translator);
void translator_free(Translator *translator);

_Noreturn void translator_refuse(Translator *translator, const char *reason);
static inline void translator_require(Translator *translator, bool has_memory) {
    if (!has_memory)
        translator_refuse(translator, "out of memory");
}

// These return the place of a block, which they translate if it is new. The context must have the
// registers there. The second also aims an EXIT_TO_BLOCK at it.
size_t translator_enter(Translator *translator, uint64_t address, const BlockState *state);
size_t translator_link(Translator *translator, size_t exit);
// Notes a write to a general register. `bits` is how many from the lowest on, or 16 for a byte
// that is not the lowest.
void translator_set_general(Translator *translator, BlockState *state, int number, int bits,
                            bool is_key, Origin origin);
// NULL if no instruction has named it.
const FixedWord *translator_word(const Translator *translator, uint64_t address);
Holding translator_holding(const Translator *translator, const FixedWord *word,
                           const Holdings *holdings);

// Memory that the code leaves to its caller to write, since values need keys there.
typedef struct {
    uint64_t to, size;
    uint64_t from; // for EXIT_TO_COPY
    size_t period; // for the others: the values are this many words of `outgoing`, repeated
} ReplayTransfer;

// Also gives the registers what they hold after the instruction.
ReplayTransfer exit_transfer(const Exit *exit, Context *context);

typedef enum {
    PLAN_MAX, // of keys that are positive both as integers and as floats
    PLAN_ADD,
    PLAN_SUBTRACT,
    PLAN_MULTIPLY,
    PLAN_SHUFFLE_BYTES, // within each 16
    PLAN_ADD_FLOATS,
    PLAN_MULTIPLY_FLOATS,
} PlanOp;

// What stands in for an Arithmetic: each step combines the result so far with its operand.
typedef struct {
    Location start;
    int count;
    struct PlanStep {
        PlanOp op;
        Location operand;
    } steps[12];
} Plan;

// A copy of the trace's code. It needs open code, and zeros in the rest.
typedef struct {
    ReplayCode code;
    LIST(size_t) site_ends;
} PlannedCode;

typedef Plan Planner(void *owner, size_t site);

// After the trace. The copy faults at the place `trap`, unless that is SIZE_MAX. False if the code
// is too large or memory runs out.
bool translator_follow_plans(const Translator *translator, Planner *planner, void *owner,
                             size_t trap, PlannedCode *copy);
// Where a place of the trace's code is in the copy.
size_t planned_place(const Translator *translator, const PlannedCode *copy, size_t place);
