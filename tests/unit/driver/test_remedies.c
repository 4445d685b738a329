// Runs the loop of remedies on recordings that a function makes up. No program runs.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "check/random.h"
#include "driver/remedies.h"
#include "support/deadline.h"

enum { REGIONS = 3, SICK = 1 };

// The case at hand. `symptoms` changes a sound recording, and `fails_check` may be NULL.
static void (*symptoms)(Attempt *attempt);
static bool (*fails_check)(Attempt *attempt);
static int passes, checks;
static char story[8192]; // "+name" for each pass that was kept, and "-name" for each other

static Region *region_at(const Attempt *attempt, size_t number) {
    return &attempt->recording.regions.items[number];
}

static bool fake_record(Attempt *attempt, Error *error) {
    Recording *recording = &attempt->recording;
    if (++passes > 1000)
        return error_set(error, ERROR_RESOURCE, "the loop does not end");
    for (uint64_t i = 0; i < REGIONS; i++) {
        // The regions start at one address, as in a runtime that calls all kernels from one place.
        const MapValue *tactics = map_find(&attempt->options.region_tactics, hash_mix(0x1000, i));
        Region region = {.start = {0x1000, i}, .tactics = tactics ? tactics->number : 0};
        region.is_probed = !region.tactics && attempt->options.probe.probing != PROBE_NOTHING &&
                           !attempt->options.numbers_buffers &&
                           attempt->options.cutting != CUT_BY_LIST;
        assert_true(list_push(&recording->regions, region));
    }
    assert_true(list_push(&recording->networks, (Network){0}));
    recording->cuts = attempt->options.cutting == CUT_BY_LIST ? CUTS_LISTED : CUTS_BY_CALLS;
    recording->ending = ENDING_EXIT;
    attempt->finding = FOUND_WHOLE;
    symptoms(attempt);
    return true;
}

static bool fake_check(void *context, Attempt *attempt, Error *error) {
    (void)context, (void)error;
    assert_false(attempt->is_checked);
    checks++;
    attempt->is_checked = true;
    return !fails_check || !fails_check(attempt) ||
           list_push(&attempt->problems, (Problem){.kind = PROBLEM_CALL_DIFFERS});
}

static bool note_event(void *context, Event event, Error *error) {
    (void)context, (void)error;
    size_t length = strlen(story);
    if (event.kind == EVENT_NEW_PASS)
        assert_true(event.attempt->remedy_uses[event.remedy - REMEDIES] <
                    event.remedy->most_passes);
    else
        snprintf(story + length, sizeof story - length, "%s%c%s", length ? " " : "",
                 event.kind == EVENT_PASS_KEPT ? '+' : '-', event.remedy->name);
    return true;
}

static Attempt treat(void (*own_symptoms)(Attempt *), bool (*own_check)(Attempt *)) {
    Stages stages = {fake_record, fake_check, NULL, {note_event, NULL}, NULL};
    Attempt attempt = {0};
    Error error = {0};
    symptoms = own_symptoms;
    fails_check = own_check;
    passes = checks = 0;
    story[0] = '\0';
    assert_true(fake_record(&attempt, &error));
    for (RemedyPhase phase = PHASE_SEARCH; phase <= PHASE_CHECKS; phase++)
        if (!remedies_apply(&stages, phase, &attempt, &error))
            fail_msg("%s: %s", error.message, story);
    deadline_set(INFINITY);
    return attempt;
}

static void expect(void (*own_symptoms)(Attempt *), bool (*own_check)(Attempt *),
                   const char *expected, Finding finding) {
    Attempt attempt = treat(own_symptoms, own_check);
    assert_string_equal(story, expected);
    assert_int_equal(attempt.finding, finding);
    attempt_free(&attempt);
}

static void leave_unfitted(Attempt *attempt) {
    region_at(attempt, SICK)->has_unfitted_results = true;
    attempt->finding = FOUND_PART;
    attempt->placeholders = 1;
    attempt->unfitted_results = 10;
}

static void none(Attempt *attempt) {
    (void)attempt;
}

static void a_sound_recording_gets_no_remedy(void **state) {
    (void)state;
    expect(none, NULL, "", FOUND_WHOLE);
    assert_int_equal(passes, 1);
    assert_int_equal(checks, 1);
}

static void one_suspect(Attempt *attempt) {
    region_at(attempt, SICK)->is_suspect = true;
}

