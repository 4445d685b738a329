// What the parts of a replay share. A nest is translated block by block, as the trace comes to it,
// into two programs of the same shape: the trace itself, and that of the later passes.
#pragma once

#include "replay/context.h"
#include "replay/encode.h"
#include "replay/replay.h"

enum { TRACE_CODE, PASS_CODE, CODE_COUNT };
enum { CODE_BYTES = 16 << 20, EXIT_BYTES = 32, MAX_CONTESTED = 128 };
enum { STATUS_FLAG_BITS = 0x8d5 };

// What holds keys, at some instruction. A block is translated once for each that it is reached
// with.
typedef struct {
    uint64_t return_address; // within a call
    uint16_t general_keys, vector_keys;
    uint16_t murky;                         // general registers that must not be read
    uint16_t low_bytes;                     // those of them whose lowest byte is a value
    uint64_t flags;                         // the status flags that depend on keys
    uint64_t contested[MAX_CONTESTED / 32]; // a Holding for each such stack word
} Kinds;

// A constant may be a float or an integer, and is taken for a float until its use says otherwise.
// Its origin then joins the `integers`, and the trace begins again. An origin is the address of an
// instruction, or one of these.
typedef uint64_t Origin;
#define NO_ORIGIN 0
#define ORIGIN_OF_VECTOR(number) ((Origin)(number) + 1)
#define ORIGIN_OF_WORD(address) ((address) | (Origin)1 << 63)

typedef struct {
    Kinds kinds;
    Origin general[GENERAL_COUNT], vectors[VECTOR_COUNT];
} State;

typedef enum { HOLDS_INITIAL, HOLDS_VALUE, HOLDS_KEY, HOLDS_BOTH } Holding;

// A word that is accessed at a fixed address: on the stack, or in the program's image.
typedef struct {
    uint64_t address;
    Origin origin;
    bool stores_value, stores_key, stores_both, loads_value, loads_key;
    bool is_partial; // a byte of it has been stored
} FixedWord;

typedef enum {
    EXIT_TO_BLOCK, // that is yet to be translated
    EXIT_FROM_NEST,
    EXIT_TO_STORE, // `outgoing`, which is not zero
    EXIT_TO_COPY,  // rep movs
    EXIT_TO_FILL,  // rep stos
    EXIT_TO_CALL,  // see calls.c
    EXIT_TO_WAIT,  // the trace has run for long
    EXIT_ASTRAY,   // a call has another target than before
} ExitKind;

typedef struct {
    ExitKind kind;
    uint64_t address, return_address;
    State state;
    Rm rm;
    size_t size;
    size_t sites[CODE_COUNT];   // of the jump that leads here
    size_t resumes[CODE_COUNT]; // where to go on
} Exit;

typedef struct {
    uint64_t address;
    Kinds kinds;
    size_t starts[CODE_COUNT];
    size_t earlier; // version of the same address, plus one
} Version;

// What an instruction does to the floats of each lane.
typedef struct {
    ExprOp op;         // EXPR_MAX, EXPR_MIN, or else EXPR_WORD
    uint32_t identity; // equal for the same operation
    bool commutes;     // its first two operands may change places
    bool multiplies;   // those two
    bool negates[2];   // of a sum: its first operand or the product, and its last operand
} Operator;

typedef struct {
    int target;
    int kept; // for a scalar instruction: the register that gives the other lanes
    bool is_scalar, is_wide;
    int source_count;
    Rm sources[3];
    enum { ADDS, MULTIPLIES, CHOOSES } effect;
    Operator how;
} Arithmetic;

// An operation, and the bytes of the pass code that stand for it.
typedef struct {
    Arithmetic arithmetic;
    size_t begin, end;
    size_t hash_ends[2]; // in the code that hash_code_write has made, by `gives_sizes`
} ArithmeticSite;

typedef struct {
    uint64_t general[GENERAL_COUNT];
    uint16_t kept; // those that hold keys, before and after
    uint8_t overwritten_lanes[VECTOR_COUNT];
    size_t resume;
} AsideResult;

// A word that is written on the way to a tile.
typedef struct {
    uint64_t address;
    uint32_t bits;
    Tag tag;
} TileWord;

// One run of the nest. Most have just one.
typedef struct {
    TaggedRegisters entry;
    Kinds kinds;
    size_t words_end;
    size_t start; // in the pass code
} Tile;

typedef struct {
    Machine *machine;
    Formula *formula;
    Footprint *footprint;
    Context *context; // of the trace
    uint32_t nest;

    uint64_t highest_stack; // see replay_trace
    LIST(Tile) tiles;
    LIST(TileWord) tile_words;
    LIST(uint64_t) tile_ends;
    Map walked; // the latest tag of each of those words
    uint64_t tile_exit;
    TaggedRegisters entry; // of the latest tile
    State entry_state;

    // What earlier tries have shown.
    Map integers, contested;
    Map aside_calls;          // by return address; these outlast the nest
    uint16_t frame_registers; // point into the stack and never change

    Code codes[CODE_COUNT]; // the exits lie in the upper half
    LIST(Exit) exits;
    LIST(Version) versions;
    Map versions_by_address; // the latest
    LIST(ArithmeticSite) sites;
    uint16_t used_vectors;
    LIST(AsideResult) calls;
    LIST(FixedWord) words;
    Map words_by_address;
    LIST(uint64_t) value_pages;
    uint8_t initial_values[VALUE_PAGES][VALUE_PAGE_BYTES];
    LIST(Tag) literals; // those with a key in the context
    Map scalars;
    uint16_t used_frame_registers;
    bool computes, calls_functions;
    bool has_vex; // among the program's instructions so far
    bool chooses; // it has arithmetic other than sums and products

    // The instruction at hand.
    State state;
    Decoded decoded;
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];

    bool may_start_later; // once the interpreter has made a call for real
    jmp_buf *stop;
    const char *refusal; // NULL if the trace is to begin again
} Recoder;

