// Which of the files that a program reads, and of the buffers that it fills, may be inputs.
#pragma once

#include "discover/scout.h"

// The program with no inputs yet.
Subject inputs_none(const Program *program, const Observation *observation);
// All of a file that follows its header, or all of a buffer.
Input inputs_whole(const DataFile *file);
// Adds a whole file or buffer, in the order of their first reads. False if there is no room.
bool inputs_add(const Observation *observation, Subject *subject, const DataFile *file);
// Adds the files that the user has named, in that order.
bool inputs_add_named(Observation *observation, const char *const *paths, size_t count,
                      Subject *subject, Error *error);
bool inputs_include(const Subject *subject, const DataFile *file);

// Whether the file is worth a recording before the first layer has been scouted.
bool inputs_is_likely(const Observation *observation, const DataFile *file);
// Whether the program branches on the subject's input before it computes with it, as a decoder
// does.
bool inputs_are_parsed(const Subject *subject, bool *is_parsed, Error *error);
enum { MAX_ANCHORS = 3 };
// The files from whose first read on the scout should look, in turn. The last is NULL, for the
// program's start. Returns their number.
size_t inputs_list_anchors(const Observation *observation, const DataFile **anchors);
// Scouts a program that has no inputs yet. If its first layer takes a copy of a part of a parsed
// file, that factor is the copy.
bool inputs_scout(Observation *observation, const Subject *base, const DataFile *anchor,
                  FirstLayer *layer, Error *error);
// The factor of the first layer that is more likely the input than the weights.
const Factor *inputs_likelier_factor(const Observation *observation, const FirstLayer *layer);
// Sets `file` to the input of a layer that none of the known inputs reaches, or to NULL.
// `has_other_data` is the recording's. first_layer_free is due in any case.
bool inputs_find_further(Observation *observation, const Subject *known, bool has_other_data,
                         FirstLayer *layer, DataFile **file, Error *error);
// The error for a program that has exited with a status other than 0.
bool inputs_blame_exit(const Observation *observation, Error *error);
