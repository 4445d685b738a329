// Reads the code that a branch after the model would have run on another input. An early exit looks
// like printing on a sample that takes it, but its other side runs more layers.
//
// Each path is followed until it meets code that the program did run after the model. Calls are
// followed too, except into the system's libraries.
//
// The other side of a counter's test is read too. The checks force the program to go there, but
// a further test may still keep it from storing a number: `runs > 1000000 && x[3] == 7`.
#include <string.h>

#include "record/recorder.h"
#include "shadow/history.h"
#include "support/bits.h"
#include "target/code.h"

// How far the code of one branch is read.
enum { MAX_CALL_DEPTH = 4, MAX_INSTRUCTIONS = 50000, MAX_SWITCH_BYTES = 2048 };

typedef struct {
    uint64_t address;
    int depth; // of calls
    bool has_branched, has_compared_floats;
} Path;

typedef struct {
    Recorder *recorder;
    const Map *has_run; // since the model's end
    bool distrusts_pointers;
    bool follows_counter; // a branch on a counter, rather than on the outputs
    LIST(Path) paths;
    Map seen;
    const char *finding; // NULL while it only prints
    uint64_t found_at;
} Search;

static bool decode_at(const Search *search, uint64_t address, Effect *effect) {
    return target_decode(search->recorder->session.run.thread, address, effect);
}

// A lone multiplication makes a percentage, and times are doubles.
static bool is_layer_arithmetic(const Effect *effect) {
    bool adds = effect->op == EFFECT_ADD || effect->op == EFFECT_SUBTRACT ||
                effect->op == EFFECT_DOT_PRODUCT;
    return effect->op == EFFECT_MULTIPLY_ADD ||
           (effect->type == TYPE_FLOAT32 &&
            (adds || (effect->op == EFFECT_MULTIPLY && !effect->is_scalar)));
}

// 0 if it depends on a register.
static uint64_t target_of(const Recorder *recorder, const Effect *effect) {
    const Addressing *memory = &effect->addressing;
    uint64_t target = effect->destination;
    bool is_fixed = memory->base == UNUSED_REGISTER && memory->index == UNUSED_REGISTER;
    return effect->memory == NO_OPERAND ||
                   (is_fixed && target_read(recorder->session.run.thread,
                                            (uint64_t)memory->displacement, &target, sizeof target))
               ? target
               : 0;
}

// C++ ends a line by asking a virtual function to widen '\n'.
static bool passes_newline(const Effect *effect) {
    return effect->op == EFFECT_MOVE && effect->immediate == '\n' &&
           operand_is_register(&effect->operands[0], OPERAND_GENERAL, SECOND_ARGUMENT);
}

static void find(Search *search, const char *finding, uint64_t address) {
    search->finding = finding;
    search->found_at = address;
}

static bool enter(Search *search, uint64_t target, int depth, uint64_t from) {
    if (target && map_find(&search->recorder->layer_functions, target))
        find(search, "calls a layer", from);
    return !target || depth > MAX_CALL_DEPTH ||
           recorder_locate(search->recorder, target).is_system_library ||
           list_push(&search->paths, (Path){.address = target, .depth = depth});
}

// Nothing says which calls never return, but the function that begins after them does.
static bool begins_function(const Search *search, uint64_t address) {
    Effect effect;
    while (decode_at(search, address, &effect) && effect.op == EFFECT_PADDING &&
           effect_falls_through(&effect))
        address += effect.length;
    return !decode_at(search, address, &effect) || effect.op == EFFECT_LANDING_PAD ||
           (effect.op == EFFECT_PUSH && effect.operands[0].kind == OPERAND_GENERAL) ||
           map_find(&search->recorder->layer_functions, address);
}

// Growing a buffer of results moves floats too, but does not compare them.
static bool stores_number(const Effect *effect, const Path *path) {
    if (!path->has_branched || effect->op != EFFECT_MOVE || effect->memory != 0 ||
        effect->operands[0].size != sizeof(float))
        return false;
    if (!effect->has_immediate)
        return path->has_compared_floats && effect->operands[1].kind == OPERAND_VECTOR;
    float size = fabsf(float_of_bits((uint32_t)effect->immediate));
    return (size > 1e-6F && size < INFINITY) || (size == 0 && path->has_compared_floats);
}

static bool follow_counted_path(Search *search, Path *path, const Effect *effect) {
    Control control = effect->control;
    path->has_compared_floats |= effect->op == EFFECT_COMPARE_FLAGS && effect->type == TYPE_FLOAT32;
    path->has_branched |= control == CONTROL_BRANCH;
    if (stores_number(effect, path))
        find(search, "stores a number", path->address);
    Path other = *path;
    other.address = control == CONTROL_BRANCH || control == CONTROL_JUMP
                        ? target_of(search->recorder, effect)
                        : 0;
    return !other.address || list_push(&search->paths, other);
}

