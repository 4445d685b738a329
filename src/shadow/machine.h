// The interpreter. It takes over a stopped program and runs it with a tag on every word.
#pragma once

#include "expr/live_out.h"
#include "target/modules.h"
#include "target/target.h"
#include "target/transfer.h"

typedef struct Machine Machine;

// `lead` is the thread whose calls and returns are reported. The others take turns with it.
Machine *machine_new(Target *target, TargetThread *lead, Modules *modules, Error *error);
void machine_free(Machine *machine);

Formula *machine_formula(Machine *machine);
// How many times tensor data has been stored.
uint64_t machine_moves(const Machine *machine);
// The lowest address of those stores since the last call; UINT64_MAX if there was none.
uint64_t machine_take_lowest_move(Machine *machine);

// How many pages of memory the program has come to.
uint64_t machine_pages(const Machine *machine);
// Grows when the program comes to a page of memory for the first time, or first writes it.
uint64_t machine_footprint(const Machine *machine);
// Once it has computed, the lead thread no longer sleeps, and pauses rather than wait for an event.
// It cannot go on from such a pause.
void machine_refuse_waits(Machine *machine);
// The processor's exception flags no longer count as tensor data. NumPy tests them after each step.
void machine_ignore_status(Machine *machine);
bool machine_has_threads(const Machine *machine);
// Whether a thread other than the lead has done arithmetic on tensor data.
bool machine_has_helpers(const Machine *machine);

enum {
    HAPPENED_CALL = 1,
    HAPPENED_RETURN = 2,
    HAPPENED_NEW_CODE = 4, // the next instruction has never run
    HAPPENED_SYSCALL = 8,
    HAPPENED_EXIT = 16,
    HAPPENED_TICK = 256,  // some time has passed, in whichever thread
    HAPPENED_WAIT = 512,  // see machine_refuse_waits
    HAPPENED_NEST = 1024, // these two: see bypass.h
    HAPPENED_ALARM = 2048,
    HAPPENED_MARK = 4096, // see machine_mark
};

typedef struct {
    uint64_t entry, return_slot;
} Frame;

// Where the machine has paused, and what has just happened.
typedef struct {
    unsigned happened;
    TargetThread *thread;
    uint64_t address, stack;
    uint64_t hits; // how often the lead thread has come here in this region, this time included
    uint64_t total_hits; // and since we took over
    bool has_stored;     // nothing has been computed since the last store
    Syscall syscall;
    int exit_status;
    // Calls that were made since the pause before and are still open. See machine_report_nests.
    const Frame *idle_calls;
    size_t idle_call_count;
} Pause;

bool machine_run(Machine *machine, Pause *pause, Error *error);

// The bytes from `offset` on of an input whose whole words have the tags from `first` on. Up to
// three more bytes may follow those words.
typedef struct {
    Tag first;
    uint64_t words, offset;
} InputBytes;

// The range may have any size and alignment.
bool machine_tag_input(Machine *machine, MemoryRange range, InputBytes input, Error *error);
// Gives the words of a range the tags from `first` on.
bool machine_tag_range(Machine *machine, MemoryRange range, Tag first, Error *error);
// Stores the tag, never TAG_UNNAMED, of each whole word of the range.
bool machine_read_tags(Machine *machine, MemoryRange range, Tag *tags, Error *error);

// Consecutive elements in consecutive words.
typedef struct {
    uint64_t address;
    Tag first;
    uint32_t count;
} ElementRun;

typedef LIST(ElementRun) ElementRuns;

// Adds the longest runs that this region has left in memory, outside the dead part of the stack.
bool machine_find_element_runs(Machine *machine, ElementRuns *runs, Error *error);

typedef struct {
    uint64_t address;
    Tag tag;
} TaggedWord;

typedef LIST(TaggedWord) TaggedWords;

// Adds the words of all memory that hold tensor data, in order, but for the dead part of the stack.
// False when memory runs out.
bool machine_list_tensor_words(Machine *machine, TaggedWords *words);

// Copies words for as long as they are mapped and hold no tensor data. Returns how many.
size_t machine_read_constants(Machine *machine, uint64_t address, uint32_t *words, size_t count);

// From now on the lead thread pauses whenever it comes to this address. It must not have run any
// code.
void machine_mark(Machine *machine, uint64_t address);
// The `hits` of later pauses count from now, as if a region began.
void machine_restart_hits(Machine *machine);

// Ends a region. The result is valid until machine_begin_region, which must come before running.
const LiveOut *machine_end_region(Machine *machine, Error *error);
void machine_begin_region(Machine *machine);

typedef struct {
    uint64_t address;
    const Tag *tags;  // NULL if it holds only constants
    size_t live_from; // the words before lie in the dead part of a stack
} TouchedPage;

// Between those two: the pages that the region has written, in order. False after the last.
bool machine_touched_page(Machine *machine, size_t number, TouchedPage *page);

// Between those two: the stretches of elements that the region has stored. False without memory.
bool machine_list_buffers(const Machine *machine, MemoryRanges *buffers);
// The same for stretches that have both elements and named constants.
bool machine_list_mixed_buffers(const Machine *machine, MemoryRanges *buffers);
void machine_copy_tags(Machine *machine, MemoryRange buffer, Tag *tags, bool into_memory);
