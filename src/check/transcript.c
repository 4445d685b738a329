#include "check/transcript.h"

#include <string.h>

#include "check/cells.h"
#include "check/tokens.h"
#include "support/bits.h"
#include "support/text.h"
#include "target/sinks.h"

// A program that does not exit is ended after this many writes. One that was still computing, and
// had written nothing, gets longer than it had at first, as it may be a long benchmark.
enum { ENOUGH_WRITES = 16, PATIENCE_FACTOR = 3 };

static bool is_used(const Graph *graph, ValueId id) {
    FOR_EACH (const Node *, node, &graph->nodes)
        for (size_t k = 0; k < node->inputs.count; k++)
            if (node->inputs.items[k] == id)
                return true;
    return false;
}

// What lies before the first input that a layer uses is a header, of the file or of each frame.
FrameLayout frame_layout(const Subject *subject, const Graph *graph, const DataFile *file) {
    uint64_t begin = UINT64_MAX;
    uint64_t end = 0;
    for (size_t i = 0; i < subject->input_count; i++) {
        const Input *input = &subject->inputs[i];
        if (input->file != file)
            continue;
        end = input->offset + input->size;
        if (input->offset < begin && is_used(graph, graph->inputs.items[i]))
            begin = input->offset;
    }
    begin = begin < end && (file->bytes.count - begin) % (end - begin) == 0 ? begin : file->header;
    uint64_t size = end - begin;
    uint64_t all = file->bytes.count - begin;
    return (FrameLayout){begin, size, size > 0 && all % size == 0 ? all / size : 0};
}

// `copy` is the sample's description, and gets bytes of its own.
static bool write_file(DataFile *copy, const DataFile *file, const Study *study,
                       const Script *script) {
    const Graph *graph = &study->recording->graph;
    FrameLayout layout = frame_layout(study->subject, graph, file);
    size_t frames = script->order ? script->frame_count : layout.count;
    size_t size = frames ? layout.begin + frames * layout.size : file->bytes.count;
    uint8_t *bytes = malloc((size_t)max_of((int64_t)size, (int64_t)file->bytes.count));
    copy->bytes.items = bytes;
    copy->bytes.count = size;
    if (!bytes)
        return false;
    memcpy(bytes, file->bytes.items, file->bytes.count);
    // The inputs always go to the first frame's place, so the first frame comes last.
    for (size_t frame = frames ? frames : 1; frame-- > 0;) {
        inputs_encode(&script->inputs[script->order ? script->order[frame] : 0], study->subject,
                      file, bytes);
        memmove(bytes + layout.begin + frame * layout.size, bytes + layout.begin, layout.size);
    }
    for (size_t i = layout.begin + layout.size; script->changes_rest && !frames && i < size; i++)
        bytes[i] ^= 0x15;
    if (script->changes_header && file->header > 0)
        bytes[file->header - 1] ^= 0x15;
    return true;
}

// The subject with other files in place of the sample's.
typedef struct {
    Subject subject;
    DataFile files[MAX_INPUTS];
    size_t file_count;
} Variant;

static bool make_variant(Variant *variant, const Study *study, const Script *script) {
    const Subject *subject = study->subject;
    bool is_buffer = subject->inputs[0].file->address;
    bool needs_addresses = script->forced || script->counters || script->intervention.apply;
    variant->subject = *subject;
    variant->subject.run_kind = needs_addresses                         ? RUN_REPEATABLE
                                : is_buffer || subject->state_count > 0 ? RUN_FRESH
                                                                        : RUN_PLAIN;
    if (script->decoded)
        subject_replace_decoded(&variant->subject, script->decoded);
    for (size_t i = 0; !is_buffer && i + subject->state_count < subject->input_count; i++) {
        const DataFile *file = subject->inputs[i].file;
        if (i == 0 || file != subject->inputs[i - 1].file) {
            variant->files[variant->file_count] = *file;
            if (!write_file(&variant->files[variant->file_count++], file, study, script))
                return false;
        }
        variant->subject.inputs[i].file = &variant->files[variant->file_count - 1];
        if (file == subject->standard_input)
            variant->subject.standard_input = variant->subject.inputs[i].file;
    }
    return true;
}

