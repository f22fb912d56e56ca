/* Elementary functions and the Philox generator on whole vectors, good to a few units in the last place. */
#ifndef PKPRED_VMATH_H
#define PKPRED_VMATH_H

#include "simd.h"

#define ROUNDER 6755399441055744.0 /* 1.5 * 2^52: adding it leaves the nearest integer in the low bits */
#define LN2_HIGH 6.93147180369123816490e-01
#define LN2_LOW 1.90821492927058770002e-10

#define PRAGMA(text) _Pragma(#text)
#define UNROLL(times) PRAGMA(GCC unroll times)
#define FOR(count) UNROLL(4) for (int j = 0; j < (count); j++)

/* A polynomial, highest power first, as two Horner chains in x^2: one chain would be latency-bound. */
INLINE vec polynomial(vec x, const double *c, int count) {
    vec square = x * x, odd = splat(c[0]), even = splat(c[1]);
    UNROLL(16)
    for (int i = 2; i < count; i += 2) {
        odd = odd * square + c[i];
        even = even * square + c[i + 1];
    }
    return odd * x + even;
}
#define POLYNOMIAL(x, c) polynomial(x, c, sizeof c / sizeof *c) /* c has an even length */
#define LOW_TERMS(x, c, terms) polynomial(x, c + sizeof c / sizeof *c - (terms), terms)

/* Splits exp(x) into scale * (1 + rest), for x up to 709. Below -708 the scale is zero. Taking `count`
 * vectors, up to four, through each step together keeps the processor from waiting on any one. */
INLINE void split_exp(const vec *x, vec *scale, vec *rest, int count) {
    static const double taylor[] = {1 / 6227020800., 1 / 479001600., 1 / 39916800., 1 / 3628800.,
                                    1 / 362880., 1 / 40320., 1 / 5040., 1 / 720., 1 / 120., 1 / 24.,
                                    1 / 6., 1 / 2.};
    vec r[4], shifted[4], square[4], odd[4], even[4];
    FOR(count) r[j] = vmax(splat(-709.), x[j]);
    FOR(count) shifted[j] = r[j] * 1.4426950408889634 + ROUNDER;
    FOR(count) r[j] -= (shifted[j] - ROUNDER) * LN2_HIGH;
    FOR(count) r[j] -= (shifted[j] - ROUNDER) * LN2_LOW;
    FOR(count) scale[j] = from_bits((to_bits(shifted[j]) + 1023) << 52);
    FOR(count) square[j] = r[j] * r[j], odd[j] = splat(taylor[0]), even[j] = splat(taylor[1]);
    UNROLL(8)
    for (int i = 2; i < 12; i += 2)
        FOR(count) odd[j] = odd[j] * square[j] + taylor[i], even[j] = even[j] * square[j] + taylor[i + 1];
    FOR(count) rest[j] = square[j] * (odd[j] * r[j] + even[j]) + r[j];
}

/* exp(-x) for `count` vectors of x >= 0, with 1 - exp(-x) in `lost` at full relative precision. */
INLINE void decays(const vec *x, vec *kept, vec *lost, int count) {
    vec negated[4], scale[4], rest[4];
    FOR(count) negated[j] = -x[j];
    split_exp(negated, scale, rest, count);
    FOR(count) kept[j] = scale[j] * rest[j] + scale[j], lost[j] = (1.0 - scale[j]) - scale[j] * rest[j];
}

INLINE vec decay(vec x, vec *lost) {
    vec kept;
    decays(&x, &kept, lost, 1);
    return kept;
}

INLINE vec vexp(vec x) {
    vec scale, rest;
    split_exp(&x, &scale, &rest, 1);
    return pick(lt(splat(709.), x), splat(INFINITY), scale * rest + scale);
}

/* vexp of any number of vectors, four at a time. */
INLINE void exponentials(const vec *x, vec *result, int count) {
    int first = 0;
    for (; first + 4 <= count; first += 4) {
        vec scale[4], rest[4];
        split_exp(x + first, scale, rest, 4);
        FOR(4) result[first + j] = pick(lt(splat(709.), x[first + j]), splat(INFINITY), scale[j] * rest[j] + scale[j]);
    }
    for (; first < count; first++) result[first] = vexp(x[first]);
}

