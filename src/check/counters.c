#include "check/counters.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "support/bits.h"
#include "target/code.h"

enum { MAX_HITS = 512, MIN_CHANGES = 2 };
// A forced comparison has its own way at first. It then meets its bound a few times, and passes it.
enum { UNFORCED_HITS = 1, HITS_AT_BOUND = 5 };

static bool add_probe(Counters *counters, Probe probe) {
    MapValue *number = map_insert(&counters->numbers, probe.address);
    if (number)
        number->number = counters->probes.count;
    return number && list_push(&counters->probes, probe);
}

bool counters_watch(Counters *counters, const Recording *recording) {
    const Map *tests = &recording->one_way_tests;
    // The test of a probed loop has been interpreted only once too.
    bool may_run_once = !recording_has_probed(recording);
    bool ok = true;
    for (size_t i = 0; ok && i < tests->capacity; i++)
        ok = !tests->entries[i].used ||
             add_probe(counters,
                       (Probe){.address = tests->entries[i].key,
                               .runs_once = may_run_once && tests->entries[i].value.number <= 2});
    return ok;
}

bool counters_force(Counters *counters, const Probe *probe) {
    Probe copy = *probe;
    copy.hits = 0;
    counters->forces = true;
    return add_probe(counters, copy);
}

static bool nears_bound(const Probe *probe) {
    return probe->rises != probe->falls &&
           (probe->rises ? probe->is_below || probe->is_less : !probe->is_below || !probe->is_less);
}

// A remainder, as of `n % 1000000`, moves away from its bound or jumps about, and yet gets there.
bool probe_tests_counter(const Probe *probe, double factor) {
    if (probe->is_dismissed || probe->changes < MIN_CHANGES)
        return false;
    if (!nears_bound(probe))
        return !probe->has_moving_bound && !probe->has_pointer;
    // A compiler finds a remainder by a product that wraps around, and so moves in huge steps.
    enum { HUGE_STEP = 1 << 24 };
    double moved = fabs(probe->gap - probe->first_gap);
    return fabs(probe->first_gap) >= factor * moved || (moved >= HUGE_STEP && !probe->has_pointer);
}

bool counters_plant(const Counters *counters, const Run *run, Error *error) {
    FOR_EACH (const Probe *, probe, &counters->probes)
        if (!probe->is_dismissed && !target_plant(run->thread, probe->address))
            return error_no_memory(error);
    return true;
}

static uint64_t general_value(const Registers *registers, int number) {
    return number == UNUSED_REGISTER ? 0 : registers->general[number];
}

// The low bytes of source a or b.
static uint64_t source_value(const Effect *effect, int index, const Registers *registers,
                             TargetThread *thread) {
    const EffectOperand *operand = effect_source(effect, index);
    if (operand->kind == OPERAND_IMMEDIATE)
        return (uint64_t)effect->immediate;
    if (operand->kind == OPERAND_GENERAL)
        return registers->general[operand->number] >> 8 * operand->offset;
    if (operand->kind == OPERAND_VECTOR)
        return (uint64_t)registers->vector[operand->number][1] << 32 |
               registers->vector[operand->number][0];
    const Addressing *memory = &effect->addressing;
    uint64_t address = general_value(registers, memory->base) +
                       (general_value(registers, memory->index) << memory->shift) +
                       (uint64_t)memory->displacement + (memory->segment ? registers->fs_base : 0);
    uint64_t value = 0;
    (void)target_read(thread, address, &value, (size_t)min_of(operand->size, sizeof value));
    return value;
}

typedef struct {
    double gap, bound;
    bool is_below, is_less, has_pointer;
} Outcome;

static Outcome compare_floats(const Effect *effect, const Registers *registers,
                              TargetThread *thread) {
    double numbers[2];
    for (int i = 0; i < 2; i++) {
        uint64_t bits = source_value(effect, i, registers, thread);
        memcpy(&numbers[i], &bits, sizeof bits);
        if (effect->type == TYPE_FLOAT32)
            numbers[i] = float_of_bits((uint32_t)bits);
    }
    bool is_less = numbers[0] < numbers[1];
    return (Outcome){numbers[0] - numbers[1], numbers[1], is_less, is_less, false};
}

