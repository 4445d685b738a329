#include "driver/remedies.h"

#include <string.h>

#include "discover/benchmark.h"
#include "driver/state.h"
#include "support/deadline.h"

static bool any_region(const Attempt *attempt, bool (*suits)(const Region *region)) {
    for (size_t i = 0; i < attempt->recording.regions.count; i++)
        if (suits(&attempt->recording.regions.items[i]))
            return true;
    return false;
}

static bool always(const Attempt *next, const Attempt *before) {
    (void)next, (void)before;
    return true;
}

// Probing extends one result's formula to all, and the interpreter assumes nothing.
static bool is_spoilt(const Region *region) {
    return region->is_probed && region->is_suspect;
}

static bool has_spoilt_region(const Attempt *attempt) {
    return !attempt->recording.was_cut_wrongly && any_region(attempt, is_spoilt);
}

static bool was_spoilt_by_tiles(const Attempt *attempt) {
    return attempt->recording.was_spoilt_by_tiles;
}

static void interpret_tiles(Attempt *next, const Attempt *before) {
    (void)before;
    next->options.probe.has_tiles = true;
}

static bool probing_has_failed(const Attempt *attempt) {
    return attempt->has_diverged || has_spoilt_region(attempt);
}

static void interpret_all(Attempt *next, const Attempt *before) {
    (void)before;
    next->options.probe.probing = PROBE_NOTHING;
}

// A sum keeps only the product that is a weight's first use, and that may have been in a result
// which the program threw away. The C library's sums are those of printing.
static bool may_lack_products(const Region *region) {
    return region->has_unfitted_results && !region->code.is_system_library &&
           !(region->tactics & TACTIC_KEEP_PRODUCTS);
}

// Where nothing was probed, the next remedy is as fast and does this too.
static bool needs_products(const Attempt *attempt) {
    return attempt->unfitted_results > 0 && any_region(attempt, may_lack_products) &&
           recording_has_probed(&attempt->recording);
}

// A window may fit a rearranged map only as that is stored.
static bool needs_numbering(const Attempt *attempt) {
    return attempt->unfitted_results > 0 && !attempt->options.numbers_buffers;
}

static void number_buffers(Attempt *next, const Attempt *before) {
    (void)before;
    next->options.numbers_buffers = true;
}

// A call may hold several layers, or a part of one. And what looked like the tiles of one tensor
// may be the steps of a recurrent cell.
static bool needs_other_cuts(const Attempt *attempt) {
    const Recording *recording = &attempt->recording;
    return attempt->options.cutting == CUT_AS_SEEMS_BEST && recording->cuts != CUTS_LISTED &&
           (recording->was_cut_wrongly || attempt->unfitted_results > 0 ||
            (recording->cuts == CUTS_BY_NESTS && attempt->placeholders > 0));
}

static void cut_otherwise(Attempt *next, const Attempt *before) {
    next->options.cutting = cutting_other_than(before->recording.cuts);
}

// See record/library_calls.c.
static bool has_missed_cut(const Attempt *attempt) {
    return attempt->finding != FOUND_NOTHING && attempt->recording.missed_cut.address;
}

static void add_cut(Attempt *next, const Attempt *before) {
    next->options.extra_cut = before->recording.missed_cut;
}

static bool has_same_output_size(const Attempt *a, const Attempt *b) {
    return recording_output_size(&a->recording) == recording_output_size(&b->recording);
}

// A model that was whole may gain a last step on each output, but not the picking of a few.
static bool gains_by_cut(const Attempt *next, const Attempt *before) {
    const Recording *uncut = &before->recording;
    bool was_whole = before->finding == FOUND_WHOLE &&
                     uncut->missed_cut_region >= uncut->model_regions &&
                     uncut->missed_cut_region < uncut->regions.count;
    return !attempt_is_more_complete(before, next) &&
           (!was_whole || has_same_output_size(next, before));
}

// A loop over frames may lie in the function that calls the layers, and its files may be buffered.
// Nothing then shows that an inference is over, so it is recorded whole, like a recurrent cell.
// Unlike a cell, it never combines two frames. A placeholder, as for the printing between frames,
// hides whether it does; the checks over many frames find any state.
static bool may_hold_several_frames(const Attempt *attempt) {
    return subject_may_read_frames(&attempt->subject) && !attempt->subject.loops_over_frames &&
           (attempt->has_separate_frames || attempt->finding == FOUND_PART);
}

static void end_at_second_frame(Attempt *next, const Attempt *before) {
    (void)before;
    next->subject.loops_over_frames = true;
    next->has_other_networks = false;
    next->options.cutting = CUT_AS_SEEMS_BEST;
    next->options.extra_cut = (Cut){0};
}

