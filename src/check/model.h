// The check of the whole model: fresh input files in, the program's own outputs out.
#pragma once

#include "check/allowance.h"
#include "check/transcript.h"

// The last round stands in for the large operands of the calls' check, where that cannot reach.
enum { MODEL_ROUNDS_ALWAYS = 3, MODEL_ROUNDS };

// The outputs for one fresh input. A round starts zeroed but for its number. Its native run and its
// two evaluations do not depend on each other, and may be made at the same time.
typedef struct {
    int number;
    const InputTensors *inputs; // if given, it is evaluated on these and not on its own
    Observed *theirs;           // by output
    Observed
        *sought;   // if given, the run is lost unless it holds these somewhere at the model's end
    bool was_lost; // the program did not produce them
    bool has_written_nothing_else; // it has put them into files, and then exited
    double *ours[2];               // by Precision: all outputs, one after the other
    double *sizes;                 // of each of those elements, over several rounds
    Allowance allowance;
    // If given, a run that can stand in for one from outside goes on to its end.
    const Study *study;
    bool has_transcript;
    Transcript transcript;
} ModelRound;

// Whether the graph can be evaluated from its inputs to its outputs, having no placeholder.
bool model_is_whole(const Study *study, Evaluator *evaluator, bool *is_whole, Error *error);

bool model_round_run(ModelRound *round, const Study *study, Error *error);
// The same on inputs of the caller's choice. It sets `theirs` and `was_lost`.
bool model_round_run_on(ModelRound *round, const InputTensors *inputs, const Subject *subject,
                        const Recording *recording, Error *error);
// inputs_free is due in any case.
bool model_round_draw_inputs(const ModelRound *round, const Study *study, InputTensors *inputs,
                             Error *error);
bool model_round_evaluate(ModelRound *round, const Study *study, Evaluator *evaluator,
                          Precision precision, Error *error);
// Needs both evaluations and the run of each round. An element's own size is its largest in the
// first rounds and in the one that is judged.
bool model_rounds_judge(ModelRound *rounds, int count, const Study *study, Evaluator *evaluator,
                        Comparison *worst, Error *error);
void model_round_free(ModelRound *round, const Graph *graph);
