// The outputs of a program that writes its tensors to a file as they are.
#include "expr/types.h"
#include "record/recorder.h"
#include "shadow/bypass.h"
#include "support/bits.h"
#include "target/sinks.h"

bool recorder_note_copies(Recorder *recorder, Error *error) {
    Session *session = &recorder->session;
    if (session->activity.dynamic > 0)
        recorder->copy_starts.count = 0;
    if (!(session->pause.happened & (HAPPENED_CALL | HAPPENED_RETURN | HAPPENED_SYSCALL)))
        return true;
    uint64_t start = machine_take_lowest_move(session->machine);
    return start == UINT64_MAX || list_push(&recorder->copy_starts, start) ||
           error_no_memory(error);
}

// A stream collects several calls in its buffer, and each began a copy there.
static void mark_calls(const Recorder *recorder, MemoryRange piece, WrittenWord *words,
                       size_t count) {
    words[0].starts_call = true;
    for (size_t i = 0; piece.size <= BUFSIZ && i < recorder->copy_starts.count; i++) {
        uint64_t index = (recorder->copy_starts.items[i] - piece.address) / words->size;
        if (index < count)
            words[index].starts_call = true;
    }
}

// Whether the element's tensor has each number of another twice.
static bool is_of_doubled_tensor(const Recording *recording, Tag element) {
    const Graph *graph = &recording->graph;
    if (!tag_is_dynamic(element))
        return false;
    ValueId copies = recording_value_of(recording, element), id = copies;
    for (const Node *node; (node = graph_producer(graph, id)) && node->op != OP_CONCAT &&
                           (node_only_moves(node) || node->op == OP_RESIZE);) {
        id = node->inputs.items[0];
        if (2 * graph_size(graph, id) == graph_size(graph, copies))
            return true;
    }
    return false;
}

// A float that is widened keeps its tag in both words. If a region has ended since, each of the two
// has been lifted as a copy of it.
static bool holds_widened_floats(const Recording *recording, const Tag *tags, const uint32_t *bits,
                                 size_t count) {
    enum { NEW_BITS = (1 << 29) - 1 }; // that a double has beyond a float's
    bool has_pair = false;
    for (size_t k = 0; k + 1 < count; k += 2) {
        if (!tag_is_dynamic(tags[k] | tags[k + 1]))
            continue;
        if ((bits[k] & NEW_BITS) != 0 ||
            (tags[k] != tags[k + 1] && !is_of_doubled_tensor(recording, tags[k])))
            return false;
        has_pair |= bits[k] != bits[k + 1];
    }
    return has_pair;
}

// `offset` is where the piece goes in the file.
static bool note_piece(Recorder *recorder, int sink, uint64_t offset, MemoryRange piece,
                       Error *error) {
    Session *session = &recorder->session;
    size_t count = piece.address % 4 == 0 ? piece.size / 4 : 0;
    AUTO_FREE Tag *tags = array_new(Tag, count);
    AUTO_FREE uint32_t *bits = array_new(uint32_t, count);
    if (!tags || !bits)
        return error_no_memory(error);
    if (!machine_read_tags(session->machine, (MemoryRange){piece.address, 4 * count}, tags, error))
        return false;
    tensors_resolve_all(&recorder->recording->tensors, tags, count);
    size_t first = recorder->written.count;
    int region = (int)recorder->recording->regions.count;
    bool is_wide =
        (size_t)machine_read_bytes(session->machine, piece.address, bits, 4 * count) == 4 * count &&
        holds_widened_floats(recorder->recording, tags, bits, count);
    for (size_t k = 0, words; k < count; k += words) {
        words = 1 + (k + 1 < count &&
                     (is_wide ? tag_is_dynamic(tags[k])
                              : tags[k] == tags[k + 1] &&
                                    types_of(session->formula, tags[k]) == TYPE_FLOAT64));
        WrittenWord word = {offset + 4 * k, tags[k], sink, region, (uint8_t)(4 * words), false};
        if (!list_push(&recorder->written, word))
            return error_no_memory(error);
    }
    if (count > 0)
        mark_calls(recorder, piece, recorder->written.items + first,
                   recorder->written.count - first);
    return true;
}