static bool is_one_frame(const Attempt *next, const Attempt *before) {
    const Recording *first = &next->recording;
    return next->finding >= (before->has_separate_frames ? before->finding : FOUND_WHOLE) &&
           first->ending == ENDING_REPEAT && !first->has_later_layers && first->networks.count == 1;
}

// A program that warms up, or times a few inferences, shows its result only after the last. What
// it does to the result there is not in a recording that has stopped at the first repetition.
static bool is_warming_up(const Attempt *attempt) {
    const Subject *subject = &attempt->subject;
    return attempt_repeats_one_network(attempt) && !subject->is_followed_to_exit &&
           !subject_may_read_frames(subject) &&
           (attempt->recording.has_later_layers ||
            benchmark_is_short(subject, &attempt->recording));
}

static void follow_to_exit(Attempt *next, const Attempt *before) {
    (void)before;
    next->subject.is_followed_to_exit = true;
}

// A first layer may compute some products twice, as in the spare lanes of its vectors.
static bool repeats_nothing(const Attempt *attempt) {
    return attempt->finding == FOUND_NOTHING && attempt->recording.ending == ENDING_REPEAT &&
           !attempt->subject.may_not_exit;
}

// Printing or picking between the inferences would count as part of the model.
static bool shows_results_early(const Recording *recording) {
    FOR_EACH (const Branch *, branch, &recording->branches)
        if (!branch->is_outside_model &&
            (branch->is_formatting || branch->code.is_system_library ||
             (size_t)branch->region < recording->networks.items[0].last_region))
            return true;
    return false;
}

// A program that shows every result has more outputs then, and the first of them is the model.
// What cannot be lifted after the last layer is the user's to know, but a layer must not be lost.
static bool is_same_model(const Attempt *next, const Attempt *before) {
    const Recording *whole = &next->recording;
    if (next->finding == FOUND_NOTHING || whole->ending != ENDING_EXIT || whole->has_other_layers ||
        shows_results_early(whole))
        return false;
    if (next->finding == FOUND_PART)
        return before->finding == FOUND_WHOLE && next->unfitted_results == 0;
    return before->recording.has_later_layers || before->finding == FOUND_PART ||
           has_same_output_size(next, before);
}

// Anything lifts when it is spelled out, even weights taken for the input, so this comes late.
static bool has_few_unfitted_results(const Attempt *attempt) {
    enum { LEAST_OPERANDS_OF_RESULT = 8 };
    return attempt->unfitted_results > 0 && !attempt->options.may_spell_out &&
           attempt->unfitted_results <= MAX_SPELLED_OPERANDS / LEAST_OPERANDS_OF_RESULT;
}

static void spell_out(Attempt *next, const Attempt *before) {
    interpret_all(next, before);
    next->options.may_spell_out = true;
    next->options.numbers_buffers = false;
}

static bool has_failed_check(const Attempt *attempt) {
    FOR_EACH (const Problem *, problem, &attempt->problems)
        if (problem->kind == PROBLEM_CALL_DIFFERS || problem->kind == PROBLEM_MODEL_DIFFERS)
            return true;
    return false;
}

static bool has_failed_probed_call(const Attempt *attempt) {
    return has_failed_check(attempt) && has_spoilt_region(attempt);
}

static bool may_have_failed_by_short_cut(const Attempt *attempt) {
    return has_failed_check(attempt) &&
           (recording_has_probed(&attempt->recording) || attempt->recording.cuts == CUTS_BY_NESTS);
}

static void avoid_short_cuts(Attempt *next, const Attempt *before) {
    interpret_all(next, before);
    if (before->recording.cuts == CUTS_BY_NESTS)
        next->options.cutting = CUT_BY_LIST;
}

static bool has_found_any(const Attempt *next, const Attempt *before) {
    (void)before;
    return next->finding != FOUND_NOTHING;
}

// Whether all is well but for what comes after the last layer of weights.
static bool has_unexplained_end(const Attempt *attempt) {
    const Recording *recording = &attempt->recording;
    bool is_at_end = attempt->problems.count > 0 && !attempt->options.interface;
    FOR_EACH (const Problem *, problem, &attempt->problems)
        is_at_end &=
            problem->kind == PROBLEM_OUTPUT || problem->kind == PROBLEM_MODEL_DIFFERS ||
            ((problem->kind == PROBLEM_UNLIFTED || problem->kind == PROBLEM_BRANCH ||
              problem->kind == PROBLEM_CALL_DIFFERS) &&
             (size_t)problem->region > recording->networks.items[recording->network].last_region);
    return is_at_end;
}