// NOLINTBEGIN(bugprone-macro-parentheses): `code` is the name that it declares
#define FOR_BOTH(recoder, code) \
    for (Code *code = (recoder)->codes; code < (recoder)->codes + CODE_COUNT; code++)
// NOLINTEND(bugprone-macro-parentheses)

_Noreturn void recoder_refuse(Recoder *recoder, const char *reason);
_Noreturn void recoder_begin_again(Recoder *recoder);
// Keys have turned up where values are needed.
_Noreturn void recoder_need_value(Recoder *recoder, Origin origin, const char *otherwise);

static inline void recoder_require(Recoder *recoder, bool has_memory) {
    if (!has_memory)
        recoder_refuse(recoder, "out of memory");
}

// blocks.c
void blocks_begin(Recoder *recoder);
// Returns the version, which it translates if it is new. The context has the registers there.
const Version *blocks_enter(Recoder *recoder, uint64_t address, const State *state);
// Leads the jumps at `sites` to a new exit, which resumes at the end of the code.
Exit *blocks_add_exit(Recoder *recoder, ExitKind kind, const size_t sites[CODE_COUNT]);
// Aims an exit's jumps at its block.
const Version *blocks_link(Recoder *recoder, size_t number);

// calls.c
const Version *calls_make(Recoder *recoder, const Exit *exit);
void calls_repeat(const AsideResult *result, Context *context);

// tiles.c
const Version *tiles_begin(Recoder *recoder, const TaggedRegisters *entry);
// Due at the nest's exit. NULL unless it runs again; the context's registers are then left to load.
const Version *tiles_next(Recoder *recoder, const Exit *exit, uint64_t turns);
void tiles_put_value(const Recoder *recoder, const TileWord *word, Context *context);
// What the word held when the latest tile began, unless an earlier one has changed it.
Tag tiles_tag_before(const Recoder *recoder, const FootPage *page, uint64_t address);
// After the trace: voids the tags of the constants that were written between tiles, and takes those
// that vary out of the scalars.
void tiles_finish(Recoder *recoder);

// places.c: the memory operand of the instruction at hand
typedef struct {
    Rm window;
    uint64_t fixed; // its address, if that never changes
    bool is_on_stack;
    size_t size;
} MemoryPlace;

void places_check_general(Recoder *recoder, int number, size_t size, const char *otherwise);
MemoryPlace places_locate(Recoder *recoder, const ZydisDecodedOperand *operand);
// HOLDS_VALUE, HOLDS_KEY, or HOLDS_BOTH for a constant.
Holding places_holding(Recoder *recoder, const MemoryPlace *place, Origin *origin);
// These give the operand for reading or writing it as a value, or else as keys.
Rm places_load(Recoder *recoder, const MemoryPlace *place, bool as_value);
Rm places_store(Recoder *recoder, const MemoryPlace *place, Holding holding, Origin origin);
void places_note_scalars(Recoder *recoder, const Tag *tags, size_t count);
Rm places_literal(Recoder *recoder, uint32_t bits);
// After the trace: voids the tags of words that hold values. Refuses if one was written as a key.
void places_finish(Recoder *recoder, const Kinds *kinds);

// recode_general.c and recode_vector.c: the instruction at hand, which is no branch
void recode_general(Recoder *recoder);
void recode_vector(Recoder *recoder);
void recode_set_general(Recoder *recoder, const ZydisDecodedOperand *operand, bool is_key,
                        Origin origin);
// `bits` is how many of the register's are written, or 16 for the second byte.
void recode_note_general(Recoder *recoder, State *state, int number, int bits, bool is_key,
                         Origin origin);
// Emits it as it is, or with `rm` as its memory operand.
void recode_copy(Recoder *recoder, const Rm *rm);
// For an instruction that only stores a value.
void recode_store_value(Recoder *recoder, const MemoryPlace *place);

// stack_pointer.c
bool stack_pointer_is_needed(const Recoder *recoder);
void stack_pointer_lend(Recoder *recoder, void (*recode)(Recoder *));

// arithmetic.c: what stands in for arithmetic on floats
void arithmetic_emit(Recoder *recoder, Arithmetic arithmetic);
// Makes the flags depend on the first lanes of these. A general register stands for both.
void arithmetic_test(Recoder *recoder, const Rm *operands, int count, bool is_general);
// Makes a register depend on what it held before, which is in `outgoing`, and on this condition.
void arithmetic_join_test(Recoder *recoder, int target, bool is_wide, int condition);

// hash_code.c: after the trace
// False if the nest is too large.
bool hash_code_write(Recoder *recoder, const Hashing *hashing, uint8_t *bytes);
// Where a place of the pass code is in that code.
size_t hash_code_place(const Recoder *recoder, const Hashing *hashing, size_t place);
void hash_code_set_constants(const Formula *formula, const Hashing *hashing, Context *context);

// vector_forms.c
typedef enum {
    FORM_OTHER,
    FORM_MOVE,    // of whole words
    FORM_STEERED, // the same, as a vector of values says
    FORM_SUM,
    FORM_PRODUCT,
    FORM_BY_LANE, // any other operation on each word alone
    FORM_TEST,    // sets the flags by the first lanes
} VectorForm;

typedef struct {
    VectorForm form;
    bool is_scalar, is_unary;
    int control; // the operand that steers
    Operator how;
    uint8_t order[3]; // of a fused multiply-add: which operands are its factors and its addend
} VectorMeaning;

VectorMeaning vector_meaning(const Decoded *decoded);
