#include "support/deadline.h"

#include <math.h>

#include "support/clock.h"

static double deadline = INFINITY;

void deadline_set(double seconds_from_now) {
    deadline = clock_seconds() + seconds_from_now;
}

double deadline_seconds_left(void) {
    return deadline - clock_seconds();
}
