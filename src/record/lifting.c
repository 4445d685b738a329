// Shows the lifter the program that is being recorded.
#include "record/recorder.h"
#include "shadow/bypass.h"
#include "shadow/stored.h"

static Machine *machine_of(void *recorder) {
    return ((Recorder *)recorder)->session.machine;
}

static Tag *page_tags(void *recorder, uint64_t address) {
    return machine_page_tags(machine_of(recorder), address);
}

static uint32_t bits_at(void *recorder, uint64_t address) {
    return machine_peek(machine_of(recorder), address).bits;
}

static size_t read_constants(void *recorder, uint64_t address, uint32_t *words, size_t count) {
    return machine_read_constants(machine_of(recorder), address, words, count);
}

static void name_code(void *recorder, uint64_t address, char *text, size_t size) {
    CodeAddress code = recorder_locate(recorder, address);
    snprintf(text, size, "%s", code_address_text(&code).text);
}

LiftTarget recorder_lift_target(Recorder *recorder) {
    return (LiftTarget){.graph = &recorder->recording->graph,
                        .tensors = &recorder->recording->tensors,
                        .formula = recorder->session.formula,
                        .program = {recorder, page_tags, bits_at, read_constants, name_code},
                        .may_spell_out = recorder->options->may_spell_out};
}

bool recorder_lift_buffers(Recorder *recorder, BufferPass pass, Error *error) {
    const Machine *machine = recorder->session.machine;
    AUTO_FREE MemoryRanges stored = {0};
    bool ok = pass == ADOPT_MIXED_BUFFERS ? machine_list_mixed_buffers(machine, &stored)
                                          : machine_list_buffers(machine, &stored);
    return ok ? lift_buffers(&recorder->target, pass, &stored, error) : error_no_memory(error);
}
