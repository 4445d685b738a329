// Compares what the two graphs compute.
#include <math.h>

#include "verify/verifier.h"

// Beyond this, float32 is close to overflowing, and operators are spelt in ways that differ there.
static const double LARGEST_FINITE = 1e37;

bool numbers_of(Side *side, ValueId id, Numbers *numbers, Error *error) {
    *numbers = (Numbers){0};
    if (!evaluator_can_get(side->evaluator, id))
        return true;
    if (!evaluator_compute(side->evaluator, &id, 1, PRECISION_FLOAT64, error))
        return false;
    *numbers = (Numbers){evaluator_get(side->evaluator, id, PRECISION_FLOAT64, error),
                         side_size(side, id)};
    return numbers->numbers;
}

double numbers_largest(Numbers numbers) {
    double largest = 0;
    for (int64_t i = 0; i < numbers.count; i++) {
        double size = fabs(numbers.numbers[i]);
        largest = size > largest && size < LARGEST_FINITE ? size : largest;
    }
    return largest;
}

Deviation numbers_deviation(Numbers a, Numbers b, double tolerance) {
    Deviation deviation = {.total = a.count};
    for (int64_t i = 0; i < a.count; i++) {
        double gap = fabs(a.numbers[i] - b.numbers[i]);
        if (gap > tolerance && fabs(a.numbers[i]) < LARGEST_FINITE &&
            fabs(b.numbers[i]) < LARGEST_FINITE) {
            deviation.count++;
            deviation.largest = fmax(deviation.largest, gap);
        }
    }
    return deviation;
}

bool numbers_are_shuffled(Numbers a, Numbers b) {
    enum { POWERS = 3 };
    if (a.count != b.count)
        return false;
    double gaps[POWERS] = {0};
    double sizes[POWERS] = {0};
    int64_t moved = 0;
    for (int64_t i = 0; i < a.count; i++) {
        double x = 1;
        double y = 1;
        for (int power = 0; power < POWERS; power++) {
            x *= a.numbers[i];
            y *= b.numbers[i];
            gaps[power] += x - y;
            sizes[power] += fabs(x - y);
        }
        moved += a.numbers[i] != b.numbers[i];
    }
    // What one number gains, another has lost.
    for (int power = 0; power < POWERS; power++)
        if (!(fabs(gaps[power]) <= RESULT_TOLERANCE * sizes[power]))
            return false;
    return moved > 0;
}
