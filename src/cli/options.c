#include "cli/options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "host/files.h"
#include "support/parallel.h"
#include "target/memory_use.h"

enum { DEFAULT_TIMEOUT_SECONDS = 1800, DEFAULT_MAX_SECONDS = 4 * 3600, MOST_SECONDS = 1000000000 };
enum { REPORT = 256, INPUT, INPUT_SHAPE, NETWORK, TIMEOUT, ENV, JOBS, LIFT, DUMP, VERSION };
enum { ENTRY = VERSION + 1, OUTPUT_SHAPE, JSON, MEMORY, ALLOW_READ, NO_SANDBOX, HTML, TORCH };
enum { COUNTEREXAMPLE = TORCH + 1, MAX_TIME, NETWORK_ONLY };

static const char *const DUMP_NAMES[DUMP_COUNT] = {
    "loops",    "remedies", "regions", "samples", "lifted",  "rules",   "graph",
    "formulas", "checks",   "runs",    "pace",    "timings", "features"};

static const struct option LONG_OPTIONS[] = {
    {"output", required_argument, NULL, 'o'},
    {"report", required_argument, NULL, REPORT},
    {"html", required_argument, NULL, HTML},
    {"torch", required_argument, NULL, TORCH},
    {"input", required_argument, NULL, INPUT},
    {"input-shape", required_argument, NULL, INPUT_SHAPE},
    {"output-shape", required_argument, NULL, OUTPUT_SHAPE},
    {"entry", required_argument, NULL, ENTRY},
    {"json", no_argument, NULL, JSON},
    {"counterexample", required_argument, NULL, COUNTEREXAMPLE},
    {"network", required_argument, NULL, NETWORK},
    {"network-only", no_argument, NULL, NETWORK_ONLY},
    {"timeout", required_argument, NULL, TIMEOUT},
    {"max-time", required_argument, NULL, MAX_TIME},
    {"memory", required_argument, NULL, MEMORY},
    {"allow-read", required_argument, NULL, ALLOW_READ},
    {"no-sandbox", no_argument, NULL, NO_SANDBOX},
    {"env", required_argument, NULL, ENV},
    {"jobs", required_argument, NULL, JOBS},
    {"lift", required_argument, NULL, LIFT},
    {"dump", required_argument, NULL, DUMP},
    {"quiet", no_argument, NULL, 'q'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, VERSION},
    {0},
};

void options_print_help(FILE *out) {
    fprintf(
        out,
        "usage: bin2onnx decompile [OPTION...] (-- PROGRAM [ARG...] | FILE...)\n"
        "       bin2onnx verify MODEL.onnx [OPTION...] (-- PROGRAM [ARG...] | FILE...)\n"
        "       bin2onnx inspect [--json] FILE\n"
        "\n"
        "decompile runs x86-64 code that a deep-learning compiler made, recovers its model as "
        "ONNX,\n"
        "and checks the model against the code. PROGRAM must get as far as one inference. FILE is\n"
        "a TVM library or archive, a Glow bundle, or another library or object file.\n"
        "verify says whether the code implements MODEL.onnx, or where it first differs.\n"
        "inspect names the compiler and the operators of each kernel, and never runs FILE.\n"
        "\n"
        "  -o, --output FILE     where the model goes (default: the code's name plus .onnx)\n"
        "  --report FILE         also write a JSON report on each call\n"
        "  --html FILE           also write a page with the graph and each layer\n"
        "  --torch DIR           also write the model for PyTorch: model.py, model.safetensors\n"
        "  --input FILE          the file that is the model's input, if PROGRAM reads several;\n"
        "                        once for each input\n"
        "  --input-shape SHAPE   such as 1x3x224x224, in place of the inferred shape; once for\n"
        "                        each input\n"
        "  --entry SYMBOL        the function of FILE to call, with a pointer for each input\n"
        "                        and output; needs --input-shape\n"
        "  --output-shape SHAPE  where FILE does not give it; once for each output\n"
        "  --json                verify, inspect: print the result as JSON\n"
        "  --counterexample FILE verify: save the input on which the binary differs from the\n"
        "                        model\n"
        "  --network N           which network to recover, if PROGRAM runs several\n"
        "  --network-only        leave out the steps before the first layer and after the last\n"
        "  --env NAME=VALUE      set a variable for PROGRAM\n"
        "  --max-time SECONDS    the limit on the whole job, after which the model so far is\n"
        "                        written (default: %d)\n"
        "  --timeout SECONDS     the limit on each run of PROGRAM (default: %d)\n"
        "  --memory SIZE         the limit on its memory, such as 500M or 8G (default: half of\n"
        "                        the machine's)\n"
        "  --allow-read PATH     let PROGRAM read this file or folder too\n"
        "  --no-sandbox          do not confine PROGRAM; only for one that you trust\n"
        "  --jobs N              how many threads to use (default: one for each processor)\n"
        "  --lift HOW            auto (default) probes large loops and interprets the rest;\n"
        "                        interpret probes nothing, and probe whatever it can\n"
        "  --dump STAGE          print each layer's formulas, each stage's timings, or an\n"
        "                        intermediate form: loops, remedies, regions, samples, lifted,\n"
        "                        rules, graph or checks; for inspect, features\n"
        "  -q, --quiet           print nothing but errors and dumps\n"
        "  -h, --help            print this text\n"
        "  --version             print the version\n"
        "\n"
        "Exit status: 0 recovered and verified; 1 partly recovered; 2 wrong usage or an\n"
        "unsupported file; 3 the program crashed, hit a limit or ran no network.\n"
        "For verify: 0 the same model; 1 a different one; 4 inconclusive.\n",
        DEFAULT_MAX_SECONDS, DEFAULT_TIMEOUT_SECONDS);
}

