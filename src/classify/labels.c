#include "classify/labels.h"

#include <stdio.h>

const MakerNames MAKERS[MAKER_COUNT] = {
    [MAKER_NONE] = {NULL, NULL, "none"},
    [MAKER_TVM_O0] = {"tvm", "O0", "TVM -O0"},
    [MAKER_TVM_O3] = {"tvm", "O3", "TVM -O3"},
    [MAKER_GLOW] = {"glow", NULL, "Glow"},
    [MAKER_NNFUSION] = {"nnfusion", NULL, "NNFusion"},
};

const char *label_name(Label label) {
#define LABEL_NAME(id, name) name,
    static const char *const NAMES[] = {FOR_EACH_LABEL(LABEL_NAME)};
    return NAMES[label];
}

LabelsText labels_text(Labels labels) {
    LabelsText result = {""};
    size_t length = 0;
    for (Label label = 0; label < LABEL_COUNT; label++)
        if (labels >> label & 1)
            length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%s",
                                       length ? ", " : "", label_name(label));
    return result;
}
