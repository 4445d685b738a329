// Follows a program from its last inference to its exit, when there are too many to interpret.
//
// Each time that the next inference begins, the real process runs on until it comes to new code,
// which as a rule is the end of the loop. All inferences give the same bits, so the input and the
// results still have their tags there.
#include "record/recorder.h"
#include "shadow/bypass.h"

bool recorder_note_benchmark(Recorder *recorder) {
    Benchmark *benchmark = &recorder->benchmark;
    const Recording *recording = recorder->recording;
    size_t model_regions = recorder->options->benchmark_regions;
    if (model_regions == 0 || recording->regions.count < model_regions ||
        benchmark->forward.old_blocks > 0)
        return true;
    const Pause *pause = &recorder->session.pause;
    bool has_results = benchmark->forward.loop_stack != 0;
    if (pause->thread == recorder->session.run.thread &&
        pause->stack > benchmark->forward.loop_stack)
        benchmark->forward.loop_stack = pause->stack;
    const Region *last = &recording->regions.items[model_regions - 1];
    for (CellReader cell = cell_reader(&last->runs, &last->cells);
         !has_results && cell_reader_next(&cell);) {
        for (uint64_t done = 0; !cell.is_leftover && done < cell.run->size; done += 4) {
            KeptWord word = {.place = cell.place + done, .tag = cell.tag};
            if (machine_read_bytes(recorder->session.machine, word.place, &word.bits, 4) == 4 &&
                !list_push(&benchmark->results, word))
                return false;
        }
    }
    return true;
}

// The start of the next inference may have cleared them, or used their place for something else.
static bool restore_results(Recorder *recorder, Error *error) {
    Machine *machine = recorder->session.machine;
    FOR_EACH (const KeptWord *, word, &recorder->benchmark.results) {
        uint32_t bits;
        if (machine_read_bytes(machine, word->place, &bits, 4) == 4 && bits == word->bits &&
            !machine_tag_range(machine, (MemoryRange){word->place, 4}, word->tag, error))
            return false;
    }
    return true;
}

bool recorder_skip_inferences(Recorder *recorder, Error *error) {
    if (!recorder_forget_formulas(recorder, error) ||
        !machine_fast_forward(recorder->session.machine, &recorder->benchmark.forward, error) ||
        !restore_results(recorder, error))
        return false;
    recorder->watch.ending = ENDING_NONE;
    recorder->watch.next_node = 0;
    recorder->formatter_stack = 0;
    return true;
}
