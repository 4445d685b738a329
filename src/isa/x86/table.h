// What each mnemonic means. effect_decode adds what the operands and the encoding say.
#pragma once

#include <Zydis/Zydis.h>

#include "isa/effect.h"

// The type of a general instruction, whose size is that of its operand.
#define TYPE_SIGNED TYPE_COUNT
#define TYPE_UNSIGNED (TYPE_COUNT + 1)

// What an immediate means, if it is not source b or a part of a shuffle's lane map.
typedef enum {
    IMMEDIATE_PLAIN,
    IMMEDIATE_IS_ONE, // implied, as by inc
    IMMEDIATE_ROUNDING,
    IMMEDIATE_SCALED_ROUNDING, // its upper bits are a number of binary places to keep
    IMMEDIATE_RELATION,
    IMMEDIATE_BYTE_COUNT, // a shuffle by a multiple of four moves whole words
    IMMEDIATE_BIT_PER_LANE,
} ImmediateUse;

// Fields that Effect has too mean the same here.
typedef struct {
    uint8_t op, type;
    uint8_t from, second; // the sources' types plus one, if they are not `type`
    // The numbers of the operands, from 1, that are a, b and c. The default is the last ones.
    uint16_t order;
    uint8_t selector; // from 1, or LAST_OPERAND
    uint8_t immediate, relation, rounding, negated_addends;
    bool is_scalar : 1, is_pairwise : 1, takes_upper_half : 1, saturates : 1, is_estimate : 1;
    bool negates_product : 1, inverts : 1, shares_count : 1;
} Row;

enum { LAST_OPERAND = 9 };

extern const Row ROWS[ZYDIS_MNEMONIC_MAX_VALUE + 1];