static void only_the_spoilt_region_is_interpreted(void **state) {
    (void)state;
    Attempt attempt = treat(one_suspect, NULL);
    assert_string_equal(story, "+interpret-call");
    for (size_t i = 0; i < REGIONS; i++)
        assert_int_equal(region_at(&attempt, i)->is_probed, i != SICK);
    attempt_free(&attempt);
}

static void a_new_suspect_in_each_pass(Attempt *attempt) {
    region_at(attempt, (size_t)passes % REGIONS)->is_suspect = true;
}

static void diverges_when_probed(Attempt *attempt) {
    attempt->has_diverged = recording_has_probed(&attempt->recording);
    attempt->finding = attempt->has_diverged ? FOUND_NOTHING : FOUND_WHOLE;
}

static void probing_that_keeps_failing_is_given_up(void **state) {
    (void)state;
    expect(a_new_suspect_in_each_pass, NULL, "+interpret-call +interpret-call +interpret-all",
           FOUND_WHOLE);
    expect(diverges_when_probed, NULL, "+interpret-all", FOUND_WHOLE);
}

static void fits_with_all_products(Attempt *attempt) {
    if (!(region_at(attempt, SICK)->tactics & TACTIC_KEEP_PRODUCTS))
        leave_unfitted(attempt);
}

static void fits_when_listed_and_numbered(Attempt *attempt) {
    if (attempt->options.cutting != CUT_BY_LIST || !attempt->options.numbers_buffers)
        leave_unfitted(attempt);
}

static void fits_when_spelled_out(Attempt *attempt) {
    if (!attempt->options.may_spell_out)
        leave_unfitted(attempt);
}

static void unfitted_sums_get_the_cheapest_remedy_first(void **state) {
    (void)state;
    expect(fits_with_all_products, NULL, "+keep-products", FOUND_WHOLE);
    expect(fits_when_listed_and_numbered, NULL,
           "-keep-products -number-buffers +number-buffers +other-cuts", FOUND_WHOLE);
    expect(fits_when_spelled_out, NULL,
           "-keep-products -number-buffers -number-buffers -other-cuts +spell-out", FOUND_WHOLE);
}

static void a_remedy_that_has_not_helped_is_not_repeated_on_the_same_cuts(void **state) {
    (void)state;
    expect(leave_unfitted, NULL,
           "-keep-products -number-buffers -number-buffers -other-cuts -spell-out", FOUND_PART);
}

static void runs_into_printing(Attempt *attempt) {
    attempt->recording.missed_cut = (Cut){0x2000, 1};
    one_suspect(attempt);
}

static void a_later_pass_keeps_what_has_helped(void **state) {
    (void)state;
    Attempt attempt = treat(runs_into_printing, NULL);
    assert_string_equal(story, "+interpret-call +cut-before-printing");
    assert_int_equal(region_at(&attempt, SICK)->tactics, TACTIC_INTERPRET);
    assert_int_equal(attempt.options.extra_cut.address, 0x2000);
    attempt_free(&attempt);
}

static void warms_up(Attempt *attempt) {
    attempt->recording.has_later_layers = !attempt->subject.is_followed_to_exit;
    attempt->recording.ending = attempt->subject.is_followed_to_exit ? ENDING_EXIT : ENDING_REPEAT;
}

static void a_warm_up_is_followed_to_the_exit(void **state) {
    (void)state;
    expect(warms_up, NULL, "+follow-to-exit", FOUND_WHOLE);
}

static bool fails_when_probed(Attempt *attempt) {
    return region_at(attempt, SICK)->is_suspect = region_at(attempt, SICK)->is_probed;
}

static bool fails_always(Attempt *attempt) {
    return region_at(attempt, SICK)->is_suspect = true;
}

static void a_failed_check_is_blamed_on_probing_twice_at_most(void **state) {
    (void)state;
    expect(none, fails_when_probed, "+interpret-failed-call", FOUND_WHOLE);
    assert_int_equal(checks, 2);
    expect(none, fails_always, "+interpret-failed-call +no-short-cuts", FOUND_WHOLE);
    assert_int_equal(checks, 3);
}

static void runs_out_of_time_in_second_pass(Attempt *attempt) {
    leave_unfitted(attempt);
    one_suspect(attempt);
    if (passes == 1)
        return;
    deadline_set(0);
    attempt->recording.ending = ENDING_TIME_LIMIT;
    attempt->finding = FOUND_BEGINNING;
}

