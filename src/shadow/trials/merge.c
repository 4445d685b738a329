// A branch on tensor data: both sides run up to the place where they meet, and each word in which
// they then differ becomes a select.
#include "expr/nans.h"
#include "expr/types.h"
#include "shadow/handlers/handlers.h"
#include "shadow/trials/trial.h"

// A longer side is no mere choice of a value. The slack lets other data take a slightly longer way.
enum { MAX_SIDE_STEPS = 192, STEP_SLACK = 16 };
// Fused attention tests each row's maximum for a NaN and for -infinity, and then skips the row.
enum { MAX_ROW_STEPS = 3072 };
// Branches within the sides of one, in all. Without a bound their number doubles with each level.
enum { MAX_MERGES = 100 };

typedef struct {
    Machine *machine;
    Instruction *branch;
    Condition actual; // holds when the program goes the way that it really went
    bool taken;
    Trial trial;
    Position meeting;
    int step_limit, reach; // of a side: on the way to the meeting, and in the search for one
} Fork;

// The nearest place that both sides come to, at least `*distance` instructions away in all. That
// becomes its own distance.
static bool find_meeting(Fork *fork, int *distance) {
    Machine *machine = fork->machine;
    int reach = fork->reach;
    Position paths[2][MAX_ROW_STEPS];
    int lengths[2];
    uint64_t stack = fork->trial.cpu.general[STACK_POINTER];
    machine->mode = MODE_SCOUT;
    for (int side = 0; side < 2; side++) {
        machine->cpu.rip = branch_destination(fork->branch, side);
        // Past the branch itself, a side would be one turn of the loop ahead of the other.
        trial_run(machine, (Position){fork->branch->address, stack}, reach, paths[side],
                  &lengths[side]);
        trial_erase(machine, &fork->trial);
    }
    int best = 2 * reach;
    for (int i = 0; i < lengths[0] && i < best; i++) {
        // Within a function that both sides call, they would return to different places.
        if (paths[0][i].stack < stack)
            continue;
        for (int k = 0; k < lengths[1] && i + k < best; k++) {
            if (i + k < *distance || paths[0][i].address != paths[1][k].address ||
                paths[0][i].stack != paths[1][k].stack)
                continue;
            best = i + k;
            fork->branch->merge_address = paths[0][i].address;
            fork->branch->merge_stack = (int64_t)(paths[0][i].stack - stack);
            fork->branch->merge_steps = (uint16_t)((i > k ? i : k) + STEP_SLACK);
        }
    }
    *distance = best;
    return best < 2 * reach;
}

static Word merge_words(Fork *fork, Word actual, const Word *other) {
    Formula *formula = &fork->machine->formula;
    bool both_static = !word_is_dynamic(&actual) && !word_is_dynamic(other);
    if (both_static ? actual.bits == other->bits
                    : memcmp(actual.planes, other->planes, sizeof actual.planes) == 0)
        return actual;
    // The halves of a double have one tag, and only their bits show that one side has moved them.
    if (actual.count == 0 && other->count == 0 && actual.tag == other->tag &&
        types_of(formula, actual.tag) == TYPE_FLOAT64)
        return word_of(actual.bits, algebra_opaque(formula, fork->actual.test, actual.tag,
                                                   machine_site(fork->machine, fork->branch)));
    return word_of(actual.bits, algebra_select(formula, fork->actual, word_settle(formula, &actual),
                                               word_settle(formula, other)));
}

static bool halves_are_equal(const Half *a, const Half *b) {
    size_t planes = a->has_sums ? PLANE_TOTAL : PLAIN_PLANES;
    return a->has_sums == b->has_sums &&
           memcmp(a->words, b->words, planes * sizeof a->words[0]) == 0;
}

static void merge_vectors(Fork *fork, Vector *vector, const Vector *other) {
    for (int i = 0; i < 2; i++) {
        if (halves_are_equal(&vector->halves[i], &other->halves[i]))
            continue;
        for (int lane = 0; lane < HALF_WORDS; lane++) {
            Word word = half_word(&other->halves[i], lane);
            word = merge_words(fork, half_word(&vector->halves[i], lane), &word);
            half_set_word(&vector->halves[i], lane, &word);
        }
    }
}