static bool parse_dump(const char *name, Options *options, Error *error) {
    for (int i = 0; i < DUMP_COUNT; i++)
        if (strcmp(name, DUMP_NAMES[i]) == 0)
            return options->dumps[i] = true;
    return error_set(
        error, ERROR_INPUT,
        "--dump takes loops, remedies, regions, samples, lifted, rules, graph, formulas, checks, "
        "runs, pace, timings or features, not '%s'",
        name);
}

static bool parse_seconds(const char *option, const char *text, double *seconds, Error *error) {
    char *end;
    *seconds = strtod(text, &end);
    return (!*end && *seconds > 0 && *seconds <= MOST_SECONDS) ||
           error_set(error, ERROR_INPUT, "%s takes a positive number of seconds, not '%s'", option,
                     text);
}

// Takes 512M, 1.5G, 2GB and 2GiB. All are powers of 1024.
static bool parse_memory(const char *text, Request *request, Error *error) {
    static const char UNITS[] = "KMGT";
    char *end;
    double bytes = strtod(text, &end);
    const char *unit = *end ? strchr(UNITS, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes = ldexp(bytes, 10 * (int)(unit - UNITS + 1));
        end += 1 + (end[1] == 'i');
    }
    end += toupper((unsigned char)*end) == 'B';
    if (*end || !(bytes >= 0x1p20 && bytes <= 0x1p60))
        return error_set(error, ERROR_INPUT,
                         "--memory takes a size of 1M or more, such as 500M or 8G, not '%s'", text);
    request->conditions.memory_bytes = (uint64_t)bytes;
    return true;
}

static bool parse_readable(char *path, Options *options, Error *error) {
    if (access(path, F_OK) != 0)
        return error_set(error, ERROR_INPUT, "--allow-read %s: %s", path, strerror(errno));
    return list_push(&options->readable, path) || error_no_memory(error);
}

static bool parse_network(const char *text, Request *request, Error *error) {
    char *end;
    long number = strtol(text, &end, 10);
    request->network = (size_t)number - 1;
    request->has_picked_network = true;
    return (!*end && number > 0) ||
           error_set(error, ERROR_INPUT, "--network takes a number from 1, not '%s'", text);
}

static bool parse_jobs(const char *text, Request *request, Error *error) {
    char *end;
    long number = strtol(text, &end, 10);
    request->probe.jobs = (int)number;
    return (!*end && number > 0 && number <= MAX_JOBS) ||
           error_set(error, ERROR_INPUT, "--jobs takes a number from 1 to %d, not '%s'", MAX_JOBS,
                     text);
}

static bool parse_lift(const char *name, Request *request, Error *error) {
    static const char *const NAMES[] = {
        [PROBE_LARGE_NESTS] = "auto", [PROBE_NOTHING] = "interpret", [PROBE_ALL_NESTS] = "probe"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (strcmp(name, NAMES[i]) == 0) {
            request->probe.probing = (Probing)i;
            return true;
        }
    }
    return error_set(error, ERROR_INPUT, "--lift takes auto, interpret or probe, not '%s'", name);
}