// False if the program does not come to the branch.
static bool force_branch(Run *run, const Recording *recording, const Branch *branch, Error *error) {
    for (size_t i = 0; i < recording->model_regions; i++)
        if (!cells_run_to(run, &recording->regions.items[i], error))
            return false;
    Stop stop;
    Registers registers;
    if (!target_get_registers(run->thread, &registers, error) ||
        (registers.rip != branch->address &&
         (!target_run_to(run->thread, branch->address, 1, &stop, error) ||
          stop.kind != STOP_BREAKPOINT || !target_get_registers(run->thread, &registers, error))))
        return false;
    registers.rip = branch->other_side;
    return target_set_registers(run->thread, &registers, error);
}

// The breakpoint goes when it is hit, and can come back once the thread is past it.
static bool renew_state(Run *run, const Subject *subject, const Script *script, size_t frame,
                        Error *error) {
    const InputTensors *inputs =
        &script->inputs[script->order && frame < script->frame_count ? script->order[frame] : 0];
    return run_put_state(run, subject, inputs->numbers, error) &&
           target_step(run->thread, false, &(Stop){0}, error) &&
           (target_plant(run->thread, subject_frame_start(subject)->address) ||
            error_no_memory(error));
}

static bool is_at_frame_start(const Subject *subject, const Stop *stop) {
    Registers registers;
    return subject->state_count > 0 && stop->kind == STOP_BREAKPOINT &&
           target_get_registers(stop->thread, &registers, &(Error){0}) &&
           registers.rip == subject_frame_start(subject)->address;
}

// `frame` is the next that begins.
static bool run_to_end(Transcript *transcript, Run *run, const Study *study, const Script *script,
                       size_t frame, Error *error) {
    const Observation *observation = study->observation;
    const Subject *subject = study->subject;
    Counters *counters = script->counters;
    if (subject->state_count > 0 &&
        !target_plant(run->thread, subject_frame_start(subject)->address))
        return error_no_memory(error);
    size_t writes_left = (size_t)min_of((int64_t)observation->write_count, ENOUGH_WRITES);
    if (observation->was_cut_short)
        target_end_after(run->target, PATIENCE_FACTOR * observation->seconds);
    if (counters && !counters_plant(counters, run, error))
        return false;
    for (Stop stop; target_run(run->target, &stop, error);) {
        if (is_at_frame_start(subject, &stop)) {
            if (!renew_state(run, subject, script, frame++, error))
                return false;
            continue;
        }
        if (counters && !counters_follow(counters, run, &stop, error))
            return false;
        transcript->has_met_breakpoint |= stop.kind == STOP_BREAKPOINT;
        Transfer transfer;
        bool has_enough = observation->was_cut_short && stop.kind == STOP_SYSCALL &&
                          writes_left > 0 &&
                          transfer_describe(stop.thread, &stop.syscall, &transfer) &&
                          !transfer.is_read && transfer.is_regular && --writes_left == 0;
        transcript->was_cut_short = has_enough || target_was_ended(run->target);
        if (transcript->was_cut_short)
            return true;
        if (stop.kind == STOP_EXITED) {
            transcript->has_failed = stop.exit_status != observation->exit_status;
            return true;
        }
    }
    return false;
}

// A program that never exits may never come to the place that the intervention waits for.
static bool intervene(const Intervention *intervention, Run *run, const Observation *observation,
                      Error *error) {
    if (intervention->apply && observation->was_cut_short)
        target_end_after(run->target, PATIENCE_FACTOR * observation->seconds);
    return !intervention->apply || intervention->apply(intervention->context, run, error);
}

// The type of the output that the run belongs to, or of the first one for NULL.
static ElementType output_run_type(const Recording *recording, const OutputRun *run) {
    const Graph *graph = &recording->graph;
    int64_t before = 0;
    for (const OutputRun *earlier = recording->output_runs.items; run && earlier < run; earlier++)
        before += (int64_t)earlier->count;
    const ValueId *output = graph->outputs.items;
    while ((before -= shape_size(&graph_value(graph, *output)->shape)) >= 0)
        output++;
    return graph_type(graph, *output);
}

static const OutputRun *first_output_in(const Recording *recording, int sink) {
    FOR_EACH (const OutputRun *, output, &recording->output_runs)
        if (output->sink == sink)
            return output;
    return NULL;
}

