// A region's results in the memory and registers of a native run.
#pragma once

#include "check/compare.h"

// Runs to the end of a region, from the end of the one before. False, with no error, if the program
// goes elsewhere.
bool cells_run_to(Run *run, const Region *region, Error *error);

// Reads or writes numbers that lie side by side. False, with no error, for unmapped memory.
bool cells_transfer_run(TargetThread *thread, const CellRun *cells, void *numbers, bool writes,
                        Error *error);
// `by_tensor` has an entry for each tensor of the recording. Those with numbers are read or
// written.
bool cells_transfer(const Run *run, const Recording *recording, const Region *region,
                    const Observed *by_tensor, bool writes, Error *error);
// Runs to the model's end, and reads its outputs where they lie in memory, or replaces them. False,
// with no error, if the program does not come there.
bool cells_transfer_outputs(Run *run, const Recording *recording, const Observed *outputs,
                            bool writes, Error *error);
// Replaces all outputs in that way. The scores become those that the outputs' types can hold.
bool cells_put_scores(Run *run, const Recording *recording, double *scores, Error *error);
