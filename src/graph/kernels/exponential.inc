// exp without calls or branches, so that a loop over it can be vectorised. It is within two units
// in the last place, except that results below the normal range are 0 or not exact.

// 2 to the power of a whole number in the normal range.
static inline Real power_of_two(Real exponent) {
    // The sum's lowest bits are the biased exponent.
    Real sum = exponent + (REAL_MAX_EXP - 1) + (Real)((RealBits)1 << (REAL_MANT_DIG - 1));
    RealBits bits;
    memcpy(&bits, &sum, sizeof bits);
    bits <<= REAL_MANT_DIG - 1;
    memcpy(&sum, &bits, sizeof sum);
    return sum;
}

static inline Real nearest_whole(Real x) {
    const Real shift = (Real)((RealBits)3 << (REAL_MANT_DIG - 2));
    return (x + shift) - shift;
}

static inline Real exponential(Real x) {
    // The first part has few enough digits that its multiples are exact.
    const Real ln2_high = (Real)0.693145751953125, ln2_low = (Real)1.42860682030941723212e-6;
    const Real limit = REAL_MAX_EXP; // beyond it the result is 0 or infinite; a NaN stays one
    x = x > limit ? limit : x;
    x = x < -limit ? -limit : x;
    Real exponent = nearest_whole(x * (Real)M_LOG2E), half = nearest_whole(exponent / 2);
    Real rest = x - exponent * ln2_high - exponent * ln2_low;
    static const double TAYLOR[] = {1,
                                    1,
                                    1. / 2,
                                    1. / 6,
                                    1. / 24,
                                    1. / 120,
                                    1. / 720,
                                    1. / 5040,
                                    1. / 40320,
                                    1. / 362880,
                                    1. / 3628800,
                                    1. / 39916800,
                                    1. / 479001600,
                                    1. / 6227020800};
    enum { DEGREE = sizeof(Real) == sizeof(float) ? 7 : 13 };
    Real sum = (Real)TAYLOR[DEGREE];
    for (int k = DEGREE - 1; k >= 0; k--)
        sum = sum * rest + (Real)TAYLOR[k];
    return sum * power_of_two(half) * power_of_two(exponent - half);
}
