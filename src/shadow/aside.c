#include "shadow/aside.h"

#include "shadow/bypass.h"
#include "shadow/core/translate.h"
#include "shadow/lanes.h"
#include "shadow/trials/trial.h"

enum { MAX_STEPS = 20000, OWN_STACK = 1 << 20 };

typedef struct {
    const AsideCall *call;
    uint64_t stack;
} Guard;

static bool is_own(const Guard *guard, uint64_t address) {
    return guard->stack - address - 1 < OWN_STACK;
}

static bool may_read(void *context, uint64_t address) {
    const Guard *guard = context;
    return is_own(guard, address) || guard->call->may_read(guard->call->context, address);
}

static uint64_t hidden_tags(int number) {
    return tag_pair(FIRST_ELEMENT + (Tag)number);
}

static Tag lane_tag(int row, int lane) {
    return FIRST_ELEMENT + (Tag)(GENERAL_COUNT + row * REGISTER_LANES + lane);
}

// Gives every lane this tag, or with TAG_ZERO one of its own.
static void hide_vectors(Machine *machine, bool is_extended, Tag tag) {
    if (is_extended)
        machine_extend(machine);
    for (int row = 0; row < LANE_REGISTERS; row++) {
        int lanes =
            is_extended && row >= VECTOR_REGISTERS ? MASK_LANES : lanes_in_row(is_extended, row);
        for (int lane = 0; lane < lanes; lane++)
            cpu_set_lane(&machine->cpu, row, lane,
                         (Word){{.tag = tag ? tag : lane_tag(row, lane)}});
    }
}

static void hide_registers(Machine *machine, const AsideCall *call) {
    Cpu *cpu = &machine->cpu;
    for (int i = 0; i < GENERAL_COUNT; i++)
        set_general(cpu, i, 8, call->general[i], call->hidden >> i & 1 ? hidden_tags(i) : 0);
    hide_vectors(machine, call->is_extended, TAG_ZERO);
    cpu->flags_origin = FLAGS_CONCRETE;
}

// False if tensor data has been moved about.
static bool take_registers(const Cpu *cpu, AsideCall *call) {
    bool ok = true;
    call->overwritten = 0;
    for (int i = 0; i < GENERAL_COUNT; i++) {
        if ((call->hidden >> i & 1) && cpu->general_tags[i] == hidden_tags(i))
            continue;
        ok &= !(cpu->general_tags[i] & DYNAMIC_IN_PAIR);
        call->general[i] = cpu->general[i];
        call->overwritten |= call->hidden & 1 << i;
    }
    for (int i = 0; i < LANE_REGISTERS; i++) {
        call->overwritten_lanes[i] = 0;
        for (int lane = 0; lane < lanes_in_row(call->is_extended, i); lane++) {
            Word word = cpu_lane(cpu, i, lane);
            ok &= word.tag == lane_tag(i, lane) || !word_is_dynamic(&word);
            call->overwritten_lanes[i] |= (word.tag != lane_tag(i, lane)) << lane;
        }
    }
    return ok;
}

static bool run_call(Machine *machine, const Guard *guard) {
    const AsideCall *call = guard->call;
    Memory *memory = &machine->memory;
    size_t first_store = memory->journal.count;
    int steps;
    store_integer(machine, guard->stack - 8, 8, call->return_address, 0);
    machine->cpu.general[STACK_POINTER] -= 8;
    machine->cpu.rip = call->target;
    bool ok =
        trial_run(machine, (Position){call->return_address, guard->stack}, MAX_STEPS, NULL, &steps);
    memory->may_read = NULL;
    for (size_t i = first_store; ok && i < memory->journal.count; i++) {
        uint64_t address = memory->journal.items[i].address;
        Word word = memory_load_word(memory, address, 0);
        ok = is_own(guard, address) ||
             (!word_is_dynamic(&word) && call->may_write(call->context, address));
    }
    return ok;
}

static bool begin_aside(Machine *machine) {
    if (!machine->trials->aside && (machine->trials->aside = malloc(sizeof(Trial)))) {
        trial_begin(machine, machine->trials->aside, MODE_PROBE);
        memory_suspend_cache(&machine->memory, true);
    }
    return machine->trials->aside;
}

bool machine_call_aside(Machine *machine, AsideCall *call) {
    Memory *memory = &machine->memory;
    if (!begin_aside(machine))
        return false;
    Guard guard = {call, call->general[STACK_POINTER]};
    uint64_t work = machine->formula.dynamic_work;
    hide_registers(machine, call);
    memory->may_read = may_read;
    memory->reader = &guard;
    volatile bool ok = false;
    GUARDED(machine, ok = run_call(machine, &guard));
    memory->may_read = NULL;
    memory->reader = NULL;
    return ok && machine->formula.dynamic_work == work && take_registers(&machine->cpu, call);
}

typedef struct {
    const AsideWalk *walk;
    const Memory *memory;
    size_t first_store;
} Walker;

static bool walker_may_read(void *context, uint64_t address) {
    const Walker *walker = context;
    if (walker->walk->may_read(walker->walk->context, address))
        return true;
    for (size_t i = walker->first_store; i < walker->memory->journal.count; i++)
        if (walker->memory->journal.items[i].address == address)
            return true;
    return false;
}

static void stand_at_exit(Machine *machine, const AsideWalk *walk) {
    Cpu *cpu = &machine->cpu;
    if (!machine->trials->hidden_in_walks)
        machine->trials->hidden_in_walks =
            machine_unknown_data(machine, walk->from, "what a tile has left behind");
    Tag hidden = machine->trials->hidden_in_walks;
    for (int i = 0; i < GENERAL_COUNT; i++)
        set_general(cpu, i, 8, walk->general[i], walk->hidden >> i & 1 ? tag_pair(hidden) : 0);
    hide_vectors(machine, walk->is_extended, hidden);
    set_flags_origin(cpu, FLAGS_OPAQUE, hidden, TAG_ZERO);
    cpu->rip = walk->from;
}

bool machine_walk_aside(Machine *machine, const AsideWalk *walk) {
    Memory *memory = &machine->memory;
    if (!begin_aside(machine))
        return false;
    stand_at_exit(machine, walk);
    Walker walker = {walk, memory, memory->journal.count};
    memory->may_read = walker_may_read;
    memory->reader = &walker;
    bool ok = trial_walk(machine, walk->to, MAX_STEPS, walk->highest_stack);
    memory->may_read = NULL;
    memory->reader = NULL;
    for (size_t i = walker.first_store; ok && i < memory->journal.count; i++) {
        uint64_t address = memory->journal.items[i].address;
        Word word = machine_peek(machine, address);
        ok = walk->note_store(walk->context, address, word.bits,
                              word_settle(&machine->formula, &word));
    }
    return ok;
}

void machine_end_aside(Machine *machine) {
    Trial *aside = machine->trials->aside;
    if (!aside)
        return;
    // The replay may refer to nodes that have been made meanwhile, so they stay.
    trial_rewind(machine, aside);
    trial_end(machine, aside);
    machine->formula.dynamic_work = aside->dynamic_work;
    machine->formula.sum_work = aside->sum_work;
    machine->memory.dynamic_stores = aside->dynamic_stores;
    memory_suspend_cache(&machine->memory, false);
    free(aside);
    machine->trials->aside = NULL;
    machine->trials->hidden_in_walks = TAG_ZERO;
}