// Arithmetic that sets the flags compares its result with zero.
static Outcome compare_integers(const Effect *effect, const Registers *registers,
                                TargetThread *thread) {
    uint64_t left = source_value(effect, 0, registers, thread);
    uint64_t right = source_value(effect, 1, registers, thread);
    uint64_t bound = 0;
    switch (effect->op) {
    case EFFECT_ADD: left += right; break;
    case EFFECT_AND:
    case EFFECT_TEST_FLAGS: left &= right; break;
    default: bound = right; break;
    }
    int unused = 64 - 8 * (int)type_size(effect->type);
    int64_t high_left = (int64_t)(left << unused);
    int64_t high_bound = (int64_t)(bound << unused);
    int64_t gap = (int64_t)((left - bound) << unused) >> unused;
    bool is_pointer = unused == 0 && left >> 40 != 0 && left >> 47 == 0;
    return (Outcome){(double)gap, (double)(high_bound >> unused),
                     (uint64_t)high_left < (uint64_t)high_bound, high_left < high_bound,
                     is_pointer};
}

static void note_outcome(Probe *probe, Outcome outcome) {
    if (probe->hits == 0) {
        probe->first_gap = probe->gap = outcome.gap;
        probe->second_gap = NAN;
        probe->first_bound = outcome.bound;
        probe->is_below = outcome.is_below;
        probe->is_less = outcome.is_less;
    }
    bool has_changed = outcome.gap != probe->gap;
    probe->is_dismissed =
        (probe->hits == MAX_HITS && !probe->runs_once) || outcome.gap == 0 || isnan(outcome.gap) ||
        outcome.is_below != probe->is_below ||
        (has_changed && (outcome.gap == probe->first_gap || outcome.gap == probe->second_gap));
    probe->has_moving_bound |= outcome.bound != probe->first_bound;
    probe->has_pointer |= outcome.has_pointer;
    probe->rises |= outcome.gap > probe->gap;
    probe->falls |= outcome.gap < probe->gap;
    if (has_changed && probe->changes++ == 0)
        probe->second_gap = outcome.gap;
    probe->gap = outcome.gap;
}

// After the comparison has run.
static bool force_outcome(const Probe *probe, const Effect *effect, TargetThread *thread,
                          Error *error) {
    Registers registers;
    if (!target_get_registers(thread, &registers, error))
        return false;
    const EffectOperand *target = &effect->operands[0];
    if (effect->op == EFFECT_COMPARE && target->kind == OPERAND_MASK) {
        registers.mask[target->number] ^= 1;
    } else if (effect->op == EFFECT_COMPARE) {
        for (size_t lane = 0; 4 * lane < type_size(effect->type); lane++)
            registers.vector[target->number][lane] ^= UINT32_MAX;
    } else {
        bool has_passed = nears_bound(probe) && probe->hits >= UNFORCED_HITS + HITS_AT_BOUND;
        uint64_t below = type_is_float(effect->type) ? FLAG_CARRY : FLAG_CARRY | FLAG_SIGN;
        registers.flags &= ~(uint64_t)STATUS_FLAGS;
        registers.flags |= !has_passed ? FLAG_ZERO : probe->falls ? below : 0;
    }
    return target_set_registers(thread, &registers, error);
}

static bool visit(Counters *counters, TargetThread *thread, Error *error) {
    Registers registers;
    Effect effect;
    if (!target_get_registers(thread, &registers, error))
        return false;
    const MapValue *number = map_find(&counters->numbers, registers.rip);
    if (!number || !target_decode(thread, registers.rip, &effect) || effect.source_count != 2)
        return true;
    Probe *probe = &counters->probes.items[number->number];
    if (!counters->forces)
        note_outcome(probe, (type_is_float(effect.type) ? compare_floats : compare_integers)(
                                &effect, &registers, thread));
    if (probe->is_dismissed)
        return true;
    if (probe->changes == MIN_CHANGES)
        probe->code = modules_locate(&counters->modules, thread, probe->address);
    Stop stop;
    if (!target_step(thread, false, &stop, error) || stop.kind != STOP_STEPPED ||
        (counters->forces && probe->hits >= UNFORCED_HITS &&
         !force_outcome(probe, &effect, thread, error)))
        return false;
    return ++probe->hits > MAX_HITS || target_plant(thread, probe->address) ||
           error_no_memory(error);
}

bool counters_follow(Counters *counters, const Run *run, const Stop *stop, Error *error) {
    if (stop->kind == STOP_BREAKPOINT)
        return visit(counters, stop->thread, error);
    bool has_loaded_code = stop->kind == STOP_SYSCALL && stop->syscall.number == SYS_mmap &&
                           (stop->syscall.arguments[2] & PROT_EXEC);
    return !has_loaded_code || counters_plant(counters, run, error);
}

void counters_free(Counters *counters) {
    list_free(&counters->probes);
    map_free(&counters->numbers);
    list_free(&counters->modules);
}
