// Compares further runs with those whose numbers have been explained.
#pragma once

#include "check/explanation.h"

// The explained runs, in each of which all frames of the input were alike.
typedef struct {
    const Transcript *transcripts;   // RUNS of them
    const Explanation *explanations; // by sink
    size_t sink_count;
} Baseline;

// Of a run whose frames are the explained inputs in the script's order. `sample_frames` is how
// many the explained runs had. Returns the first frame whose results are not those that its input
// gave there, from 1, or else 0.
size_t sequence_find_stray_frame(const Baseline *baseline, size_t sample_frames,
                                 const Script *script, const Transcript *transcript);
// Of a run on the first input. It may show fewer numbers, as when it only says that it is unsure.
bool sequence_has_same_outputs(const Baseline *baseline, const Transcript *transcript,
                               bool only_listed);
// Of two runs on frames of the first input. In the second, a counter has seemed to reach its bound.
// That one may show more, such as its progress, or end early.
bool sequence_has_same_frames(const Baseline *baseline, const Transcript *plain,
                              const Transcript *forced);
