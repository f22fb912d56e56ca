/* One vector type, as wide as the build's instruction set, and the primitives that differ between sets.
 *
 * `vec` holds LANES doubles, `bits` as many 64-bit words, and `mask` one truth value per lane. C's
 * arithmetic operators work on them, so the Cython kernels are written once. -DPKPRED_SCALAR gives
 * one lane. vmin and vmax return their second argument when either is NaN.
 */
#ifndef PKPRED_SIMD_H
#define PKPRED_SIMD_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__GNUC__) && !defined(PKPRED_SCALAR)
#define INLINE static inline __attribute__((always_inline))
#if defined(__AVX512F__)
#define LANES 8
#define X86(name) _mm512_##name
#define INTEGERS __m512i
#elif defined(__AVX2__)
#define LANES 4
#define X86(name) _mm256_##name
#define INTEGERS __m256i
#elif defined(__SSE2__)
#define LANES 2
#define X86(name) _mm_##name
#define INTEGERS __m128i
#else
#define LANES 2
#endif
/* Aligned as a double only, so that any row of a NumPy array can be read as vectors. */
typedef double vec __attribute__((vector_size(8 * LANES), aligned(8)));
typedef uint64_t bits __attribute__((vector_size(8 * LANES), aligned(8)));
#define TRUTH(comparison) ((mask)(comparison))
#define prefetch(address) __builtin_prefetch(address, 0, 2)
#else
#define INLINE static inline
#define LANES 1
typedef double vec;
typedef uint64_t bits;
#define TRUTH(comparison) (-(mask)(comparison))
#define prefetch(address)
#endif

#define EACH_LANE for (int lane = 0; lane < LANES; lane++)
INLINE vec splat(double x) { return x - (vec){0}; }
INLINE bits splat_bits(uint64_t x) { return x + (bits){0}; }
INLINE bits to_bits(vec x) { bits b; memcpy(&b, &x, sizeof b); return b; }
INLINE vec from_bits(bits b) { vec x; memcpy(&x, &b, sizeof x); return x; }
INLINE double lane_of(vec x, int lane) { return ((double *)&x)[lane]; }

#ifdef X86
#include <immintrin.h>
#endif

#if LANES == 8
typedef __mmask8 mask;
INLINE mask lt(vec a, vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ); }
INLINE mask le(vec a, vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ); }
INLINE mask eq(vec a, vec b) { return _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ); }
INLINE vec pick(mask m, vec yes, vec no) { return _mm512_mask_blend_pd(m, no, yes); }
INLINE int some(mask m) { return m != 0; }
#else
typedef bits mask;
INLINE mask lt(vec a, vec b) { return TRUTH(a < b); }
INLINE mask le(vec a, vec b) { return TRUTH(a <= b); }
INLINE mask eq(vec a, vec b) { return TRUTH(a == b); }
#if LANES == 4
INLINE vec pick(mask m, vec yes, vec no) { return _mm256_blendv_pd(no, yes, from_bits(m)); }
#else
INLINE vec pick(mask m, vec yes, vec no) { return from_bits((m & to_bits(yes)) | (~m & to_bits(no))); }
#endif
#ifdef X86
INLINE int some(mask m) { return X86(movemask_pd)(from_bits(m)) != 0; }
#else
INLINE int some(mask m) { uint64_t any = 0; EACH_LANE any |= ((uint64_t *)&m)[lane]; return any != 0; }
#endif
#endif

#ifdef X86
INLINE vec vsqrt(vec x) { return X86(sqrt_pd)(x); }
INLINE vec vmin(vec a, vec b) { return X86(min_pd)(a, b); }
INLINE vec vmax(vec a, vec b) { return X86(max_pd)(a, b); }
INLINE bits multiply32(bits a, bits b) { return (bits)X86(mul_epu32)((INTEGERS)a, (INTEGERS)b); }
#else
INLINE vec vsqrt(vec x) { double y[LANES]; EACH_LANE y[lane] = sqrt(lane_of(x, lane)); return *(vec *)y; }
INLINE vec vmin(vec a, vec b) { return pick(lt(a, b), a, b); }
INLINE vec vmax(vec a, vec b) { return pick(lt(b, a), a, b); }
INLINE bits multiply32(bits a, bits b) { return (a & 0xFFFFFFFFu) * (b & 0xFFFFFFFFu); }
#endif

INLINE vec vabs(vec x) { return from_bits(to_bits(x) & 0x7FFFFFFFFFFFFFFFu); }
INLINE mask is_finite(vec x) { return lt(vabs(x), splat(INFINITY)); }
INLINE vec only(mask m, vec x) { return pick(m, x, splat(0)); }
INLINE vec lane_numbers(void) { double y[LANES]; EACH_LANE y[lane] = lane; return *(vec *)y; }
INLINE double total(vec x) { double y = 0; EACH_LANE y += lane_of(x, lane); return y; }
INLINE double lowest(vec x) {
    double y = INFINITY;
    EACH_LANE y = lane_of(x, lane) < y ? lane_of(x, lane) : y;
    return y;
}
INLINE double highest(vec x) { return -lowest(-x); }

/* The first `count` values at `source`; any further lanes repeat the last of them. */
INLINE vec load(const double *source, long long count) {
    if (count >= LANES) return *(const vec *)source;
    double y[LANES];
    EACH_LANE y[lane] = source[lane < count ? lane : count - 1];
    return *(vec *)y;
}

/* As load, with zeros in the further lanes. */
INLINE vec load_padded(const double *source, long long count) {
    if (count >= LANES) return *(const vec *)source;
    return only(lt(lane_numbers(), splat((double)count)), load(source, count));
}

INLINE void store(double *dest, vec x, long long count) {
    if (count >= LANES) *(vec *)dest = x;
    else EACH_LANE if (lane < count) dest[lane] = lane_of(x, lane);
}

#endif