/* log(x) for positive, normal, finite x. Ten terms of the series give full precision, and four 2e-9. */
INLINE vec log_series(vec x, int terms) {
    static const double atanh_series[] = {2 / 21., 2 / 19., 2 / 17., 2 / 15., 2 / 13.,
                                          2 / 11., 2 / 9., 2 / 7., 2 / 5., 2 / 3.};
    bits moved = to_bits(x) + (0x3FF0000000000000u - 0x3FE6A09E667F3BCDu); /* mantissa from sqrt(1/2) */
    vec k = from_bits((moved >> 52) | 0x4330000000000000u) - (4503599627370496. + 1023.);
    vec m = from_bits((moved & 0x000FFFFFFFFFFFFFu) + 0x3FE6A09E667F3BCDu);
    vec s = (m - 1.0) / (m + 1.0), square = s * s;
    return k * LN2_HIGH + (2.0 * s + (s * square * LOW_TERMS(square, atanh_series, terms) + k * LN2_LOW));
}

INLINE vec log_positive(vec x) { return log_series(x, 10); }

INLINE vec vlog(vec x) {
    mask ordinary = lt(splat(1e-300), x) & lt(x, splat(INFINITY));
    if (!some(~ordinary)) return log_positive(x);
    vec tiny = log_positive(x * 1e100) - 230.25850929940458;
    vec rest = pick(lt(x, splat(0)), splat(NAN), pick(lt(x, splat(1)), tiny, x));
    return pick(ordinary, log_positive(x), pick(eq(x, splat(0)), splat(-INFINITY), rest));
}

/* x^power for positive x, within 6%, by taking the bits of a double for its logarithm. */
INLINE vec rough_power(vec x, double power) {
    vec log2 = from_bits((to_bits(x) >> 12) | 0x4330000000000000u) - (4503599627370496. + 1023 * 0x1p40);
    return from_bits(to_bits(log2 * power + (4503599627370496. + 1023 * 0x1p40)) << 12);
}

/* 1 / x for positive x, within 5%, by the same means. An infinite x gives a vast number. */
INLINE vec rough_reciprocal(vec x) { return vabs(from_bits(splat_bits(0x7FDE623822FC16E6u) - to_bits(x))); }

INLINE vec vround(vec x) { return pick(lt(vabs(x), splat(2e15)), (x + ROUNDER) - ROUNDER, x); }
INLINE vec vfloor(vec x) { vec near = vround(x); return near - only(lt(x, near), splat(1)); }

/* cos(2 pi turns), with the sine in `sine`. Eight terms give full precision, and four 3e-8. */
INLINE vec cos_series(vec turns, vec *sine, int terms) {
    static const double odd[] = {1 / 355687428096000., -1 / 1307674368000., 1 / 6227020800.,
                                 -1 / 39916800., 1 / 362880., -1 / 5040., 1 / 120., -1 / 6.};
    static const double even[] = {1 / 20922789888000., -1 / 87178291200., 1 / 479001600.,
                                  -1 / 3628800., 1 / 40320., -1 / 720., 1 / 24., -1 / 2.};
    vec shifted = turns * 4.0 + ROUNDER;
    vec x = (turns * 4.0 - (shifted - ROUNDER)) * 1.5707963267948966, square = x * x;
    bits s = to_bits(x * square * LOW_TERMS(square, odd, terms) + x);
    bits c = to_bits(square * LOW_TERMS(square, even, terms) + 1.0);
    bits quadrant = to_bits(shifted), swap = (s ^ c) & (splat_bits(0) - (quadrant & 1));
    *sine = from_bits(s ^ swap ^ ((quadrant & 2) << 62));
    return from_bits(c ^ swap ^ (((quadrant + 1) & 2) << 62));
}

INLINE vec cos_turns(vec turns, vec *sine) { return cos_series(turns, sine, 8); }

