// The real processor and the interpreter, side by side on one traced copy of the test program.
#pragma once

#include "decoded.h"
#include "shadow/core/translate.h"
#include "testing.h"

// What the child maps. The pages before and after each area are unmapped.
enum {
    CODE_ADDRESS = 0x20000000,
    DATA_ADDRESS = 0x20010000,
    DATA_END = DATA_ADDRESS + 2 * PAGE_BYTES,
    WINDOW_BYTES = 384,
    // Half of it lies in each page.
    MIDDLE_WINDOW = DATA_ADDRESS + PAGE_BYTES - WINDOW_BYTES / 2,
};

// The words of a state are numbered in this order.
enum {
    FIRST_VECTOR_WORD = 2 * GENERAL_COUNT,
    FIRST_EXTENDED_WORD = FIRST_VECTOR_WORD + VECTOR_COUNT * VECTOR_LANES,
    FIRST_WINDOW_WORD = FIRST_VECTOR_WORD + PIECE_COUNT * VECTOR_LANES,
    STATE_WORDS = FIRST_WINDOW_WORD + WINDOW_BYTES / 4,
};

// All that the code under test can reach.
typedef struct {
    Registers registers;
    uint64_t window_address;
    uint32_t window[WINDOW_BYTES / 4];
} State;

// The number of a lane of a vector register, of up to 16.
static inline int state_lane(int vector, int lane) {
    return FIRST_VECTOR_WORD + VECTOR_LANES * (vector + lane / VECTOR_LANES * VECTOR_REGISTERS) +
           lane % VECTOR_LANES;
}
// Whether the processor has AVX-512.
bool rig_has_extended_state(void);

uint32_t *state_word(State *state, int number);
uint32_t state_bits(const State *state, int number);
const char *state_word_name(int number, char name[32]);

typedef struct {
    Target *target;
    TargetThread *child;
    Modules modules;
    Machine *machine;
    unsigned machine_uses;
    Registers parked;       // as they were when the child was ready
    uint64_t fault_handler; // in the child
} Rig;

// Must begin main. In the child it never returns.
void rig_serve_if_child(int argc, char **argv);
// For cmocka_run_group_tests. The state is a Rig.
int rig_set_up(void **state);
int rig_tear_down(void **state);

// Where the child has one of our own functions.
uint64_t rig_child_address(const Rig *rig, void (*function)(void));

// Puts one instruction at CODE_ADDRESS and empties the formula.
void rig_load_code(Rig *rig, const uint8_t *bytes, size_t length);
// Whether the interpreter has a handler for that instruction.
bool rig_interprets(Rig *rig);

// Gives the interpreter a state in which no word is tensor data.
void rig_import(Rig *rig, const State *state);
// The same, but the window's pages are as if the program had never written them.
void rig_import_unwritten(Rig *rig, const State *state);
void rig_export(Rig *rig, State *state);
Word rig_word(Rig *rig, const State *state, int number);
void rig_set_word(Rig *rig, const State *state, int number, const Word *word);

// These run one instruction. False if it is abandoned, or if it faults.
bool rig_interpret(Rig *rig);
bool rig_step(Rig *rig, State *state);

// These run the function at rip, on the child's own stack, until it returns.
void rig_interpret_call(Rig *rig);
void rig_call(Rig *rig, State *state);
// A state from which to do so.
State rig_calling_state(const Rig *rig, void (*function)(void));
