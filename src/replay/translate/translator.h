// Translates a loop nest into code that runs with keys in place of its floats.
//
// Each register and stack word holds either a value, which the program's own instructions compute
// with, or keys, which they may only move. The translator knows which at each instruction, and
// refuses a nest in which a key would decide an address or a branch. It translates a block when the
// first run, the trace, comes to it. In that run arithmetic on keys leaves a marker; later runs use
// a copy of the code in which it follows a plan.
#pragma once

#include <setjmp.h>

#include "isa/code_memory.h"
#include "isa/replay_code.h"
#include "shadow/bypass.h"

enum { CODE_BYTES = 16 << 20, MAX_REUSED_WORDS = 128 };
enum { CODE_ROOM = 8192 }; // more than one instruction or plan ever turns into

// Reasons for refusing a nest.
#define CALLS_FUNCTION "it calls a function that is no simple copy"
#define CANNOT_ENCODE "it has an instruction that cannot be encoded again"
#define DOES_MORE "it has an instruction that does more than compute"
#define MIXES "it mixes tensor data with numbers that it makes from integers"
#define STEERS_ADDRESS "an address may depend on tensor data"
#define STEERS_JUMP "a jump may depend on tensor data, or goes through a table"
#define TOO_LARGE "its code is too large"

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
    EXIT_TO_WRITE,     // see finish_write
    EXIT_TO_CALL,      // a function that the caller must run
    EXIT_TO_WAIT,      // the trace has run for long
    EXIT_OTHER_TARGET, // an indirect call goes elsewhere than it did before
} ExitKind;

typedef struct {
    ExitKind kind;
    uint64_t address, return_address;
    BlockState state;
    EffectOp op; // these three: for EXIT_TO_WRITE
    Location window;
    size_t size;   // or else that of the jump
    size_t jump;   // the place after the jump that leads here; 0 if that is gone
    size_t resume; // the place to go on at
} Exit;

typedef struct {
    Holdings holdings;
    size_t start;
    size_t earlier; // version of the same address, plus one
} BlockVersion;

// Code is drafted in ordinary memory, and copied from there to where it can run.
typedef struct {
    Code draft;
    CodeMemory memory;
    size_t exit_count; // those that `memory` has, in its upper half
} RunnableCode;

// A memory operand.
typedef struct {
    Location window; // without the index, if that is a vector
    uint64_t fixed;  // its address, if that never changes
    bool is_on_stack;
    size_t size;
} MemoryAccess;

// Needs the first three fields and open code, and zeros in the rest.
typedef struct {
    Machine *machine;
    Formula *formula;
    Context *context; // of the trace
    RunnableCode code;
    uint32_t nest;

    // A try at translating ends with a jump to `stop`, with `refusal` NULL if it is to begin again.
    jmp_buf stop;
    const char *refusal;

    // What earlier tries have shown.
    Map integers, reused_words;
    Map interpreted_calls;    // by return address; these outlast the nest
    uint32_t frame_registers; // point into the stack and never change
    uint64_t frame[GENERAL_COUNT];
    int live_vector_bytes; // above these, the vector registers are zero at each entry

    LIST(Exit) exits;
    LIST(BlockVersion) versions;
    Map versions_by_address; // the latest
    LIST(Arithmetic) sites;  // one without sources is code that only the trace needs
    LIST(FixedWord) words;
    Map words_by_address;
    LIST(uint64_t) value_pages;
    uint8_t initial_values[VALUE_PAGES][VALUE_PAGE_BYTES];
    LIST(Tag) literals; // those with a key in the context
    Map scalars;        // see replay_scalars
    struct {
        uint32_t frame_registers;
        uint32_t clobbered; // general registers, by a function that counts as arithmetic
        uint32_t vectors;
        int vector_bytes; // for context_run
        bool arithmetic, nonlinear_arithmetic;
        bool upper_lanes, arithmetic_keeping_them;
    } used;

    Effect effect; // of the instruction at hand
    MemoryAccess access;
    BlockState state;
} Translator;

