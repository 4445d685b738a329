#include "cli/options.h"

#include <getopt.h>
#include <string.h>

#include "support/parallel.h"

enum { DEFAULT_TIMEOUT_SECONDS = 1800, MAX_TIMEOUT_SECONDS = 1000000000 };
enum { REPORT = 256, INPUT, INPUT_SHAPE, NETWORK, TIMEOUT, ENV, JOBS, LIFT, DUMP, VERSION };

static const char *const DUMP_NAMES[DUMP_COUNT] = {"loops", "regions", "formulas", "lifted",
                                                   "rules", "graph",   "checks",   "timings"};

static const struct option LONG_OPTIONS[] = {
    {"output", required_argument, NULL, 'o'},
    {"report", required_argument, NULL, REPORT},
    {"input", required_argument, NULL, INPUT},
    {"input-shape", required_argument, NULL, INPUT_SHAPE},
    {"network", required_argument, NULL, NETWORK},
    {"timeout", required_argument, NULL, TIMEOUT},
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
        "usage: bin2onnx decompile [OPTION...] -- PROGRAM [ARG...]\n"
        "\n"
        "Runs an x86-64 program that a deep-learning compiler made, recovers its model as ONNX,\n"
        "and checks the model against the program. It must get as far as one inference.\n"
        "\n"
        "  -o, --output FILE     where the model goes (default: PROGRAM's name plus .onnx)\n"
        "  --report FILE         also write a JSON report on each call\n"
        "  --input FILE          the file that is the model's input, if PROGRAM reads several;\n"
        "                        once for each input\n"
        "  --input-shape SHAPE   such as 1x3x224x224, in place of the inferred shape; once for\n"
        "                        each input\n"
        "  --network N           which network to recover, if PROGRAM runs several (default: 1)\n"
        "  --env NAME=VALUE      set a variable for PROGRAM\n"
        "  --timeout SECONDS     the limit on each run of PROGRAM (default: %d)\n"
        "  --jobs N              how many threads to use (default: one for each processor)\n"
        "  --lift HOW            auto (default) probes large loops and interprets the rest;\n"
        "                        interpret probes nothing, and probe whatever it can\n"
        "  --dump STAGE          print an intermediate form: loops, regions, formulas, lifted,\n"
        "                        rules, graph or checks; or timings, the seconds of each stage\n"
        "  -q, --quiet           print nothing but errors and dumps\n"
        "  -h, --help            print this text\n"
        "  --version             print the version\n"
        "\n"
        "Exit status: 0 recovered and verified; 1 partly recovered; 2 wrong usage or an\n"
        "unsupported file; 3 the program crashed, hit a limit or ran no network.\n",
        DEFAULT_TIMEOUT_SECONDS);
}

static bool parse_dump(const char *name, Options *options, Error *error) {
    for (int i = 0; i < DUMP_COUNT; i++)
        if (strcmp(name, DUMP_NAMES[i]) == 0)
            return options->dumps[i] = true;
    return error_set(
        error, ERROR_INPUT,
        "--dump takes loops, regions, formulas, lifted, rules, graph, checks or timings, not '%s'",
        name);
}

static bool parse_timeout(const char *text, Options *options, Error *error) {
    char *end;
    options->timeout_seconds = strtod(text, &end);
    return (!*end && options->timeout_seconds > 0 &&
            options->timeout_seconds <= MAX_TIMEOUT_SECONDS) ||
           error_set(error, ERROR_INPUT, "--timeout takes a positive number of seconds, not '%s'",
                     text);
}

static bool parse_network(const char *text, Options *options, Error *error) {
    char *end;
    long number = strtol(text, &end, 10);
    options->network = (size_t)number - 1;
    return (!*end && number > 0) ||
           error_set(error, ERROR_INPUT, "--network takes a number from 1, not '%s'", text);
}

static bool parse_jobs(const char *text, Options *options, Error *error) {
    char *end;
    long number = strtol(text, &end, 10);
    options->jobs = (int)number;
    return (!*end && number > 0 && number <= MAX_JOBS) ||
           error_set(error, ERROR_INPUT, "--jobs takes a number from 1 to %d, not '%s'", MAX_JOBS,
                     text);
}

static bool parse_lift(const char *name, Options *options, Error *error) {
    static const char *const NAMES[] = {
        [PROBE_LARGE_NESTS] = "auto", [PROBE_NOTHING] = "interpret", [PROBE_ALL_NESTS] = "probe"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        if (strcmp(name, NAMES[i]) == 0) {
            options->probing = (Probing)i;
            return true;
        }
    }
    return error_set(error, ERROR_INPUT, "--lift takes auto, interpret or probe, not '%s'", name);
}

static bool parse_option(int option, char *value, Options *options, Error *error) {
    if ((option == INPUT && options->input_count == MAX_INPUTS) ||
        (option == INPUT_SHAPE && options->shape_count == MAX_INPUTS))
        return error_set(error, ERROR_INPUT, "a model can have at most %d inputs", MAX_INPUTS);
    switch (option) {
    case 'o': options->output = value; return true;
    case 'q': options->is_quiet = true; return true;
    case 'h': options->command = COMMAND_HELP; return true;
    case VERSION: options->command = COMMAND_VERSION; return true;
    case REPORT: options->report = value; return true;
    case INPUT: options->inputs[options->input_count++] = value; return true;
    case NETWORK: return parse_network(value, options, error);
    case TIMEOUT: return parse_timeout(value, options, error);
    case JOBS: return parse_jobs(value, options, error);
    case LIFT: return parse_lift(value, options, error);
    case DUMP: return parse_dump(value, options, error);
    case INPUT_SHAPE:
        return shape_parse(value, &options->shapes[options->shape_count++]) ||
               error_set(error, ERROR_INPUT,
                         "--input-shape takes sizes such as 1x3x224x224, not '%s'", value);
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

static bool parse_options(int argc, char **argv, Options *options, Error *error) {
    opterr = 0;
    optind = 1;
    for (int option, at = 1; (option = getopt_long(argc, argv, "+:o:qh", LONG_OPTIONS, NULL)) != -1;
         at = optind) {
        if (option == '?' || option == ':')
            return error_set(error, ERROR_INPUT,
                             option == ':' ? "%s needs a value"
                                           : "unknown option %s; see bin2onnx --help",
                             argv[at]);
        if (!parse_option(option, optarg, options, error))
            return false;
    }
    options->program = argv + optind;
    if (strcmp(argv[optind - 1], "--") != 0 && !check_late_options(options->program, error))
        return false;
    return list_push(&options->environment, NULL) || error_no_memory(error);
}

bool options_parse(int argc, char **argv, Options *options, Error *error) {
    *options = (Options){.timeout_seconds = DEFAULT_TIMEOUT_SECONDS, .jobs = parallel_processors()};
    if (argc < 2)
        return error_set(
            error, ERROR_INPUT,
            "usage: bin2onnx decompile [-o model.onnx] -- PROGRAM [ARG...]; see bin2onnx --help");
    bool has_command = strcmp(argv[1], "decompile") == 0;
    if (!has_command && argv[1][0] != '-')
        return error_set(error, ERROR_INPUT, "unknown command '%s'; see bin2onnx --help", argv[1]);
    if (!parse_options(argc - has_command, argv + has_command, options, error))
        return false;
    if (options->command != COMMAND_DECOMPILE)
        return true;
    if (!has_command)
        return error_set(error, ERROR_INPUT, "the command comes first: bin2onnx decompile ...");
    if (!options->program[0])
        return error_set(error, ERROR_INPUT,
                         "no program given: bin2onnx decompile -- PROGRAM [ARG...]");
    return true;
}