static bool may_print_other_numbers(const Attempt *attempt) {
    enum { MAX_FORMATTED = 4096 };
    size_t count = attempt->recording.printing.formatting.count;
    return has_unexplained_end(attempt) && attempt->recording.output_runs.count == 0 &&
           !recording_compares_outputs(&attempt->recording) && count > 0 && count <= MAX_FORMATTED;
}

static void take_formatted_numbers(Attempt *next, const Attempt *before) {
    next->options.formatting = before->recording.printing.formatting;
}

static bool may_write_picks(const Attempt *attempt) {
    return has_unexplained_end(attempt) && attempt->recording.writes_binary_file &&
           attempt->recording.ending == ENDING_EXIT;
}

static void ignore_writes(Attempt *next, const Attempt *before) {
    (void)before;
    next->options.ignores_writes = true;
}

static bool is_verified(const Attempt *next, const Attempt *before) {
    (void)before;
    return next->is_checked && next->problems.count == 0;
}

static bool has_explained_printing(const Attempt *next, const Attempt *before) {
    return is_verified(next, before) && next->recording.has_formatted_outputs;
}

static bool has_explained_picks(const Attempt *next, const Attempt *before) {
    return is_verified(next, before) && next->recording.output_runs.count > 0;
}

static bool may_have_state(const Attempt *attempt) {
    bool is_suspected = state_joins_frames(attempt);
    FOR_EACH (const Problem *, problem, &attempt->problems)
        is_suspected |= problem->kind == PROBLEM_STATE || attempt->recording.has_other_layers;
    return is_suspected && subject_may_read_frames(&attempt->subject) &&
           attempt->subject.state_count == 0;
}

static void seek_state(Attempt *next, const Attempt *before) {
    end_at_second_frame(next, before);
    next->seeks_state = true;
}

// Its problems are then those of the model that the user wants.
static bool has_found_state(const Attempt *next, const Attempt *before) {
    return next->recording.state_count > 0 && next->recording.networks.count == 1 &&
           (is_verified(next, before) ||
            (before->problems.count > 0 && next->finding >= before->finding));
}

// The order matters: a new pass gets the remedies above the one that asked for it, and only then is
// it compared with the attempt before.
const Remedy REMEDIES[] = {
    {"interpret-tiles", "a tile was probed as a layer", PHASE_SEARCH, 1, NULL, 0,
     was_spoilt_by_tiles, interpret_tiles, always, false},
    {"interpret-call", "probing may have spoilt it", PHASE_SEARCH, 2, is_spoilt, TACTIC_INTERPRET,
     has_spoilt_region, NULL, always, false},
    {"interpret-all", "probing keeps going wrong", PHASE_SEARCH, 1, NULL, 0, probing_has_failed,
     interpret_all, always, false},
    {"keep-products", "sums fit no operator", PHASE_SEARCH, 1, may_lack_products,
     TACTIC_KEEP_PRODUCTS, needs_products, NULL, attempt_is_more_complete, false},
    {"number-buffers", "sums fit no operator", PHASE_SEARCH, 1, may_lack_products,
     TACTIC_KEEP_PRODUCTS, needs_numbering, number_buffers, attempt_is_more_complete, false},
    {"other-cuts", "the cuts may split or join layers", PHASE_SEARCH, 1, NULL, 0, needs_other_cuts,
     cut_otherwise, attempt_is_more_complete, true},
    {"cut-before-printing", "the last layer may run into the printing", PHASE_SEARCH, 1, NULL, 0,
     has_missed_cut, add_cut, gains_by_cut, false},
    {"false-repeat", "an inference seemed to repeat before it had any result", PHASE_SEARCH, 1,
     NULL, 0, repeats_nothing, follow_to_exit, has_found_any, true},

    {"frames", "one input may hold the frames of several inferences", PHASE_MODEL, 1, NULL, 0,
     state_may_hide_frames, state_divide_frames, state_has_same_outputs, true},
    {"first-frame", "the recording may hold several inferences", PHASE_MODEL, 1, NULL, 0,
     may_hold_several_frames, end_at_second_frame, is_one_frame, true},
    {"follow-to-exit", "the first inference may be a warm-up", PHASE_MODEL, 1, NULL, 0,
     is_warming_up, follow_to_exit, is_same_model, true},
    {"spell-out", "a few results still fit no operator", PHASE_MODEL, 1, NULL, 0,
     has_few_unfitted_results, spell_out, attempt_is_more_complete, false},

    {"interpret-failed-call", "a probed call has failed its check", PHASE_CHECKS, 1, is_spoilt,
     TACTIC_INTERPRET, has_failed_probed_call, NULL, has_found_any, false},
    {"no-short-cuts", "a check has failed", PHASE_CHECKS, 1, NULL, 0, may_have_failed_by_short_cut,
     avoid_short_cuts, has_found_any, true},
    {"state", "a frame may depend on those before", PHASE_CHECKS, 1, NULL, 0, may_have_state,
     seek_state, has_found_state, true},
    {"formatted-outputs", "the program prints other numbers than its last tensor", PHASE_CHECKS, 1,
     NULL, 0, may_print_other_numbers, take_formatted_numbers, has_explained_printing, false},
    {"written-picks", "the program may write the best classes", PHASE_CHECKS, 1, NULL, 0,
     may_write_picks, ignore_writes, has_explained_picks, false},
};
const size_t REMEDY_COUNT = COUNT_OF(REMEDIES);
_Static_assert(COUNT_OF(REMEDIES) <= MAX_REMEDIES, "Attempt counts the uses of each");

