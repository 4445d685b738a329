// Finds out which memory a function of plain pointers writes, and which its results depend on.
// Each trial runs in a child, since the function may crash on what it is given.
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runner/runner.h"
#include "support/bits.h"
#include "support/map.h"

enum { PAGE = 4096, ALIGNMENT = 64 };

typedef struct {
    const Runner *runner;
    Survey survey;
    // Marks take the place of zeros from here on, so that any word that is written shows.
    uint64_t marked_from[PLAN_MAX_AREAS], first_result[PLAN_MAX_AREAS];
    Access disturbed;
    uint64_t digest, undisturbed_digest; // of all that was written
} Surveyor;

static uint32_t *words_of(const Surveyor *surveyor, uint64_t area) {
    return (uint32_t *)surveyor->runner->areas[area];
}

static AreaKind kind_of(const Surveyor *surveyor, uint64_t area) {
    return surveyor->runner->header->areas[area].kind;
}

static bool is_disturbed(const Surveyor *surveyor, uint64_t area, uint64_t word) {
    const Access *access = &surveyor->disturbed;
    return access->area == area && 4 * word - access->offset < access->size;
}

// A mark lies between 0.5 and 1. A disturbance has either sign, and is 256 times as large.
static uint32_t first_contents(const Surveyor *surveyor, uint64_t area, uint64_t word) {
    uint32_t hash = (uint32_t)hash_mix(area, word);
    if (is_disturbed(surveyor, area, word))
        return 0x43000000 | (hash & 0x807fffff);
    return 4 * word >= surveyor->marked_from[area] ? 0x3f000000 | (hash & 0x7fffff) : 0;
}

static void fill(const Surveyor *surveyor) {
    const Access *access = &surveyor->disturbed;
    for (uint64_t area = 0; area < surveyor->runner->header->area_count; area++)
        for (uint64_t word = 0;
             kind_of(surveyor, area) == AREA_TENSORS && word < surveyor->survey.touched[area] / 4;
             word++)
            words_of(surveyor, area)[word] = first_contents(surveyor, area, word);
    for (uint64_t word = access->offset / 4; word < (access->offset + access->size) / 4; word++)
        words_of(surveyor, access->area)[word] = first_contents(surveyor, access->area, word);
}

static void add_access(Survey *survey, Access access) {
    if (survey->access_count < SURVEY_MAX_ACCESSES)
        survey->accesses[survey->access_count++] = access;
    else
        survey->has_more_accesses = true;
}

static void note_written(Survey *survey, uint64_t area, uint64_t offset) {
    Access *last = survey->access_count ? &survey->accesses[survey->access_count - 1] : NULL;
    if (last && last->area == area && last->offset + last->size == offset)
        last->size += 4;
    else
        add_access(survey, (Access){area, offset, 4, true});
}

static void look_at_results(Surveyor *surveyor, bool lists_accesses) {
    surveyor->digest = 0;
    for (uint64_t area = 0; area < surveyor->runner->header->area_count; area++) {
        AreaKind kind = kind_of(surveyor, area);
        surveyor->first_result[area] = UINT64_MAX;
        for (uint64_t word = 0; kind != AREA_WEIGHTS && word < surveyor->survey.touched[area] / 4;
             word++) {
            uint32_t result = words_of(surveyor, area)[word];
            if (result == (kind == AREA_TENSORS ? first_contents(surveyor, area, word) : 0))
                continue;
            surveyor->digest = hash_mix(surveyor->digest + word, result);
            if (surveyor->first_result[area] == UINT64_MAX)
                surveyor->first_result[area] = 4 * word / ALIGNMENT * ALIGNMENT;
            if (lists_accesses && kind == AREA_TENSORS)
                note_written(&surveyor->survey, area, 4 * word);
        }
    }
}

static uint64_t measure(char *area) {
    static unsigned char is_resident[RESERVED_BYTES / PAGE];
    uint64_t pages = mincore(area, RESERVED_BYTES, is_resident) == 0 ? sizeof is_resident : 0;
    while (pages > 0 && !(is_resident[pages - 1] & 1))
        pages--;
    return pages * PAGE;
}

static void give_up(int signal) {
    _exit(signal);
}

typedef enum { TRIAL_MEASURES, TRIAL_LISTS, TRIAL_COMPARES } Trial;

static bool survives(Surveyor *surveyor, Trial trial) {
    const Runner *runner = surveyor->runner;
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, give_up);
        signal(SIGBUS, give_up);
        signal(SIGFPE, give_up);
        signal(SIGABRT, give_up);
        fill(surveyor);
        runner_make_calls(runner);
        for (uint64_t area = 0; trial == TRIAL_MEASURES && area < runner->header->area_count;
             area++)
            if (!runner->header->areas[area].size && kind_of(surveyor, area) != AREA_WEIGHTS)
                surveyor->survey.touched[area] = measure(runner->areas[area]);
        look_at_results(surveyor, trial == TRIAL_LISTS);
        _exit(0);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child)
        runner_fail(RUNNER_BROKE, "cannot start a process");
    return status == 0;
}

