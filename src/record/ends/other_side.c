// Reads the code that a branch after the model would have run on another input. An early exit looks
// like printing on a sample that takes it, but its other side runs more layers.
//
// Each way is followed until it meets code that the program did run after the model. Calls are
// followed too, except into the system's libraries.
//
// The other side of a counter's test is read too. The checks force the program to go there, but
// a further test may still keep it from storing a number: `runs > 1000000 && x[3] == 7`.
#include <math.h>
#include <string.h>

#include "isa/x86/decode.h"
#include "record/recorder.h"
#include "shadow/history.h"
#include "support/bits.h"

enum { MAX_CALL_DEPTH = 4, MAX_INSTRUCTIONS = 50000, MAX_SWITCH_BYTES = 2048 };

typedef struct {
    uint64_t address;
    int depth; // of calls
    bool has_branched, has_compared_floats;
} Way;

typedef struct {
    Recorder *recorder;
    const Map *has_run; // since the model's end
    bool distrusts_pointers;
    bool follows_counter; // a branch on a counter, rather than on the outputs
    LIST(Way) ways;
    Map seen;
    const char *finding; // NULL while it only prints
    uint64_t found_at;
} Search;

static bool decode_at(const Recorder *recorder, uint64_t address, Decoded *decoded) {
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    return target_read(recorder->session.run.thread, address, bytes, sizeof bytes) &&
           decode_instruction(bytes, sizeof bytes, address, decoded);
}

// A lone multiplication makes a percentage, and times are doubles.
static bool is_layer_arithmetic(const Decoded *decoded) {
    static const char *const NAMES[] = {"addss", "addps", "subss", "subps", "mulps", "dpps"};
    const char *name = decode_base_name(decoded);
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (strcmp(name, NAMES[i]) == 0)
            return true;
    return strncmp(name, "fmadd", 5) == 0 || strncmp(name, "fnmadd", 6) == 0;
}

// 0 if it depends on a register.
static uint64_t target_of(const Recorder *recorder, const Decoded *decoded) {
    const ZydisDecodedOperand *operand = &decoded->operands[0];
    ZyanU64 address = 0;
    if (!ZYAN_SUCCESS(
            ZydisCalcAbsoluteAddress(&decoded->info, operand, decoded->address, &address)))
        return 0;
    uint64_t target = address;
    return operand->type != ZYDIS_OPERAND_TYPE_MEMORY ||
                   target_read(recorder->session.run.thread, address, &target, sizeof target)
               ? target
               : 0;
}

