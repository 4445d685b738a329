// A function that agrees with exp on some thousand probes may still differ at one argument. Such a
// trigger has to come from somewhere: some signal inside the function (signals.h) must jump, turn
// round or change sign there, and that shows from far away. In `(bits - K) >> 31`, the difference
// wraps at K. So the floats are cut into intervals, and each is halved until all signals run
// straight across it, with the function's result checked at every point on the way.
#pragma once

#include "shadow/calls/signals.h"

// Calls the function on `x`, with its signals going to `trace`. False if the result is wrong.
typedef bool TracedCall(void *context, float x, Trace *trace);

// False if a call was wrong, or if the signals are too irregular to follow, as a hash's are.
bool triggers_are_absent(TracedCall *call, void *context);
