#include "classify/predictions.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "classify/features.h"
#include "isa/walk.h"
#include "support/parallel.h"

typedef struct {
    const Layout *layout;
    Functions functions;
    Member *members;
    Prediction *predictions; // one for each function
    FILE *dump;
    atomic_bool has_failed;
} Work;

static void dump_members(const Work *work, size_t leader) {
    fputs("{\"members\": [", work->dump);
    for (ptrdiff_t at = (ptrdiff_t)leader; at != NO_MEMBER; at = work->members[at].next) {
        const Function *function = &work->functions.list.items[at];
        fprintf(work->dump, "%s{\"address\": %" PRIu64 ", \"mnemonics\": \"",
                (size_t)at == leader ? "" : ", ", work->predictions[at].address);
        for (Walk walk = walk_start(function->extent, function->begin, function->end);
             walk_step(&walk);)
            if (walk.effect.op != EFFECT_PADDING)
                fprintf(work->dump, "%s ", walk.effect.name);
        fputs("\"}", work->dump);
    }
}

static void dump_group(const Work *work, size_t leader, const Tally *tally) {
    const Probabilities *probabilities = &work->predictions[leader].probabilities;
    dump_members(work, leader);
    fputs("], \"features\": [", work->dump);
    for (size_t i = 0, done = 0; i < tally->counts.capacity; i++)
        if (tally->counts.entries[i].used)
            fprintf(work->dump, "%s[%" PRIu64 ", %" PRIu64 "]", done++ ? ", " : "",
                    tally->counts.entries[i].key, tally->counts.entries[i].value.number);
    fputs("], \"labels\": {", work->dump);
    for (Label label = 0; label < LABEL_COUNT; label++)
        fprintf(work->dump, "%s\"%s\": %.7g", label ? ", " : "", label_name(label),
                probabilities->labels[label]);
    fputs("}, \"makers\": {", work->dump);
    for (Maker maker = 0; maker < MAKER_COUNT; maker++)
        fprintf(work->dump, "%s\"%s\": %.7g", maker ? ", " : "", MAKERS[maker].title,
                probabilities->makers[maker]);
    fputs("}}\n", work->dump);
}

static void predict(void *context, size_t index, int worker) {
    (void)worker;
    Work *work = context;
    Tally tally = {0};
    if (work->members[index].role != ROLE_LEADER ||
        work->predictions[index].probabilities.makers[MAKER_NONE] > 0)
        return;
    if (!features_count(work->layout, &work->functions, work->members, index, &tally,
                        &work->predictions[index].extensions))
        work->has_failed = true;
    work->predictions[index].probabilities = network_run(&tally);
    if (work->dump)
        dump_group(work, index, &tally);
    map_free(&tally.counts);
}

static bool add_functions(Predictions *predictions, Work *work, const char *file) {
    size_t first = predictions->count;
    for (size_t i = 0; i < work->functions.list.count; i++) {
        const Function *function = &work->functions.list.items[i];
        const Extent *extent = function->extent;
        if (!list_push(predictions,
                       (Prediction){file, work->layout->image->is_object ? extent->name : NULL,
                                    function->begin - extent->address + extent->shown_address,
                                    function->end - function->begin, work->members[i].role,
                                    .leader = first + work->members[i].leader}))
            return false;
    }
    for (size_t i = first; i < predictions->count; i++) {
        Prediction *leader = &predictions->items[predictions->items[i].leader];
        leader->has_arithmetic |= work->functions.list.items[i - first].has_arithmetic;
        leader->group_size += predictions->items[i].size;
    }
    work->predictions = predictions->count > 0 ? predictions->items + first : NULL;
    return true;
}

size_t predictions_leader_at(const Predictions *predictions, size_t first, uint64_t address) {
    for (size_t i = first; i < predictions->count; i++)
        if (address - predictions->items[i].address < predictions->items[i].size)
            return predictions->items[i].leader;
    return SIZE_MAX;
}

// Classifying all of a large engine would take seconds, though only the code that ran is asked
// about.
static void pass_over_unwanted(Predictions *predictions, size_t first,
                               const PredictOptions *options) {
    enum { MANY_FUNCTIONS = 1000 };
    if (options->address_count == 0 || predictions->count - first < MANY_FUNCTIONS)
        return;
    for (size_t i = first; i < predictions->count; i++)
        predictions->items[i].probabilities.makers[MAKER_NONE] = 1;
    for (size_t i = 0; i < options->address_count; i++) {
        size_t leader = predictions_leader_at(predictions, first, options->addresses[i]);
        if (leader != SIZE_MAX)
            predictions->items[leader].probabilities.makers[MAKER_NONE] = 0;
    }
}

bool predictions_add(Predictions *predictions, const Layout *layout, const char *file,
                     const PredictOptions *options, Error *error) {
    if (!network_is_sound())
        return error_set(error, ERROR_INTERNAL, "the classifier's weights do not fit its code");
    Work work = {.layout = layout, .dump = options->dump};
    size_t first = predictions->count;
    bool ok = functions_find(layout, &work.functions, error) &&
              (work.members = groups_find(layout, &work.functions)) &&
              add_functions(predictions, &work, file);
    if (ok) {
        pass_over_unwanted(predictions, first, options);
        parallel_run(work.dump ? 1 : options->jobs, work.functions.list.count, predict, &work);
    }
    free(work.members);
    functions_free(&work.functions);
    return (ok && !work.has_failed) || error_no_memory(error);
}

// A kernel has at least one label.
static void label_kernel(Prediction *prediction) {
    const float *probabilities = prediction->probabilities.labels;
    Label likeliest = 0;
    for (Label label = 0; label < LABEL_COUNT; label++)
        likeliest = probabilities[label] > probabilities[likeliest] ? label : likeliest;
    prediction->confidence = 1 - prediction->probabilities.makers[MAKER_NONE];
    for (Label label = 0; label < LABEL_COUNT; label++) {
        bool has_it = probabilities[label] > 0.5F || label == likeliest;
        prediction->labels |= (Labels)has_it << label;
        prediction->confidence *= has_it ? probabilities[label] : 1 - probabilities[label];
    }
}

void predictions_label(Predictions *predictions, Maker maker) {
    FOR_EACH (Prediction *, prediction, predictions) {
        if (prediction->role != ROLE_LEADER)
            continue;
        prediction->confidence = prediction->probabilities.makers[MAKER_NONE];
        if (maker != MAKER_NONE && prediction->confidence < 0.5F)
            label_kernel(prediction);
    }
    FOR_EACH (Prediction *, prediction, predictions)
        prediction->confidence = predictions->items[prediction->leader].confidence;
}