static void the_earlier_attempt_stands_when_time_runs_out(void **state) {
    (void)state;
    expect(runs_out_of_time_in_second_pass, NULL, "-interpret-call", FOUND_PART);
}

static void a_region_gets_each_tactic_once(void **state) {
    (void)state;
    Region region = {.is_probed = true, .is_suspect = true, .has_unfitted_results = true};
    assert_string_equal(remedy_for_region(&region)->name, "interpret-call");
    region.tactics = TACTIC_INTERPRET;
    assert_string_equal(remedy_for_region(&region)->name, "keep-products");
    region.tactics |= TACTIC_KEEP_PRODUCTS;
    assert_null(remedy_for_region(&region));
    assert_null(remedy_for_region(&(Region){.is_probed = true}));
}

static Random dice;

static bool likely(void) {
    return random_uniform(&dice) < 0.8F;
}

static void give_output_for_each_frame(Graph *graph) {
    ValueId frames = graph_add_input(graph, SHAPE(8));
    for (int i = 0; i < 2; i++) {
        Attributes frame = {.slice = {.start = {4 * i}, .step = {1}, .count = {4}}};
        graph->region = i;
        ValueId output = graph_add_node(graph, OP_SLICE, &frames, 1, &frame);
        assert_true(list_push(&graph->outputs, output));
    }
}

// With no regard to the options, so that no remedy need cure anything.
static void any(Attempt *attempt) {
    Recording *recording = &attempt->recording;
    if (likely())
        leave_unfitted(attempt);
    attempt->placeholders += (size_t)(1000 - passes) * likely();
    region_at(attempt, 0)->is_probed = region_at(attempt, 0)->is_suspect = likely();
    recording->was_spoilt_by_tiles = !likely();
    recording->cuts = likely() ? CUTS_BY_NESTS : CUTS_LISTED_FOR_TILES;
    recording->missed_cut.address = likely();
    recording->has_later_layers = true;
    recording->ending = likely() ? ENDING_REPEAT : ENDING_EXIT;
    recording->printing.formatting.count = likely();
    recording->writes_binary_file = likely();
    recording->has_other_layers = !likely();
    if (!likely())
        attempt->finding = FOUND_NOTHING;
    if (!likely())
        give_output_for_each_frame(&recording->graph);
    // State is sought in a real program only if the last input is spare.
    static const DataFile FILE_OF_FRAMES;
    bool has_frames = !likely();
    attempt->subject.input_count = 1 + has_frames;
    attempt->subject.inputs[0] = (Input){&FILE_OF_FRAMES, .is_spare = has_frames};
    attempt->subject.inputs[1] = (Input){.file = &FILE_OF_FRAMES};
}

static bool fails_anywhere(Attempt *attempt) {
    if (likely())
        return fails_always(attempt);
    assert_true(list_push(&attempt->problems, (Problem){.kind = PROBLEM_OUTPUT}));
    return false;
}

static void the_loop_ends_whatever_the_symptoms(void **state) {
    (void)state;
    bool was_used[MAX_REMEDIES] = {0};
    for (uint64_t seed = 1; seed <= 500; seed++) {
        dice = (Random){seed};
        Attempt attempt = treat(any, fails_anywhere);
        assert_in_range(passes, 1, 100);
        for (size_t row = 0; row < REMEDY_COUNT; row++)
            was_used[row] |= strstr(story, REMEDIES[row].name) != NULL;
        attempt_free(&attempt);
    }
    for (size_t row = 0; row < REMEDY_COUNT; row++)
        assert_true(was_used[row]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_recording_gets_no_remedy),
        cmocka_unit_test(only_the_spoilt_region_is_interpreted),
        cmocka_unit_test(probing_that_keeps_failing_is_given_up),
        cmocka_unit_test(unfitted_sums_get_the_cheapest_remedy_first),
        cmocka_unit_test(a_remedy_that_has_not_helped_is_not_repeated_on_the_same_cuts),
        cmocka_unit_test(a_later_pass_keeps_what_has_helped),
        cmocka_unit_test(a_warm_up_is_followed_to_the_exit),
        cmocka_unit_test(a_failed_check_is_blamed_on_probing_twice_at_most),
        cmocka_unit_test(the_earlier_attempt_stands_when_time_runs_out),
        cmocka_unit_test(a_region_gets_each_tactic_once),
        cmocka_unit_test(the_loop_ends_whatever_the_symptoms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