static bool parse_shape(const char *option, const char *text, Shape *shape, Error *error) {
    return shape_parse(text, shape) ||
           error_set(error, ERROR_INPUT, "%s takes sizes such as 1x3x224x224, not '%s'", option,
                     text);
}

static bool parse_option(int option, char *value, Options *options, Error *error) {
    Request *request = &options->request;
    if ((option == INPUT && request->input_count == MAX_INPUTS) ||
        (option == INPUT_SHAPE && request->shape_count == MAX_INPUTS))
        return error_set(error, ERROR_INPUT, "a model can have at most %d inputs", MAX_INPUTS);
    if (option == OUTPUT_SHAPE && request->output_shape_count == MAX_OUTPUT_SHAPES)
        return error_set(error, ERROR_INPUT, "--output-shape can be given at most %d times",
                         MAX_OUTPUT_SHAPES);
    switch (option) {
    case 'o': options->output = value; return true;
    case 'q': options->is_quiet = true; return true;
    case 'h': options->command = COMMAND_HELP; return true;
    case VERSION: options->command = COMMAND_VERSION; return true;
    case REPORT: options->report = value; return true;
    case HTML: options->html = value; return true;
    case COUNTEREXAMPLE: options->counterexample = value; return true;
    case TORCH: options->torch = value; return true;
    case INPUT: request->inputs[request->input_count++] = value; return true;
    case NETWORK: return parse_network(value, request, error);
    case NETWORK_ONLY: request->is_network_only = true; return true;
    case TIMEOUT:
        return parse_seconds("--timeout", value, &request->conditions.timeout_seconds, error);
    case MAX_TIME: return parse_seconds("--max-time", value, &request->max_seconds, error);
    case MEMORY: return parse_memory(value, request, error);
    case ALLOW_READ: return parse_readable(value, options, error);
    case NO_SANDBOX: request->conditions.is_confined = false; return true;
    case JOBS: return parse_jobs(value, request, error);
    case LIFT: return parse_lift(value, request, error);
    case DUMP: return parse_dump(value, options, error);
    case ENTRY: request->entry = value; return true;
    case JSON: options->prints_json = true; return true;
    case INPUT_SHAPE:
        return parse_shape("--input-shape", value, &request->shapes[request->shape_count++], error);
    case OUTPUT_SHAPE:
        return parse_shape("--output-shape", value,
                           &request->output_shapes[request->output_shape_count++], error);
    default:
        if (value[0] == '=' || !strchr(value, '='))
            return error_set(error, ERROR_INPUT, "--env takes NAME=VALUE, not '%s'", value);
        return list_push(&options->environment, value) || error_no_memory(error);
    }
}

static bool is_our_option(const char *word) {
    for (const struct option *option = LONG_OPTIONS; option->name; option++)
        if (strncmp(word, "--", 2) == 0 && strcmp(word + 2, option->name) == 0)
            return true;
    return strcmp(word, "-o") == 0;
}

// Without `--`, there is no telling whose they are.
static bool check_late_options(char **words, Error *error) {
    for (; *words; words++)
        if (is_our_option(*words))
            return error_set(error, ERROR_INPUT,
                             "options come before the program; if %s is the program's own, put -- "
                             "before the program",
                             *words);
    return true;
}

// Takes a word that is no option. It may begin the program's command line.
static bool take_word(char **word, bool follows_dashes, Options *options, Error *error) {
    Request *request = &options->request;
    if (options->command == COMMAND_VERIFY && !options->source && !follows_dashes) {
        options->source = *word;
        return true;
    }
    if (request->files.count > 0 || options->command == COMMAND_INSPECT ||
        (!follows_dashes && (request->entry || !files_is_program(*word))))
        return list_push(&request->files, *word) || error_no_memory(error);
    request->program = word;
    return follows_dashes || check_late_options(word, error);
}

static bool suits_inspect(int option, const char *value) {
    return option == -1 || option == 'h' || option == VERSION || option == JSON || option == JOBS ||
           (option == DUMP && strcmp(value, DUMP_NAMES[DUMP_FEATURES]) == 0);
}