bool recorder_note_write(Recorder *recorder, Error *error) {
    const Transfer *transfer = &recorder->session.transfer;
    int sink = sinks_find_file(target_sinks(recorder->session.run.target), transfer->file);
    uint64_t offset = transfer->offset;
    recorder->recording->writes_binary_file |=
        sink != NO_SINK && !sinks_hold_text(target_sinks(recorder->session.run.target), sink);
    for (int i = 0;
         sink != NO_SINK && !recorder->options->ignores_writes && i < transfer->piece_count;
         offset += transfer->pieces[i++].size)
        if (!note_piece(recorder, sink, offset, transfer->pieces[i], error))
            return false;
    recorder->copy_starts.count = 0;
    return true;
}

static int by_file_and_offset(const void *first, const void *second) {
    const WrittenWord *a = first;
    const WrittenWord *b = second;
    return a->sink != b->sink ? ORDER_OF(a->sink, b->sink) : ORDER_OF(a->offset, b->offset);
}

static bool is_computed_number(const Recording *recording, Tag tag) {
    if (!tag_is_dynamic(tag))
        return false;
    ValueId value = recording_value_of(recording, tag);
    int region = region_of(&recording->graph, value);
    return region != NO_REGION && is_in_network(recording, region) &&
           (!is_placeholder(&recording->graph, value) || recording->regions.items[region].is_layer);
}

// The size of the tensor that the first words are, whole and in any order; else 0.
static size_t whole_tensor_size(const Tensors *tensors, const WrittenWord *words, size_t count) {
    const Tensor *tensor = tag_is_dynamic(words[0].tag) ? tensor_of(tensors, words[0].tag) : NULL;
    if (!tensor || tensor->size > count)
        return 0;
    uint64_t total = 0;
    for (size_t i = 0; i < tensor->size; i++) {
        if (words[i].tag - tensor->first >= tensor->size)
            return 0;
        total += words[i].tag - tensor->first;
    }
    return total == (uint64_t)tensor->size * (tensor->size - 1) / 2 ? tensor->size : 0;
}

static bool add_output(Recorder *recorder, const WrittenWord *words, size_t count, Error *error) {
    Recording *recording = recorder->recording;
    AUTO_FREE Tag *table = array_new(Tag, count);
    bool ok = table;
    for (size_t i = 0; ok && i < count; i++) {
        table[i] = words[i].tag;
        OutputRun *run = list_last_or_null(&recording->output_runs);
        if (run && run->sink == words[i].sink && run->size == words[i].size &&
            run->offset + run->size * run->count == words[i].offset)
            run->count++;
        else
            ok = list_push(&recording->output_runs,
                           (OutputRun){words[i].sink, words[i].offset, 1, words[i].size});
        if (tag_is_dynamic(table[i]))
            recording->model_regions = (size_t)max_of((int64_t)recording->model_regions,
                                                      region_of_element(recording, table[i]) + 1);
    }
    recording->graph.region = (int)recording->model_regions - 1;
    ValueId value;
    ok = ok && lift_view(&recorder->target, table, count, &value, error);
    if (ok && words->size == sizeof(double) && graph_type(&recording->graph, value) == TYPE_FLOAT32)
        value = graph_add_node(&recording->graph, OP_CAST, &value, 1,
                               &(Attributes){.to = TYPE_FLOAT64});
    ok = ok && value != NO_VALUE && list_push(&recording->graph.outputs, value);
    return ok || error_no_memory(error);
}

static bool are_whole_tensors(const Tensors *tensors, const WrittenWord *words, size_t count) {
    bool is_whole = true;
    for (size_t i = 0, size; i < count && is_whole; i += size) {
        size = tag_is_dynamic(words[i].tag) ? whole_tensor_size(tensors, words + i, count - i) : 1;
        is_whole = size > 0;
    }
    return is_whole;
}

// Rather than a header's text or integers.
static bool is_ordinary_float(const Formula *formula, Tag constant) {
    return is_ordinary_number(float_of_bits(formula_bits(formula, constant)));
}