// C++ ends a line by asking a virtual function to widen '\n'.
static bool passes_newline(const Decoded *decoded) {
    return decoded->info.mnemonic == ZYDIS_MNEMONIC_MOV &&
           decoded->operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
           decoded->operands[0].reg.value == ZYDIS_REGISTER_ESI &&
           decoded->operands[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
           decoded->operands[1].imm.value.u == '\n';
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
           list_push(&search->ways, (Way){.address = target, .depth = depth});
}

// Nothing says which calls never return, but the function that begins after them does.
static bool begins_function(const Search *search, uint64_t address) {
    Decoded decoded;
    while (decode_at(search->recorder, address, &decoded) &&
           decoded.info.mnemonic == ZYDIS_MNEMONIC_NOP)
        address += decoded.info.length;
    return !decode_at(search->recorder, address, &decoded) ||
           decoded.info.mnemonic == ZYDIS_MNEMONIC_ENDBR64 ||
           (decoded.info.mnemonic == ZYDIS_MNEMONIC_PUSH &&
            decoded.operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER) ||
           map_find(&search->recorder->layer_functions, address);
}

static bool ends_way(const Decoded *decoded) {
    ZydisInstructionCategory category = decoded->info.meta.category;
    return category == ZYDIS_CATEGORY_RET || category == ZYDIS_CATEGORY_UNCOND_BR ||
           category == ZYDIS_CATEGORY_INTERRUPT || decoded->info.mnemonic == ZYDIS_MNEMONIC_UD2 ||
           decoded->info.mnemonic == ZYDIS_MNEMONIC_HLT;
}

// Growing a buffer of results moves floats too, but does not compare them.
static bool stores_number(const Decoded *decoded, const Way *way) {
    const ZydisDecodedOperand *operands = decoded->operands;
    if (!way->has_branched || decoded->info.operand_count_visible != 2 ||
        operands[0].type != ZYDIS_OPERAND_TYPE_MEMORY || operands[0].size != 32 ||
        strncmp(decode_base_name(decoded), "mov", 3) != 0)
        return false;
    if (operands[1].type != ZYDIS_OPERAND_TYPE_IMMEDIATE)
        return way->has_compared_floats && decode_general_number(operands[1].reg.value) < 0;
    float size = fabsf(float_of_bits((uint32_t)operands[1].imm.value.u));
    return (size > 1e-6F && size < INFINITY) || (size == 0 && way->has_compared_floats);
}

static bool follow_counted_way(Search *search, Way *way, const Decoded *decoded) {
    ZydisInstructionCategory category = decoded->info.meta.category;
    way->has_compared_floats |= strstr(decode_base_name(decoded), "comiss") != NULL;
    way->has_branched |= category == ZYDIS_CATEGORY_COND_BR;
    if (stores_number(decoded, way))
        find(search, "stores a number", way->address);
    Way other = *way;
    other.address = category == ZYDIS_CATEGORY_COND_BR || category == ZYDIS_CATEGORY_UNCOND_BR
                        ? target_of(search->recorder, decoded)
                        : 0;
    return !other.address || list_push(&search->ways, other);
}

static bool follow_printing_way(Search *search, const Way *way, const Decoded *decoded,
                                bool has_newline) {
    ZydisInstructionCategory category = decoded->info.meta.category;
    bool is_call = category == ZYDIS_CATEGORY_CALL;
    if (is_layer_arithmetic(decoded))
        find(search, "computes", way->address);
    if (!is_call && category != ZYDIS_CATEGORY_COND_BR && category != ZYDIS_CATEGORY_UNCOND_BR)
        return true;
    uint64_t target = target_of(search->recorder, decoded);
    if (!target && is_call && way->depth == 0 && search->distrusts_pointers && !has_newline)
        find(search, "calls through a pointer", way->address);
    return enter(search, target, way->depth + is_call, way->address);
}

static bool follow_way(Search *search, Way way) {
    bool has_newline = false;
    for (Decoded decoded; !search->finding && search->seen.count < MAX_INSTRUCTIONS;
         way.address += decoded.info.length) {
        if (map_find(&search->seen, way.address) ||
            (way.depth == 0 && map_find(search->has_run, way.address)) ||
            !decode_at(search->recorder, way.address, &decoded))
            return true;
        if (!map_insert(&search->seen, way.address))
            return false;
        bool is_call = decoded.info.meta.category == ZYDIS_CATEGORY_CALL;
        has_newline |= passes_newline(&decoded);
        if (!(search->follows_counter ? follow_counted_way(search, &way, &decoded)
                                      : follow_printing_way(search, &way, &decoded, has_newline)))
            return false;
        if (ends_way(&decoded) ||
            (is_call && begins_function(search, way.address + decoded.info.length)))
            return true;
    }
    return true;
}

// The cases of a switch lie after its jump, up to the end of the function.
static bool add_cases(Search *search, Decoded decoded) {
    for (uint64_t end = decoded.address + MAX_SWITCH_BYTES; decoded.address < end;) {
        uint64_t next = decoded.address + decoded.info.length;
        bool may_end = ends_way(&decoded) || decoded.info.meta.category == ZYDIS_CATEGORY_CALL;
        if (may_end && begins_function(search, next))
            return true;
        if (ends_way(&decoded) && !list_push(&search->ways, (Way){.address = next}))
            return false;
        if (!decode_at(search->recorder, next, &decoded))
            return true;
    }
    return true;
}

static bool add_sides(Search *search, Branch *branch) {
    Decoded decoded;
    if (!decode_at(search->recorder, branch->address, &decoded))
        return true;
    ZydisInstructionCategory category = decoded.info.meta.category;
    if (search->follows_counter && category != ZYDIS_CATEGORY_COND_BR)
        return true;
    if (category == ZYDIS_CATEGORY_CALL && search->distrusts_pointers)
        find(search, "is another function", branch->address);
    if (category == ZYDIS_CATEGORY_UNCOND_BR && !branch->is_formatting)
        return add_cases(search, decoded);
    if (category != ZYDIS_CATEGORY_COND_BR)
        return true;
    uint64_t next = decoded.address + decoded.info.length;
    uint64_t target = target_of(search->recorder, &decoded);
    branch->other_side = branch->ways == WAY_TAKEN       ? next
                         : branch->ways == WAY_NOT_TAKEN ? target
                                                         : 0;
    return list_push(&search->ways, (Way){.address = next}) &&
           list_push(&search->ways, (Way){.address = target});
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
    while (ok && search.ways.count > 0)
        ok = follow_way(&search, search.ways.items[--search.ways.count]);
    branch->hides_change = search.finding && branch->tests_counter;
    if (search.finding) {
        CodeAddress code = recorder_locate(recorder, search.found_at);
        branch->is_outside_model = false;
        snprintf(branch->what, sizeof branch->what,
                 "branch on the outputs whose other side %s at %s", search.finding,
                 code_address_text(&code).text);
    }
    list_free(&search.ways);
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
