/* Stands for multiplier / 2^shift, with a shift from 1 to 62. */
typedef struct {
    int32_t multiplier, shift;
} factor;

/* The zero point of a result, and its least and greatest code, which hold a fused ReLU or Clip. */
typedef struct {
    int32_t zero, low, high;
} coding;

/* The code of value / 2^shift, rounded to nearest with ties to even. */
static int32_t encode(int64_t value, int32_t shift, const coding *y) {
    const int64_t below_half = ((int64_t)1 << (shift - 1)) - 1;
    const int64_t code = ((value + below_half + (value >> shift & 1)) >> shift) + y->zero;
    return code < y->low ? y->low : code > y->high ? y->high : (int32_t)code;
}

/* As `encode`. A factor below 1/4 needs only the product's upper word, which spares a small processor most of the work. */
static inline int32_t requantize(int32_t sum, factor f, const coding *y) {
    const int64_t product = (int64_t)sum * f.multiplier;
    if (f.shift <= 32) return encode(product, f.shift, y);
    const int32_t upper = (int32_t)(product >> 32), halves = upper >> (f.shift - 33);
    int32_t code = (halves + 1) >> 1;
    if ((uint32_t)product == 0 && (halves & 1) && halves * ((int32_t)1 << (f.shift - 33)) == upper) code &= ~1; /* a tie */
    code += y->zero;
    return code < y->low ? y->low : code > y->high ? y->high : code;
}

/* For a sum that may exceed 32 bits, and a shift of any size. Its low bits are dropped, but for whether one was set. */
static int32_t requantize_wide(int64_t sum, factor f, const coding *y) {
    while (sum > INT32_MAX || sum < -INT32_MAX || f.shift > 62) {
        sum = sum >> 1 | (sum & 1);
        f.shift--;
    }
    return encode(sum * f.multiplier, f.shift < 1 ? 1 : f.shift, y);
}

/* Odd if it is not exact, so that a later rounding never takes it for a tie. */
static int64_t divide_to_odd(int64_t sum, int64_t count) {
    const int64_t quotient = sum / count;
    return quotient * count == sum ? quotient : (quotient - (sum < 0)) | 1;
}
