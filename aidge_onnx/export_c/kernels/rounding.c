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

static int32_t requantize(int32_t sum, factor f, const coding *y) {
    return encode((int64_t)sum * f.multiplier, f.shift, y);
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
