// The folder of `--torch`. It is made if need be, and only our own two files in it are replaced.
#pragma once

#include <limits.h>

#include "graph/graph.h"

typedef struct {
    const char *path;
    char code[PATH_MAX], weights[PATH_MAX];
} TorchFolder;

bool torch_folder_name(TorchFolder *folder, const char *path, Error *error);
// Whether it could be written. Changes nothing.
bool torch_folder_check(const TorchFolder *folder, Error *error);
bool torch_folder_stage(const TorchFolder *folder, const Graph *graph, Error *error);