// blocks.c
// False when memory runs out. runnable_close is due in either case.
bool runnable_open(RunnableCode *code);
void runnable_close(RunnableCode *code);
// Lets the draft run from place `begin` to `end`, with so many exits.
bool runnable_publish(RunnableCode *code, size_t begin, size_t end, size_t exit_count);
void translator_begin_nest(Translator *translator, const Registers *entry);
void translator_begin_try(Translator *translator);
void translator_free(Translator *translator);
_Noreturn void translator_refuse(Translator *translator, const char *reason);
// These return the place of a block, which they translate if it is new. The context must have the
// registers there. The second also aims the EXIT_TO_BLOCK of that number at it.
size_t blocks_enter(Translator *translator, uint64_t address, const BlockState *state);
size_t blocks_link(Translator *translator, size_t number);
// A called function counts as in the nest, and as having no loops.
NestPlace blocks_place(const Translator *translator, uint64_t address);
// Leads the jump to a new exit, which resumes at the end of the code.
Exit *blocks_add_exit(Translator *translator, ExitKind kind, size_t jump);
Exit *blocks_leave_if(Translator *translator, int condition, ExitKind kind);
void blocks_jump_if(Translator *translator, int condition, uint64_t address);
// As emit_marker.
void blocks_add_arithmetic(Translator *translator, Arithmetic arithmetic, Location target, int mask,
                           bool zeroes);
void blocks_count_turn(Translator *translator, int first_counter, int last_counter);

static inline void translator_require(Translator *translator, bool has_memory) {
    if (!has_memory)
        translator_refuse(translator, "out of memory");
}

// control.c: returns the next instruction's address, or 0 at the end of the block
uint64_t translate_instruction(Translator *translator, uint64_t address, bool starts_block);

// fixed_words.c
// NULL if no instruction has named it.
const FixedWord *words_find(const Translator *translator, uint64_t address);
Holding words_held(const Translator *translator, const FixedWord *word, const Holdings *holdings);
// Keys have turned up where values are needed. Begins again if the origin may be an integer.
_Noreturn void words_need_value(Translator *translator, Origin origin, const char *otherwise);
// Adds the constants to the scalars, if all that are not zero have the same bits.
void words_note_scalars(Translator *translator, const Tag *tags, size_t count);
// Where the key of a number is.
Location words_literal(Translator *translator, uint32_t bits);
// The others are about the `access`, which the first sets.
void words_locate(Translator *translator);
// HOLDS_VALUE, HOLDS_KEY or HOLDS_BOTH.
Holding words_holding(Translator *translator, Origin *origin);
// These give the operand for reading or writing it as a value, or else as keys.
Location words_load(Translator *translator, bool as_value);
Location words_store(Translator *translator, Holding holding, Origin origin);
// Emits the instruction at hand, which need not have a memory operand.
void words_run(Translator *translator, bool as_value, Origin origin);
// The same for one that only stores a value.
void words_store_value(Translator *translator);

// general.c
// For an instruction that is no jump.
void translate_operation(Translator *translator);
// Notes a write to a register. `bits` is how many from the lowest on, or 16 for another byte.
void general_set(Translator *translator, BlockState *state, int number, int bits, bool is_key,
                 Origin origin);
// Refuses unless the low `size` bytes of the register, if it is one, are a value.
void general_need_value(Translator *translator, int number, size_t size, const char *otherwise);
// Checks the registers and flags that an instruction on values reads, and notes those it writes.
void general_follow_values(Translator *translator, const char *otherwise);
// Refuses an instruction that could do anything to our process. Then locates its memory operand.
void general_admit(Translator *translator);

// vector.c
void translate_vector(Translator *translator);
// For an instruction that a branch on tensor data may skip. False unless it only sets one register.
bool translate_skippable(Translator *translator, FlagCondition condition);
