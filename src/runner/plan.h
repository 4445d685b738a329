// What bin2onnx tells the runner, a small program that calls a compiled model in place of its
// runtime. The two are built together, so the format has no version.
//
//     runner PLAN OUT IN...   one inference: reads a file for each input, writes the outputs to OUT
//     runner PLAN OUT         writes a Survey to OUT
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

enum { PLAN_MAX_RANK = 12, PLAN_MAX_AREAS = 24, PLAN_MAX_HINTS = 32, SURVEY_MAX_ACCESSES = 256 };

// Why the runner has given up. Its last line on standard error has the details.
enum { RUNNER_BROKE = 1, RUNNER_CANNOT_LOAD = 10, RUNNER_CALL_FAILED };

typedef enum { CALL_PACKED, CALL_FFI, CALL_POINTERS } Convention;

typedef enum {
    AREA_TENSORS,
    AREA_WEIGHTS, // the file of weights
    AREA_SCRATCH, // a survey only measures it
} AreaKind;

typedef struct {
    AreaKind kind;
    uint64_t size; // 0 if a survey is to find it
} PlanArea;

// As in DLPack.
typedef struct {
    uint8_t code, bits;
    uint16_t lanes;
} DataType;

enum { DATA_INT, DATA_UINT, DATA_FLOAT };

typedef struct {
    uint64_t area, offset, size;
    DataType type;
    int32_t rank;
    int64_t dims[PLAN_MAX_RANK];
} PlanTensor;

typedef struct {
    uint64_t address; // as the symbol table has it
    uint64_t first_argument, argument_count;
    char name[64];
} PlanCall;

// The file goes on with the tensors and the calls, and then the numbers of the tensors that are
// arguments, inputs and outputs, each a uint64_t.
typedef struct {
    char library[PATH_MAX]; // empty if the code is linked into the runner
    char weights[PATH_MAX];
    Convention convention;
    uint64_t area_count, tensor_count, call_count, argument_count, input_count, output_count;
    PlanArea areas[PLAN_MAX_AREAS];
    uint64_t hint_count, hints[PLAN_MAX_HINTS]; // likely sizes of what a survey finds to be read
} PlanHeader;

typedef struct {
    uint64_t area, offset, size;
    bool is_written; // otherwise the results depend on it
} Access;

// How the code uses its areas. Accesses that are read are listed only for areas of unknown size.
typedef struct {
    bool has_crashed;      // even on zeros
    bool takes_integers;   // it has crashed on floats
    bool lacks_weights;    // the results depend on what follows the file of weights
    bool has_idle_weights; // and not on its last page
    bool has_more_accesses;
    uint64_t touched[PLAN_MAX_AREAS]; // in bytes, up to a page's end
    uint64_t access_count;
    Access accesses[SURVEY_MAX_ACCESSES];
} Survey;
