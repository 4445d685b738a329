// Takes back the latest region: to run it again with another tactic, or because time has run out.
#include "record/recorder.h"

void recorder_mark_region(Recorder *recorder) {
    const Recording *recording = recorder->recording;
    recorder->mark =
        (RegionMark){recording->graph.nodes.count, recording->graph.values.count,
                     recording->regions.count, recording->branches.count, recording->tensors};
}

void recorder_drop_region(Recorder *recorder) {
    const RegionMark *mark = &recorder->mark;
    Recording *recording = recorder->recording;
    Graph *graph = &recording->graph;
    for (; graph->nodes.count > mark->nodes; graph->nodes.count--)
        list_free(&list_last(&graph->nodes)->inputs);
    for (; graph->values.count > mark->values; graph->values.count--)
        free(list_last(&graph->values)->data);
    for (; recording->regions.count > mark->regions; recording->regions.count--)
        region_free(list_last(&recording->regions));
    recording->branches.count = mark->branches;
    tensors_truncate(&recording->tensors, &mark->tensors);
}