// The compiler may have folded some results, such as those of a Conv that see only padding.
static bool has_constant_results(const Formula *formula, const WrittenWord *words, size_t count) {
    for (size_t begin = 0, end; begin < count; begin = end + 1) {
        bool are_floats = true;
        for (end = begin; end < count && !tag_is_dynamic(words[end].tag); end++)
            are_floats &= is_ordinary_float(formula, words[end].tag);
        bool is_within_call =
            begin > 0 && end < count && !words[end].starts_call && !words[begin].starts_call;
        if (end > begin && (are_floats || is_within_call))
            return true;
    }
    return false;
}

bool recorder_has_written_only_constants(const Recorder *recorder) {
    bool are_constant = recorder->recording->ending == ENDING_EXIT && recorder->written.count > 1 &&
                        recorder->recording->branches.count == 0;
    for (size_t i = 0; are_constant && i < recorder->written.count; i++) {
        Tag tag = recorder->written.items[i].tag;
        are_constant = !tag_is_dynamic(tag) && is_ordinary_float(recorder->session.formula, tag);
    }
    return are_constant;
}

// Tensors that one call writes from one buffer are one output, as a final Concat leaves them.
static size_t whole_output_size(const Tensors *tensors, const WrittenWord *words, size_t count) {
    size_t size = whole_tensor_size(tensors, words, count);
    for (size_t more = size; more > 0 && size < count && !words[size].starts_call; size += more)
        more = whole_tensor_size(tensors, words + size, count - size);
    return size;
}

static bool add_known_outputs(Recorder *recorder, const WrittenWord *words, size_t count,
                              Error *error) {
    const Interface *interface = recorder->options->interface;
    Graph *graph = &recorder->recording->graph;
    for (size_t i = 0, size; i < interface->output_count; i++, words += size, count -= size) {
        size = (size_t)shape_size(&interface->output_shapes[i]);
        if (size > count)
            return error_set(error, ERROR_PROGRAM, "the model has not produced all its outputs");
        if (!add_output(recorder, words, size, error))
            return false;
        ValueId *output = list_last(&graph->outputs);
        if (interface->output_shapes[i].rank > 1 &&
            (*output = graph_add_reshape(graph, *output, interface->output_shapes[i])) == NO_VALUE)
            return error_set(error, graph->error.kind, "%s", graph->error.message);
    }
    return true;
}

// Constants around whole tensors are as a rule a file's header. Among broken ones they are part of
// the output.
static bool add_outputs_of_file(Recorder *recorder, const WrittenWord *words, size_t count,
                                Error *error) {
    const Tensors *tensors = &recorder->recording->tensors;
    bool is_whole = are_whole_tensors(tensors, words, count) &&
                    !has_constant_results(recorder->session.formula, words, count);
    for (size_t i = 0, size; i < count; i += size) {
        size = whole_output_size(tensors, words + i, count - i);
        if (size == 0 && is_whole) {
            size = 1;
            continue;
        }
        size = is_whole ? size : count;
        if (!add_output(recorder, words + i, size, error))
            return false;
    }
    return true;
}

bool recorder_add_written_outputs(Recorder *recorder, int *last_write, Error *error) {
    WrittenWord *words = recorder->written.items;
    size_t count = 0;
    for (size_t i = 0; i < recorder->written.count; i++)
        if (recorder->recording->networks.count == 1 ||
            is_computed_number(recorder->recording, words[i].tag))
            words[count++] = words[i];
    array_sort(words, count, sizeof *words, by_file_and_offset);
    for (size_t begin = 0, end; begin < count; begin = end) {
        bool has_numbers = false;
        bool is_text =
            !recorder->options->interface &&
            sinks_hold_text(target_sinks(recorder->session.run.target), words[begin].sink);
        for (end = begin; end < count && words[end].sink == words[begin].sink; end++) {
            if (!is_text && is_computed_number(recorder->recording, words[end].tag)) {
                has_numbers = true;
                *last_write = (int)max_of(*last_write, words[end].region);
            }
        }
        // A program that goes on may still have the rest in a buffer.
        has_numbers &= recorder->recording->ending == ENDING_EXIT ||
                       are_whole_tensors(&recorder->recording->tensors, words + begin, end - begin);
        if (has_numbers &&
            !(recorder->options->interface ? add_known_outputs : add_outputs_of_file)(
                recorder, words + begin, end - begin, error))
            return false;
    }
    return true;
}