/* P(Z > z) * exp(z^2 / 2) for z >= 0: a Chebyshev fit in t = 4 / (4 + z), relative error 4e-14. */
INLINE vec scaled_normal_tail(vec z) {
    static const double fit[] = {
        -3.2958583058737972e-09, -5.680280757511325e-09, 3.716478350859919e-08, 4.065453282126561e-08,
        -2.527526371954989e-07, -1.28660480541702e-07, 1.4778822430851951e-06, 1.600593348041303e-07,
        -8.785148642345194e-06, -4.6902215295763493e-07, 5.7773448176931985e-05, 3.3333987099470746e-05,
        -0.00040770456935176566, -0.0008699227765041075, 0.0018850472381105419, 0.015099143698407409,
        0.04663046449002336, 0.09678435018628588, 0.1519741604929725, 0.18882128260393422};
    vec t = 4.0 / (4.0 + z);
    return t * POLYNOMIAL(2.0 * t - 1.0, fit);
}

/* The normal quantile of u in [1e-16, 1 - 1e-16], relative error 2e-8. With s^2 = 8 - log(4 u (1 - u)),
 * it is (2 u - 1) s times a Chebyshev fit in 1 / s. */
INLINE vec quantile_root(vec u) { return vsqrt(8.0 - log_series(vmax(4.0 * u * (1.0 - u), splat(1e-16)), 6)); }
INLINE vec quantile_from_root(vec u, vec s) {
    static const double fit[] = {
        -0.0022635829363326578, -0.0015672809416222126, 0.01198246999566995, 0.010467498192573376,
        -0.026749441971609087, -0.032263272961732176, 0.02896574379073286, 0.059788430997996314,
        -0.0017866603379792735, -0.06868514751277532, -0.046961664826560605, 0.032105254661035386,
        0.07649991973815429, 0.05249429457135895, -0.009877132336845312, -0.13969008693279222,
        -0.43474939571145643, 0.9354035076996052};
    return (2.0 * u - 1.0) * s * POLYNOMIAL(9.780802814787757 / s - 2.4580359978924475, fit);
}
INLINE vec normal_quantile(vec u) { return quantile_from_root(u, quantile_root(u)); }

/* Philox4x32-10 (Salmon et al. 2011). Each 32-bit word sits in the low half of a lane. */
INLINE void philox(bits *c, uint64_t key) {
    uint32_t k0 = (uint32_t)key, k1 = (uint32_t)(key >> 32);
    UNROLL(10)
    for (int round = 0; round < 10; round++, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
        bits p0 = multiply32(c[0], splat_bits(0xD2511F53u)), p1 = multiply32(c[2], splat_bits(0xCD9E8D57u));
        c[0] = (p1 >> 32) ^ c[1] ^ k0;
        c[2] = (p0 >> 32) ^ c[3] ^ k1;
        c[1] = p1;
        c[3] = p0;
    }
}

/* The 128 bits of counters (index + lane, stream, repeat), as two words per lane. */
INLINE bits random_words(uint64_t key, uint32_t index, uint64_t stream, uint32_t repeat, bits *second) {
    bits c[4] = {to_bits(lane_numbers() + ROUNDER) + index, splat_bits(stream), splat_bits(stream >> 32),
                 splat_bits(repeat)};
    philox(c, key);
    *second = (c[2] << 32) | (c[3] & 0xFFFFFFFFu);
    return (c[0] << 32) | (c[1] & 0xFFFFFFFFu);
}

/* The top 52 bits of a word as a uniform deviate, never 0 or 1. */
INLINE vec to_uniform(bits word) { return from_bits((word >> 12) | 0x3FF0000000000000u) - (1 - 0x1p-53); }

/* The two halves of Box-Muller from one word: the radius from its top 40 bits, which reach 7.5 SDs, and
 * the direction from the other 24. The short series err by less than that angle's step. */
INLINE vec normal_radius(bits word) {
    vec uniform = from_bits(((word >> 24) << 12) | 0x3FF0000000000000u) - (1 - 0x1p-41);
    return vsqrt(-2.0 * log_series(uniform, 4));
}

INLINE vec normal_direction(bits word, vec *sine) {
    return cos_series(from_bits(((word & 0xFFFFFFu) << 28) | 0x3FF0000000000000u) + 0x1p-25, sine, 4);
}

#endif