const Remedy *remedy_for_region(const Region *region) {
    for (const Remedy *remedy = REMEDIES; remedy < REMEDIES + REMEDY_COUNT; remedy++)
        if (remedy->suits_region && !(region->tactics & remedy->tactic) &&
            remedy->suits_region(region))
            return remedy;
    return NULL;
}

// Records `next`, which gets all that has helped `before`, and the remedy of this row.
static bool make_pass(const Stages *stages, size_t row, const Attempt *before, Attempt *next,
                      Error *error) {
    const Remedy *remedy = &REMEDIES[row];
    *next = (Attempt){before->subject, before->options,
                      .has_other_networks = before->has_other_networks};
    size_t first = remedy->starts_afresh ? row : 0;
    memcpy(next->remedy_uses + first, before->remedy_uses + first, MAX_REMEDIES - first);
    next->options.numbers_buffers &= !remedy->starts_afresh;
    if (remedy->change)
        remedy->change(next, before);
    Map *tactics = &next->options.region_tactics;
    bool ok =
        remedy->starts_afresh ||
        region_tactics_of(&before->recording, remedy->suits_region, remedy->tactic, tactics) ||
        error_no_memory(error);
    if (ok && next->seeks_state)
        ok = state_find_for(next, stages->observation, error);
    ok = ok &&
         ((next->seeks_state && next->subject.state_count == 0) || stages->record(next, error));
    map_free(tactics);
    return ok;
}

// Leaves the better of the two in `next`. A pass that the time limit has ended is the lesser,
// whatever the remedy, unless the one before has found nothing.
static void judge_pass(const Stages *stages, const Remedy *remedy, Attempt *before, Attempt *next) {
    bool is_better = next->recording.ending == ENDING_TIME_LIMIT
                         ? attempt_is_more_complete(next, before)
                         : remedy->is_better(next, before);
    stages_tell(stages,
                (Event){is_better ? EVENT_PASS_KEPT : EVENT_PASS_DROPPED, .remedy = remedy});
    attempt_keep_if(!is_better, next, before);
}

// It ends because each new pass uses up one of a row's passes, and gives back only those of the
// rows above.
bool remedies_apply(const Stages *stages, RemedyPhase phase, Attempt *attempt, Error *error) {
    // By row: the attempt for which it has asked for a pass, while that pass is not judged yet.
    AUTO_FREE Attempt *waiting = array_new(Attempt, REMEDY_COUNT);
    bool is_waiting[MAX_REMEDIES] = {0};
    bool ok = waiting || error_no_memory(error);
    // Rows that start afresh multiply the passes of those above them.
    int passes_left = 32;
    size_t row = 0;
    while (REMEDIES[row].phase < phase)
        row++;
    while (ok && row < REMEDY_COUNT && REMEDIES[row].phase <= phase) {
        const Remedy *remedy = &REMEDIES[row];
        if (is_waiting[row]) {
            judge_pass(stages, remedy, &waiting[row], attempt);
            is_waiting[row] = false;
        } else if (remedy->phase == PHASE_CHECKS && !attempt->is_checked &&
                   attempt->finding != FOUND_NOTHING) {
            ok = stages->check(stages->context, attempt, error);
        } else if (passes_left > 0 && attempt->remedy_uses[row] < remedy->most_passes &&
                   !deadline_has_passed() && !attempt->has_passed_limit &&
                   remedy->is_needed(attempt)) {
            stages_tell(stages, (Event){EVENT_NEW_PASS, attempt, .remedy = remedy});
            attempt->remedy_uses[row]++;
            passes_left--;
            waiting[row] = *attempt;
            is_waiting[row] = true;
            ok = make_pass(stages, row, &waiting[row], attempt, error);
            row = 0;
        } else {
            row++;
        }
    }
    for (row = 0; waiting && row < REMEDY_COUNT; row++)
        attempt_free(&waiting[row]);
    return ok;
}