static bool parse_options(int argc, char **argv, Options *options, Error *error) {
    Request *request = &options->request;
    opterr = 0;
    optind = 1;
    bool follows_dashes = false;
    for (int at = 1; at < argc && !request->program; at = optind) {
        int option = follows_dashes ? -1 : getopt_long(argc, argv, "+:o:qh", LONG_OPTIONS, NULL);
        if (option == '?' || option == ':')
            return error_set(error, ERROR_INPUT,
                             option == ':' ? "%s needs a value"
                                           : "unknown option %s; see bin2onnx --help",
                             argv[at]);
        if (options->command == COMMAND_INSPECT && !suits_inspect(option, optarg))
            return error_set(error, ERROR_INPUT,
                             "%s is not for inspect, which has --json, --jobs and --dump features",
                             argv[at]);
        if (option == -1 && optind > at)
            follows_dashes = true;
        else if (option == -1 ? !take_word(argv + optind++, follows_dashes, options, error)
                              : !parse_option(option, optarg, options, error))
            return false;
    }
    if (!list_push(&options->environment, NULL) || !list_push(&options->readable, NULL) ||
        !list_push(&request->files, NULL))
        return error_no_memory(error);
    request->conditions.environment = options->environment.items;
    request->conditions.readable = options->readable.items;
    request->lists_code = options->html;
    request->probe.dump = options->dumps[DUMP_LOOPS] ? stdout : NULL;
    request->rule_log = options->dumps[DUMP_RULES] ? stdout : NULL;
    return true;
}

// Each option belongs to a command, or to one way of giving the code.
static bool check_combination(const Options *options, Error *error) {
    const Request *request = &options->request;
    bool verifies = options->command == COMMAND_VERIFY;
    if (options->command == COMMAND_INSPECT)
        return request->files.count == 2 ||
               error_set(error, ERROR_INPUT,
                         "inspect takes one file: bin2onnx inspect [--json] FILE");
    if (options->dumps[DUMP_FEATURES])
        return error_set(error, ERROR_INPUT, "--dump features is for inspect");
    if (verifies && !options->source)
        return error_set(error, ERROR_INPUT,
                         "no model given: bin2onnx verify MODEL.onnx -- PROGRAM [ARG...]");
    if (!request->program && !request->files.items[0])
        return error_set(
            error, ERROR_INPUT,
            "no program given: bin2onnx %s -- PROGRAM [ARG...], or FILE... for a library",
            verifies ? "verify MODEL.onnx" : "decompile");
    if (verifies ? options->output || options->report || options->html || options->torch
                 : options->prints_json)
        return error_set(
            error, ERROR_INPUT,
            verifies
                ? "-o, --report, --html and --torch are options of decompile; verify has --json"
                : "--json is an option of verify and inspect; decompile has --report FILE");
    if (!verifies && options->counterexample)
        return error_set(error, ERROR_INPUT, "--counterexample is an option of verify");
    if (request->program && (request->entry || request->output_shape_count > 0))
        return error_set(
            error, ERROR_INPUT,
            "--entry and --output-shape are for a library or an object file, named without --");
    return request->program || (request->input_count == 0 && request->network == 0) ||
           error_set(error, ERROR_INPUT, "--input and --network are for a program");
}

bool options_parse(int argc, char **argv, Options *options, Error *error) {
    *options = (Options){.request = {.conditions = {.timeout_seconds = DEFAULT_TIMEOUT_SECONDS,
                                                    .memory_bytes = memory_use_room() / 2,
                                                    .is_confined = true},
                                     .max_seconds = DEFAULT_MAX_SECONDS,
                                     .probe.jobs = parallel_processors()}};
    if (argc < 2)
        return error_set(
            error, ERROR_INPUT,
            "usage: bin2onnx decompile [-o model.onnx] -- PROGRAM [ARG...]; see bin2onnx --help");
    options->command = strcmp(argv[1], "verify") == 0    ? COMMAND_VERIFY
                       : strcmp(argv[1], "inspect") == 0 ? COMMAND_INSPECT
                                                         : COMMAND_DECOMPILE;
    bool has_command = options->command != COMMAND_DECOMPILE || strcmp(argv[1], "decompile") == 0;
    if (!has_command && argv[1][0] != '-')
        return error_set(error, ERROR_INPUT, "unknown command '%s'; see bin2onnx --help", argv[1]);
    if (!parse_options(argc - has_command, argv + has_command, options, error))
        return false;
    if (options->command == COMMAND_HELP || options->command == COMMAND_VERSION)
        return true;
    if (!has_command)
        return error_set(error, ERROR_INPUT, "the command comes first: bin2onnx decompile ...");
    return check_combination(options, error);
}

void options_free(Options *options) {
    list_free(&options->environment);
    list_free(&options->readable);
    list_free(&options->request.files);
}
