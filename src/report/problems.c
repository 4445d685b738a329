// The problems in the summary. A kernel that fails does so for every layer, so they are grouped.
#include <ctype.h>
#include <string.h>

#include "report/report.h"

enum { MAX_SHOWN_CAUSES = 8, MAX_SHOWN_PLACES = 4 };

// Moves past a figure or the number in a name, but not past an address.
static const char *skip_number(const char *text, bool is_address) {
    while (!is_address && isdigit((unsigned char)*text) && text[1] != 'x')
        text += 1 + strspn(text + 1, "0123456789.e+-");
    return text;
}

static bool have_same_cause(const Problem *first, const Problem *second) {
    bool is_address = false;
    for (const char *a = first->message, *b = second->message; first->kind == second->kind;
         a++, b++) {
        a = skip_number(a, is_address);
        b = skip_number(b, is_address);
        if (*a != *b || *a == '\0')
            return *a == *b;
        is_address = (a[0] == '0' && a[1] == 'x') || (is_address && isalnum((unsigned char)*a));
    }
    return false;
}

static void print_problem(const Report *report, const Problem *problem, FILE *out) {
    bool has_place = problem->region != NO_REGION;
    fprintf(out, "  %s%s%s\n", has_place ? code_address_text(&problem->code).text : "",
            has_place ? ": " : "", problem->message);
    const CallLabel *label = has_place ? &report->labels->calls.items[problem->region] : NULL;
    if (label && label->predicted && problem->kind == PROBLEM_UNLIFTED)
        fprintf(out, "    its kernel looks like: %s (confidence %.2f)\n",
                labels_text(label->predicted).text, label->confidence);
}

// Returns how many there are.
static size_t print_repetitions(const Problems *problems, const Problem *first, FILE *out) {
    const Problem *places[MAX_SHOWN_PLACES + 1] = {first};
    size_t count = 0, place_count = 1;
    for (const Problem *other = first + 1; other < problems->items + problems->count; other++) {
        if (!have_same_cause(first, other))
            continue;
        count++;
        bool is_new = other->region != NO_REGION && place_count < COUNT_OF(places);
        for (size_t i = 0; i < place_count; i++)
            is_new &= places[i]->code.address != other->code.address;
        if (is_new)
            places[place_count++] = other;
    }
    if (count == 0)
        return 0;
    fprintf(out, "    and %zu more with this cause", count);
    for (size_t i = 1; i < place_count; i++)
        fprintf(out, "%s%s", i == 1 ? ", as at " : ", ", code_address_text(&places[i]->code).text);
    fputc('\n', out);
    return count;
}

void report_print_problems(const Report *report, FILE *out) {
    const Problems *problems = report->problems;
    const Problem *causes[MAX_SHOWN_CAUSES];
    size_t cause_count = 0, shown = 0;
    FOR_EACH (const Problem *, problem, problems) {
        bool is_new = cause_count < MAX_SHOWN_CAUSES;
        for (size_t i = 0; is_new && i < cause_count; i++)
            is_new = !have_same_cause(causes[i], problem);
        if (!is_new)
            continue;
        causes[cause_count++] = problem;
        print_problem(report, problem, out);
        shown += 1 + print_repetitions(problems, problem, out);
    }
    if (shown < problems->count)
        fprintf(out, "  and %zu more; --report lists them all\n", problems->count - shown);
}