static void merge_masks(Fork *fork, Mask *mask, const Mask *other) {
    uint64_t differing = (mask->bits ^ other->bits) | mask->dynamic | other->dynamic;
    for (; differing; differing &= differing - 1) {
        int lane = __builtin_ctzll(differing);
        Word word = mask_word(other, lane);
        word = merge_words(fork, mask_word(mask, lane), &word);
        mask_set_word(mask, lane, &word);
    }
}

static void merge_registers(Fork *fork, Cpu *other) {
    const Formula *formula = &fork->machine->formula;
    Cpu *cpu = &fork->machine->cpu;
    for (int i = 0; i < GENERAL_COUNT; i++) {
        if (cpu->general[i] == other->general[i] && cpu->general_tags[i] == other->general_tags[i])
            continue;
        uint64_t tags = 0;
        for (int half = 0; half < 2; half++) {
            Word word = cpu_general_word(other, i, half);
            tags |= (uint64_t)merge_words(fork, cpu_general_word(cpu, i, half), &word).tag
                    << 32 * half;
        }
        cpu->general_tags[i] = tags;
    }
    if (cpu->is_extended || other->is_extended) {
        cpu_extend(cpu);
        cpu_extend(other);
        for (int i = 0; i < MASK_COUNT; i++)
            merge_masks(fork, &cpu->masks[i], &other->masks[i]);
    }
    for (int i = 0; i < cpu_piece_count(cpu); i++)
        merge_vectors(fork, &cpu->vectors[slot_of_piece(i)], &other->vectors[slot_of_piece(i)]);
    bool same_flags =
        cpu->flags_origin == other->flags_origin && dynamic_flags(cpu) == dynamic_flags(other) &&
        cpu->status_flags == other->status_flags &&
        (cpu->flags_origin == FLAGS_CONCRETE ||
         (algebra_are_same(formula, cpu->flags_operands[0], other->flags_operands[0]) &&
          algebra_are_same(formula, cpu->flags_operands[1], other->flags_operands[1])));
    if (!same_flags)
        set_flags_origin(cpu, FLAGS_OPAQUE,
                         algebra_opaque(&fork->machine->formula, fork->actual.test, TAG_ZERO,
                                        machine_site(fork->machine, fork->branch)),
                         TAG_ZERO);
}

// Adds the words that the journal has for addresses that `words` lacks: as they are now, or as they
// were before the side ran.
static bool collect_stores(const Fork *fork, Journal *words, bool as_now) {
    Memory *memory = &fork->machine->memory;
    for (size_t i = fork->trial.journal_mark; i < memory->journal.count; i++) {
        StoredWord stored = memory->journal.items[i];
        bool is_known = false;
        for (size_t k = 0; k < words->count && !is_known; k++)
            is_known = words->items[k].address == stored.address;
        if (as_now)
            stored.word = memory_load_word(memory, stored.address, 0);
        if (!is_known && !list_push(words, stored))
            return false;
    }
    return true;
}

static bool run_side(const Fork *fork, bool taken) {
    int steps;
    fork->machine->cpu.rip = branch_destination(fork->branch, taken);
    return trial_run(fork->machine, fork->meeting, fork->step_limit, NULL, &steps);
}

static bool run_both_sides(Fork *fork) {
    Machine *machine = fork->machine;
    Journal *other_words = &machine->trials->merge_words[machine->trials->merge_depth - 1];
    other_words->count = 0;
    // A side may come to the same branch again, and note another meeting place for it.
    fork->meeting =
        (Position){fork->branch->merge_address,
                   fork->trial.cpu.general[STACK_POINTER] + (uint64_t)fork->branch->merge_stack};
    fork->step_limit = fork->branch->merge_steps;
    machine->mode = MODE_SIDE;
    bool ok = run_side(fork, !fork->taken) && collect_stores(fork, other_words, true);
    Cpu other;
    cpu_copy(&other, &machine->cpu);
    trial_rewind(machine, &fork->trial);
    if (!ok || !run_side(fork, fork->taken) || !collect_stores(fork, other_words, false)) {
        trial_erase(machine, &fork->trial);
        return false;
    }
    // Each side may end in its own copy of a loop's test, with the operands the other way round.
    uint64_t way_on = machine->cpu.status_flags != other.status_flags
                          ? control_way_on(machine, &machine->cpu)
                          : 0;
    if (way_on && way_on == control_way_on(machine, &other))
        machine->cpu.rip = way_on;
    merge_registers(fork, &other);
    FOR_EACH (const StoredWord *, stored, other_words) {
        Word word = merge_words(fork, memory_load_word(&machine->memory, stored->address, 0),
                                &stored->word);
        memory_store_word(&machine->memory, stored->address, &word, 0);
    }
    return true;
}

