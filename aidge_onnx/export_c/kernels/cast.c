static void cast_X_Y(const axis *axes, const X_t *x, Y_t *y) {
    place at;
    FOR_EACH(at, axes) y[at.y] = (Y_t)x[at.a];
}

static void cast_X_bool(const axis *axes, const X_t *x, uint8_t *y) {
    place at;
    FOR_EACH(at, axes) y[at.y] = x[at.a] != 0;
}

/* Toward zero. C leaves what is out of range undefined: here it saturates at 64 bits and then wraps, and NaN gives 0. */
static void truncate_X_Y(const axis *axes, const X_t *x, Y_t *y) {
    const X_t end = 9223372036854775808.0f;
    place at;
    FOR_EACH(at, axes) {
        const X_t v = x[at.a];
        y[at.y] = (Y_t)(v >= end ? INT64_MAX : v <= -end ? INT64_MIN : v == v ? (int64_t)v : 0);
    }
}

static void truncate_X_u64(const axis *axes, const X_t *x, uint64_t *y) {
    const X_t half = 9223372036854775808.0f;
    place at;
    FOR_EACH(at, axes) {
        const X_t v = x[at.a];
        if (v >= 0) y[at.y] = v >= 2 * half ? UINT64_MAX : (uint64_t)v;
        else y[at.y] = (uint64_t)(v <= -half ? INT64_MIN : v == v ? (int64_t)v : 0);
    }
}

/* From the bits of float16. */
static void widen_half(const axis *axes, const uint16_t *x, float *y) {
    place at;
    FOR_EACH(at, axes) {
        const int exponent = x[at.a] >> 10 & 31, fraction = x[at.a] & 1023;
        float size = exponent ? ldexpf((float)(fraction + 1024), exponent - 25) : ldexpf((float)fraction, -24);
        if (exponent == 31) size = fraction ? NAN : INFINITY;
        y[at.y] = x[at.a] >> 15 ? -size : size;
    }
}

/* To the bits of float16, with ties to even. */
static void halve_X(const axis *axes, const X_t *x, uint16_t *y) {
    place at;
    FOR_EACH(at, axes) {
        const double v = (double)x[at.a], size = fabs(v);
        int exponent = -13, bits = v == v ? 0x7c00 : 0x7e00;
        if (size < 65520) {
            if (size >= 0x1p-14) frexp(size, &exponent);
            bits = (exponent + 13) * 1024 + (int)rint(ldexp(size, 11 - exponent));
        }
        y[at.y] = (uint16_t)(signbit(v) ? bits | 0x8000 : bits);
    }
}