static bool follow_printing_path(Search *search, const Path *path, const Effect *effect,
                                 bool has_newline) {
    Control control = effect->control;
    bool is_call = control == CONTROL_CALL;
    if (is_layer_arithmetic(effect))
        find(search, "computes", path->address);
    if (!is_call && control != CONTROL_BRANCH && control != CONTROL_JUMP)
        return true;
    uint64_t target = target_of(search->recorder, effect);
    if (!target && is_call && path->depth == 0 && search->distrusts_pointers && !has_newline)
        find(search, "calls through a pointer", path->address);
    return enter(search, target, path->depth + is_call, path->address);
}

static bool follow_path(Search *search, Path path) {
    bool has_newline = false;
    for (Effect effect; !search->finding && search->seen.count < MAX_INSTRUCTIONS;
         path.address += effect.length) {
        if (map_find(&search->seen, path.address) ||
            (path.depth == 0 && map_find(search->has_run, path.address)) ||
            !decode_at(search, path.address, &effect))
            return true;
        if (!map_insert(&search->seen, path.address))
            return false;
        bool is_call = effect.control == CONTROL_CALL;
        has_newline |= passes_newline(&effect);
        if (!(search->follows_counter ? follow_counted_path(search, &path, &effect)
                                      : follow_printing_path(search, &path, &effect, has_newline)))
            return false;
        if (!effect_falls_through(&effect) ||
            (is_call && begins_function(search, path.address + effect.length)))
            return true;
    }
    return true;
}

// The cases of a switch lie after its jump, up to the end of the function.
static bool add_cases(Search *search, Effect effect) {
    for (uint64_t end = effect.address + MAX_SWITCH_BYTES; effect.address < end;) {
        uint64_t next = effect_end(&effect);
        bool may_end = !effect_falls_through(&effect) || effect.control == CONTROL_CALL;
        if (may_end && begins_function(search, next))
            return true;
        if (!effect_falls_through(&effect) && !list_push(&search->paths, (Path){.address = next}))
            return false;
        if (!decode_at(search, next, &effect))
            return true;
    }
    return true;
}

static bool add_sides(Search *search, Branch *branch) {
    Effect effect;
    if (!decode_at(search, branch->address, &effect))
        return true;
    Control control = effect.control;
    if (search->follows_counter && control != CONTROL_BRANCH)
        return true;
    if (control == CONTROL_CALL && search->distrusts_pointers)
        find(search, "is another function", branch->address);
    if (control == CONTROL_JUMP && !branch->is_formatting)
        return add_cases(search, effect);
    if (control != CONTROL_BRANCH)
        return true;
    uint64_t next = effect_end(&effect);
    uint64_t target = target_of(search->recorder, &effect);
    branch->other_side = branch->ways == WAY_TAKEN       ? next
                         : branch->ways == WAY_NOT_TAKEN ? target
                                                         : 0;
    return list_push(&search->paths, (Path){.address = next}) &&
           list_push(&search->paths, (Path){.address = target});
}

static bool lies_with_layers(const Recording *recording, const Branch *branch) {
    for (size_t i = 0; i < recording->model_regions; i++)
        if (recording->regions.items[i].has_sums &&
            strcmp(recording->regions.items[i].code.module, branch->code.module) == 0)
            return true;
    return false;
}

static bool judge_other_side(Recorder *recorder, const Map *has_run, Branch *branch) {
    // An interpreter's code for formatting is full of calls through pointers.
    Search search = {.recorder = recorder,
                     .has_run = has_run,
                     .follows_counter = branch->tests_counter,
                     .distrusts_pointers =
                         branch->is_decision ||
                         (!branch->is_formatting && lies_with_layers(recorder->recording, branch))};
    bool ok = add_sides(&search, branch);
    while (ok && search.paths.count > 0)
        ok = follow_path(&search, search.paths.items[--search.paths.count]);
    branch->hides_change = search.finding && branch->tests_counter;
    if (search.finding) {
        CodeAddress code = recorder_locate(recorder, search.found_at);
        branch->is_outside_model = false;
        snprintf(branch->what, sizeof branch->what,
                 "branch on the outputs whose other side %s at %s", search.finding,
                 code_address_text(&code).text);
    }
    list_free(&search.paths);
    map_free(&search.seen);
    return ok;
}

bool recorder_judge_other_sides(Recorder *recorder) {
    Recording *recording = recorder->recording;
    Map has_run = {0};
    Map judged = {0};
    bool has_counters = recorder->counter_marks.count > 0;
    size_t first = has_counters ? 0 : recording->model_regions;
    bool ok = recording->branches.count == 0 ||
              machine_list_recent_code(recorder->session.machine, recording->regions.count - first,
                                       &has_run);
    for (size_t i = 0; ok && i < recording->branches.count; i++) {
        Branch *branch = &recording->branches.items[i];
        // What follows a loop that was cut short is no other side of its counter.
        bool is_wanted = has_counters
                             ? branch->tests_counter && (recording->ending == ENDING_EXIT ||
                                                         recorder->session.subject->may_not_exit)
                             : branch->is_outside_model;
        if (!is_wanted || branch->code.is_system_library || (size_t)branch->region < first ||
            map_find(&judged, branch->address))
            continue;
        ok = map_insert(&judged, branch->address) && judge_other_side(recorder, &has_run, branch);
    }
    map_free(&has_run);
    map_free(&judged);
    return ok;
}