static bool matters(Surveyor *surveyor, uint64_t area, uint64_t begin, uint64_t end) {
    surveyor->disturbed = (Access){area, begin, end - begin, false};
    return begin < end && (!survives(surveyor, TRIAL_COMPARES) ||
                           surveyor->digest != surveyor->undisturbed_digest);
}

// Where the words that matter end, given that those from `end` on do not.
static uint64_t end_of_use(Surveyor *surveyor, uint64_t area, uint64_t begin, uint64_t end) {
    const PlanHeader *header = surveyor->runner->header;
    for (uint64_t i = 0; i < header->hint_count; i++)
        if (begin == 0 && header->hints[i] <= end && end - header->hints[i] < PAGE &&
            !matters(surveyor, area, header->hints[i], end))
            return header->hints[i];
    if (matters(surveyor, area, end - 4, end))
        return end;
    uint64_t low = end - begin > ALIGNMENT ? end - ALIGNMENT : begin;
    while (!matters(surveyor, area, low, end)) {
        if (low == begin)
            return begin;
        end = low;
        low = end - begin > PAGE ? end - PAGE : begin;
    }
    while (end - low > 4) {
        uint64_t middle = low + (end - low) / 8 * 4;
        *(matters(surveyor, area, middle, end) ? &low : &end) = middle;
    }
    return end;
}

static void list_reads(Surveyor *surveyor, uint64_t area) {
    Survey *survey = &surveyor->survey;
    uint64_t begin = 0;
    for (uint64_t i = 0, count = survey->access_count; i <= count; i++) {
        const Access *written = i < count ? &survey->accesses[i] : NULL;
        if (written && (written->area != area || !written->is_written))
            continue;
        uint64_t end = written ? written->offset : survey->touched[area];
        end = begin < end ? end_of_use(surveyor, area, begin, end) : begin;
        if (end > begin)
            add_access(survey, (Access){area, begin, end - begin, false});
        if (written)
            begin = (written->offset + written->size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    }
}

static void measure_weights(Surveyor *surveyor, uint64_t area) {
    uint64_t size = surveyor->runner->weights_size / 4 * 4;
    surveyor->survey.lacks_weights = matters(surveyor, area, size, size + PAGE);
    surveyor->survey.has_idle_weights = size > PAGE && !matters(surveyor, area, size - PAGE, size);
}

static void mark_from(Surveyor *surveyor, uint64_t offset) {
    for (int area = 0; area < PLAN_MAX_AREAS; area++)
        surveyor->marked_from[area] = offset;
}

// Marks are no valid ids. Then they are left out of what comes before the results, or of all.
static bool list_writes(Surveyor *surveyor) {
    mark_from(surveyor, 0);
    if (survives(surveyor, TRIAL_LISTS))
        return true;
    surveyor->survey.takes_integers = true;
    mark_from(surveyor, UINT64_MAX);
    if (!survives(surveyor, TRIAL_COMPARES))
        return false;
    memcpy(surveyor->marked_from, surveyor->first_result, sizeof surveyor->marked_from);
    if (survives(surveyor, TRIAL_LISTS))
        return true;
    mark_from(surveyor, UINT64_MAX);
    return survives(surveyor, TRIAL_LISTS);
}

const Survey *runner_survey(const Runner *runner) {
    const PlanHeader *header = runner->header;
    Surveyor *surveyor =
        mmap(NULL, sizeof *surveyor, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (surveyor == MAP_FAILED)
        runner_fail(RUNNER_BROKE, "out of memory");
    Survey *survey = &surveyor->survey;
    surveyor->runner = runner;
    bool are_sizes_known = true;
    for (uint64_t area = 0; area < header->area_count; area++) {
        survey->touched[area] = header->areas[area].size;
        are_sizes_known &= header->areas[area].size > 0;
        if (!header->areas[area].size)
            madvise(runner->areas[area], RESERVED_BYTES, MADV_NOHUGEPAGE);
    }
    mark_from(surveyor, UINT64_MAX);
    survey->has_crashed =
        (!are_sizes_known && !survives(surveyor, TRIAL_MEASURES)) || !list_writes(surveyor);
    surveyor->undisturbed_digest = surveyor->digest;
    for (uint64_t area = 0; !survey->has_crashed && area < header->area_count; area++) {
        if (!header->areas[area].size && kind_of(surveyor, area) == AREA_TENSORS &&
            !survey->has_more_accesses)
            list_reads(surveyor, area);
        if (!header->areas[area].size && kind_of(surveyor, area) == AREA_WEIGHTS)
            measure_weights(surveyor, area);
    }
    return survey;
}