// The sides nearly always meet where they did last time, with no further such branch on the way.
static bool meet_as_before(Fork *fork) {
    Machine *machine = fork->machine;
    if (fork->branch->merge_steps == 0)
        return false;
    int budget = machine->trials->merges_left;
    // A far meeting is too costly to look for each time, so further branches may be on its way.
    if (fork->branch->merge_steps <= MAX_SIDE_STEPS + STEP_SLACK)
        machine->trials->merges_left = 0;
    bool merged = run_both_sides(fork);
    machine->trials->merges_left = budget;
    return merged;
}

// A branch on one of the sides may have led past the meeting, to its own.
static bool meet_as_inner_branch(Fork *fork) {
    const Trials *trials = fork->machine->trials;
    const Instruction *inner = trials->last_merged;
    Instruction *branch = fork->branch;
    if (fork->reach != MAX_ROW_STEPS || !inner || inner == branch ||
        branch->merge_steps + inner->merge_steps > 2 * fork->reach)
        return false;
    branch->merge_address = inner->merge_address;
    branch->merge_stack = (int64_t)(trials->last_stack - fork->trial.cpu.general[STACK_POINTER]);
    branch->merge_steps += inner->merge_steps;
    return branch->merge_stack >= 0 && run_both_sides(fork);
}

// With further branches on a side, the nearest place may not lie on every way through it.
static bool meet_anywhere(Fork *fork) {
    Trials *trials = fork->machine->trials;
    bool merged = false;
    for (int distance = 0; !merged && distance < fork->reach && trials->merges_left > 0 &&
                           find_meeting(fork, &distance);
         distance += distance / 2 + 1) {
        trials->last_merged = NULL;
        merged = run_both_sides(fork) || meet_as_inner_branch(fork);
    }
    return merged;
}

static bool tests_for_special(const Machine *machine, Condition condition) {
    return nans_tested_value(&machine->formula, condition.test, &(bool){false}) != TAG_ZERO;
}

bool merge_branch(Machine *machine, Instruction *branch, Condition condition, bool taken) {
    Trials *trials = machine->trials;
    if (trials->merge_depth == 0) {
        trials->merges_left = MAX_MERGES;
        trials->reaches_far = false;
    }
    if (trials->merge_depth == MAX_MERGE_DEPTH || trials->merges_left <= 0 ||
        (trials->merge_depth > 0 && branch == trials->overshot))
        return false;
    Fork fork;
    fork.machine = machine;
    fork.branch = branch;
    fork.actual = (Condition){condition.test, condition.negated == taken};
    fork.taken = taken;
    fork.reach = trials->reaches_far && tests_for_special(machine, condition) ? MAX_ROW_STEPS
                                                                              : MAX_SIDE_STEPS;
    trials->merges_left--;
    bool is_outermost = trials->merge_depth++ == 0;
    trial_begin(machine, &fork.trial, MODE_SIDE);
    // A side that comes to this branch again has as a rule missed the meeting, and would use up all
    // merges on the next turns of a loop. So that is allowed only as a last resort.
    trials->overshot = is_outermost ? branch : trials->overshot;
    bool merged = meet_as_before(&fork) || meet_anywhere(&fork);
    if (!merged && is_outermost) {
        trials->overshot = NULL;
        trials->merges_left = MAX_MERGES - 1;
        merged = meet_anywhere(&fork);
    }
    if (!merged && is_outermost && tests_for_special(machine, condition)) {
        trials->overshot = branch;
        trials->merges_left = MAX_MERGES - 1;
        trials->reaches_far = true;
        fork.reach = MAX_ROW_STEPS;
        merged = meet_anywhere(&fork);
    }
    if (merged) {
        trials->last_merged = branch;
        trials->last_stack = fork.meeting.stack;
    }
    trial_end(machine, &fork.trial);
    trials->merge_depth--;
    return merged;
}
