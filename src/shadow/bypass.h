// Lets a loop nest be followed by other means than the interpreter, which then goes on behind it.
#pragma once

#include "shadow/machine.h"
#include "shadow/nests.h"

// From now on the lead thread pauses with HAPPENED_NEST where it enters an outermost loop.
// A long stretch with no arithmetic and no store of tensor data then has no pauses for calls.
void machine_report_nests(Machine *machine);
// In such a stretch, the nest at whose start the machine stands is no longer reported either.
void machine_mute_nest(Machine *machine);
uint64_t machine_address(const Machine *machine);
NestPlace machine_nest_place(const Machine *machine, uint64_t address);

// Pauses with HAPPENED_ALARM after so many more turns of loops, or else at `exit`. Until then
// no other thread runs. Zeros cancel it.
void machine_set_alarm(Machine *machine, uint64_t turns, uint64_t exit);

typedef struct {
    Registers bits;
    Tag general[GENERAL_COUNT][2]; // TAG_ZERO stands for any bits
    Tag vector[LANE_REGISTERS][REGISTER_LANES];
    uint32_t dynamic_flags;
    bool is_incomplete; // a mask register has tensor data in further lanes, as for bytes
} TaggedRegisters;

void machine_get_registers(Machine *machine, TaggedRegisters *registers);
// Returns how many bytes could be read.
size_t machine_read_bytes(Machine *machine, uint64_t address, void *bytes, size_t size);
// The word as it is now, with the summary of an unfinished sum. Zero if it is unmapped.
Word machine_peek(Machine *machine, uint64_t address);
// Sets `first` if the page's tags count up from it. Otherwise sets it to TAG_ZERO and fills `tags`.
// False if the page is unmapped.
bool machine_get_page(Machine *machine, uint64_t address, Tag *first, Tag tags[PAGE_WORDS]);
// Whether the interpreter has written the page since the process last ran.
bool machine_has_written(const Machine *machine, uint64_t address);

// For a maths function of floats. No lanes for any other code.
typedef struct {
    int lanes, arguments;
    uint32_t identity;
} FunctionShape;

FunctionShape machine_function_shape(Machine *machine, uint64_t address);

// Has the real process run on until it has come to `exit` so many times. Every tag that this
// changes must then be put right, with the functions below. `bits` gets the registers.
bool machine_skip_to(Machine *machine, uint64_t exit, size_t times, Registers *bits, Error *error);
// Takes `tags`, which come from malloc.
void machine_put_page(Machine *machine, uint64_t address, Tag *tags);
// `taint` is for the dynamic flags.
void machine_put_registers(Machine *machine, const TaggedRegisters *registers, Tag taint);
void machine_count_moves(Machine *machine, uint64_t count, uint64_t lowest_address);