static bool read_channel(Channel *channel, const Sinks *sinks, int sink,
                         const Recording *recording) {
    const char *path = sinks->files.items[sink].path;
    snprintf(channel->name, sizeof channel->name, "%s",
             sink == SINK_STANDARD_OUTPUT  ? "standard output"
             : sink == SINK_STANDARD_ERROR ? "standard error"
                                           : strrchr(path, '/') + 1);
    text_make_printable(channel->name);
    channel->is_diagnostic = sink == SINK_STANDARD_ERROR || strcmp(path, "/dev/null") == 0;
    size_t size = sinks_length(sinks, sink);
    AUTO_FREE char *bytes = array_new(char, size + 1);
    if (!bytes || !sinks_read(sinks, sink, 0, bytes, size))
        return false;
    const OutputRun *output = first_output_in(recording, sink);
    channel->is_binary = output || memchr(bytes, '\0', size) ||
                         (sink > SINK_STANDARD_ERROR && !sinks_hold_text(sinks, sink));
    // A header of odd length comes first as a rule.
    ElementType type = output_run_type(recording, output);
    size_t phase = (output ? output->offset : size) % type_size(type);
    return channel->is_binary ? tokens_of_binary((uint8_t *)bytes, size, type, phase, channel)
                              : tokens_of_text(bytes, channel);
}

static bool read_channels(Transcript *transcript, const Sinks *sinks, const Recording *recording) {
    bool ok = true;
    for (size_t i = 0; ok && i < sinks->files.count; i++)
        ok = list_push(&transcript->channels, (Channel){0}) &&
             read_channel(list_last(&transcript->channels), sinks, (int)i, recording);
    return ok;
}

bool transcript_take(Transcript *transcript, const Study *study, const Script *script,
                     Error *error) {
    *transcript = (Transcript){0};
    const Recording *recording = study->recording;
    Variant variant = {0};
    bool is_buffer = study->subject->inputs[0].file->address;
    bool ok = make_variant(&variant, study, script) || error_no_memory(error);
    bool has_state = study->subject->state_count > 0 && !script->lets_state_run;
    // Unless it is taken further, the run is still at the first frame's start when it goes on.
    size_t frame = script->forced || script->intervention.apply;
    Run run = {.other_input = -1};
    Error problem = {0};
    bool has_run =
        ok &&
        run_start(&run, &variant.subject, is_buffer ? script->inputs->numbers : NULL, &problem) &&
        (!has_state ||
         (run_to_frame_start(&run, &variant.subject, true, &problem) &&
          run_put_state(&run, &variant.subject,
                        script->inputs[script->order ? script->order[0] : 0].numbers, &problem))) &&
        (!script->forced || force_branch(&run, recording, script->forced, &problem)) &&
        intervene(&script->intervention, &run, study->observation, &problem) &&
        run_to_end(transcript, &run, study, script, frame, &problem);
    transcript->has_crashed = !has_run;
    transcript->has_failed |= !has_run;
    if (problem.kind != ERROR_NONE && problem.kind != ERROR_PROGRAM)
        ok = error_set(error, problem.kind, "%s", problem.message);
    ok = ok && (!has_run || read_channels(transcript, target_sinks(run.target), recording) ||
                error_no_memory(error));
    run_end(&run);
    for (size_t i = 0; i < variant.file_count; i++)
        free(variant.files[i].bytes.items);
    return ok;
}

bool transcript_finish(Transcript *transcript, const Study *study, Run *run) {
    *transcript = (Transcript){0};
    transcript->has_crashed = !run_to_end(transcript, run, study, &(Script){0}, 0, &(Error){0});
    transcript->has_failed |= transcript->has_crashed;
    return transcript->has_crashed ||
           read_channels(transcript, target_sinks(run->target), study->recording);
}

const Channel *transcript_channel(const Transcript *transcript, size_t sink) {
    static const Channel EMPTY;
    return sink < transcript->channels.count ? &transcript->channels.items[sink] : &EMPTY;
}

void transcript_free(Transcript *transcript) {
    FOR_EACH (Channel *, channel, &transcript->channels) {
        list_free(&channel->tokens);
        list_free(&channel->words);
    }
    list_free(&transcript->channels);
}
