/* Arm's DSP extension multiplies two pairs of 16 bits at once. The results are the same with it and without it. */
#if defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_SIMD32) && !defined(__ARM_BIG_ENDIAN) && \
    (defined(__clang__) || !defined(__GNUC__) || __GNUC__ >= 10) /* earlier ones lack the intrinsics */
#include <arm_acle.h>
#define WITH_DSP 1
#else
#define WITH_DSP 0
#endif

#if WITH_DSP
/* Four codes as two pairs of 16 bits: the first with the third, and the second with the fourth. */
typedef struct {
    int32_t even, odd;
} pairs;
#endif

#if WITH_DSP
/* The address need not be aligned. */
static inline int32_t load_word(const void *address) {
    int32_t word;
    memcpy(&word, address, sizeof word);
    return word;
}
#endif

#if WITH_DSP
static inline pairs load_weights(const int8_t *w) {
    const int32_t word = load_word(w);
    const pairs wide = {__sxtb16(word), __sxtb16(word >> 8)};
    return wide;
}
#endif

#if WITH_DSP
static inline int32_t in_both_halves(int32_t number) {
    return number * 0x10000 + (number & 0xFFFF);
}
#endif

#if WITH_DSP
/* Four codes, less their zero point. */
static inline pairs load_inputs_s8(const int8_t *x, int32_t zero) {
    const int32_t word = load_word(x), offset = in_both_halves(-zero);
    const pairs wide = {__sxtab16(offset, word), __sxtab16(offset, word >> 8)};
    return wide;
}
#endif

#if WITH_DSP
/* Four codes, less their zero point. */
static inline pairs load_inputs_u8(const uint8_t *x, int32_t zero) {
    const uint32_t word = (uint32_t)load_word(x), offset = (uint32_t)in_both_halves(-zero);
    const pairs wide = {(int32_t)__uxtab16(offset, word), (int32_t)__uxtab16(offset, word >> 8)};
    return wide;
}
#endif
