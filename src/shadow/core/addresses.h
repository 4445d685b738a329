// Addresses that depend on tensor data. A constant at a function of an id is a lookup in a table;
// a read from one of a few addresses is a select; anything else that is read there is opaque.
#pragma once

#include "expr/ids.h"
#include "shadow/core/interpreter.h"

typedef struct {
    Tag taint;           // static if the address is
    IdFunction function; // not known unless it depends on one id alone
    // If tests choose among a few addresses: the words of its base and its index, each a tree.
    bool is_choice;
    Tag parts[4];
    int shift;
    int64_t displacement;
    // If a formula on bits picks an entry of a table of words: its tag, and its value on the
    // sample.
    Word entry;
} Address;

// What a general register's low `size` bytes are, and the reverse.
IdFunction machine_id_function(Machine *machine, uint64_t value, uint64_t tags, size_t size);
uint64_t machine_id_tags(Machine *machine, const IdFunction *function, uint64_t value, size_t size,
                         Tag otherwise);
// The function is right in its low `size` bytes.
void address_of_operand(Machine *machine, const Instruction *instruction, size_t size,
                        Address *address);
// For the 32-bit sum of an instruction that only computes an address: see expr/bit_formulas.h.
// TAG_UNNAMED if it is no step of such a formula.
Tag address_as_bit_step(Machine *machine, Instruction *instruction);
void address_of_register(Machine *machine, int number, Address *address);
void address_add(Machine *machine, Address *address, IdFunction index, int shift);
// Says that the address is a static one plus this 32-bit index, shifted.
void address_note_entry(Machine *machine, Address *address, Word index, int shift);
// The word `offset` bytes past the address, which on the sample is `at`.
Word address_load(Machine *machine, const Address *address, uint64_t offset, uint64_t at);
// The tags of its low `size` bytes, which on the sample are `value`.
uint64_t address_tags(Machine *machine, const Address *address, uint64_t value, size_t size);
// Copies whole words from a function of an id. False, and no change, for any other source.
bool address_copy(Machine *machine, uint64_t to, int from_register, uint64_t size);
