// Runs loop nests on tagged words, as the interpreter would, and lifts what they have stored. Each
// word also carries its number, so the nest itself is what the lifted graph is compared with.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "expr/algebra.h"
#include "lift/lift.h"
#include "support/arena.h"

enum { MAX_INPUTS = 4 };

typedef struct {
    Arena arena;
    Formula formula;
    Graph graph;
    Tensors tensors;
    LiftTarget target;
    uint32_t seed;
    float *inputs[MAX_INPUTS];
    LIST(uint32_t) constants; // the program's memory, from CONSTANTS on
    LIST(Word) stored;        // its output buffer
    Tag *tags;                // of that, once it is lifted
    bool has_mixed_buffer;    // it has constants among the elements
} Rig;

enum { CONSTANTS = 0x100000 };

// A test whose *state is an empty Rig.
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_set_up, rig_tear_down)
int rig_set_up(void **state);
int rig_tear_down(void **state);
// Empties it for a further case, and goes on with the same random numbers.
void rig_reset(Rig *rig);

// From `low` to `high`, both included.
int rig_random(Rig *rig, int low, int high);

// An input with random numbers. The shape of one of rank 1 is unknown to the lifter.
Word *rig_input(Rig *rig, Shape shape);
// An input whose words hold these integers.
Word *rig_ids(Rig *rig, const int32_t *ids, size_t count);
// Constants that lie side by side, on pages of their own. Random if `numbers` is NULL.
Word *rig_constants(Rig *rig, const float *numbers, size_t count);
Word rig_literal(Rig *rig, float number);
float number_of(Word word);

#define ZERO word_of(0, TAG_ZERO)
Word add(Rig *rig, Word a, Word b);
Word multiply(Rig *rig, Word a, Word b);
// sum + x * w
Word accumulate(Rig *rig, Word sum, Word x, Word w);
Word apply(Rig *rig, ExprOp op, Word a, Word b);

void store(Rig *rig, int64_t index, Word word);

// Lifts the output buffer, and checks that the graph computes its numbers. Returns the operators
// other than Reshape, as "Conv Add".
const char *rig_lift(Rig *rig);
// Lifts it, and checks that it needs a placeholder whose reason has these words.
void expect_refusal(Rig *rig, const char *reason);
// After lifting: the last needed node with this operator, or NULL.
const Node *rig_node(const Rig *rig, Op op);
// Checks that an input of the node is a constant with this shape, and the bits of these words.
void assert_weights(const Rig *rig, const Node *node, size_t slot, Shape shape, const Word *words);
void assert_window(const Window *found, const Window *expected);
