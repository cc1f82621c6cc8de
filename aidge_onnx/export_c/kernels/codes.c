/* NaN gives the least code. */
static void quantize_Y(const axis *axes, const float *x, const float *scale, const Y_t *zero, Y_t *y) {
    place at;
    FOR_EACH(at, axes) {
        const float code = rintf(x[at.a] / scale[at.b]) + (float)zero[at.c];
        y[at.y] = code >= Y_MAX ? Y_MAX : code > Y_MIN ? (Y_t)code : Y_MIN;
    }
}

static void dequantize_X(const axis *axes, const X_t *x, const float *scale, const X_t *zero, float *y) {
    place at;
    FOR_EACH(at, axes) y[at.y] = (float)(x[at.a] - zero[at.c]) * scale[at.b];
}

static void dequantize_s32(const axis *axes, const int32_t *x, const float *scale, const int32_t *zero, float *y) {
    place at;
    FOR_EACH(at, axes) y[at.y] = (float)((int64_t)x[at.a] - zero[at.c]) * scale[at.b];
}

typedef struct {
    int32_t x_zero;
    factor positive, negative; /* they differ for a LeakyRelu */
    coding y;
} rescale_params;

static void rescale_X_Y(const axis *axes, const rescale_params *p, const X_t *x, Y_t *y) {
    place at;
    FOR_EACH(at, axes) {
        const int32_t steps = x[at.a] - p->x_zero;
        y[at.y] = (Y_t)requantize(steps, steps < 0 ? p->negative : p->positive, &p->y);
    }
}

/* The table has the results for the codes from `first` to `last`. Beyond those they stay the same. */
static void lookup_X_Y(const axis *axes, const Y_t *table, int32_t first, int32_t last, const X_t *x, Y_t *y) {
    place at;
    FOR_EACH(at, axes) y[at.y] = table[clip_s32(x[at.a], first, last) - first];
}

/* A long table, kept exactly in less room. Every 2^spacing-th entry is a knot, and for each entry `residues` has in
   `bits` bits how far above the line between its knots it lies, counted from `least`. */
typedef struct {
    int32_t first, last, spacing, bits, least;
} curve_params;

static void curve_X_Y(
    const axis *axes, const curve_params *p, const Y_t *knots, const uint8_t *residues, const X_t *x, Y_t *y
) {
    place at;
    FOR_EACH(at, axes) {
        const int32_t entry = clip_s32(x[at.a], p->first, p->last) - p->first, knot = entry >> p->spacing;
        const int32_t rise = (knots[knot + 1] - knots[knot]) * (entry - (knot << p->spacing)) >> p->spacing;
        const int32_t bit = entry * p->bits, residue = residues[bit / 8] >> bit % 8 & ((1 << p->bits) - 1);
        y[at.y] = (Y_t)(knots[knot] + rise + p->least + residue);
    }
}

/* QuantizedLeakyReLU: x * alpha * 2^exponent where x is negative, floored and saturated. */
static void shifted_leaky_X(const axis *axes, int32_t alpha, int32_t exponent, const X_t *x, X_t *y) {
    place at;
    FOR_EACH(at, axes) {
        const int64_t product = (int64_t)x[at.a] * alpha;
        const int64_t scaled = exponent > 0 ? product * ((int64_t)1 << exponent) : product >> -exponent;
        y[at.y] = x[at.a] < 0 ? (X_t)clip_s64(scaled, X_MIN, X_MAX) : x[at.a];
    }
}

typedef struct {
    int32_t a_zero, b_zero, a_multiplier, b_multiplier, shift;
    coding y;
} add_params;

/* It subtracts if b's multiplier is negative. */
static void add_X_W_Y(const axis *axes, const add_params *p, const X_t *a, const W_t *b, Y_t *y) {
    place at;
    FOR_EACH(at, axes) {
        const int64_t first = (int64_t)(a[at.a] - p->a_zero) * p->a_multiplier;
        y[at.y] = (Y_t)encode(first + (int64_t)(b[at.b] - p->b_zero) * p->b_multiplier, p->shift, &p->y);
    }
}

typedef struct {
    int32_t a_zero, b_zero;
    factor factor;
    coding y;
} mul_params;

static void mul_X_W_Y(const axis *axes, const mul_params *p, const X_t *a, const W_t *b, Y_t *y) {
    place at;
    FOR_EACH(at, axes) {
        y[at.y] = (Y_t)requantize_wide((int64_t)(a[at.a] - p->a_zero) * (b[at.b] - p->b_zero), p->factor, &p->y);
    }
}

/* That of DynamicQuantizeLinear. */
static float dynamicscale_f32(float low, float high) { return high == low ? 1 : (high - low) / 255; }
