typedef struct {
    window window;
    int32_t x_zero;
    int32_t per_channel; /* 1 if each channel has a factor of its own, else 0 */
    coding y;
} conv_s8_params;

/* One pixel's codes from its sums, which lie `step` apart. */
static void store_pixel_X(const conv_s8_params *p, const factor *factors, const int32_t *sums, int32_t step, X_t *y) {
    const int32_t channels = p->window.out_channels, per_channel = p->per_channel;
    const coding result = p->y;
    for (int32_t c = 0; c < channels; c++) y[c] = (X_t)requantize(sums[c * step], factors[c * per_channel], &result);
}

/* Four inputs, less their zero point, for each of the two pixels that a convolution works on at a time. */
typedef union {
    int16_t inputs[8];
    int32_t words[4];
} input_block;

/* Puts `count` inputs of the pixel 0 or 1 into the blocks, from the position `at` on. */
#if WITH_DSP
static inline void widen_X(const X_t *x, int32_t count, int32_t zero, input_block *blocks, int32_t at, int32_t second) {
    /* A block holds the even pairs of both pixels, and then their odd ones. */
    if (at % 4 == 0) {
        for (input_block *next = blocks + at / 4; count >= 4; count -= 4, at += 4, x += 4, next++) {
            const pairs wide = load_inputs_X(x, zero);
            next->words[second] = wide.even;
            next->words[2 + second] = wide.odd;
        }
    }
    for (const int32_t end = at + count; at < end; at++) {
        blocks[at >> 2].inputs[4 * (at & 1) + 2 * second + (at >> 1 & 1)] = (int16_t)(*x++ - zero);
    }
}
#else
static inline void widen_X(const X_t *x, int32_t count, int32_t zero, input_block *blocks, int32_t at, int32_t second) {
    for (; count > 0; count--, at++) blocks[at >> 2].inputs[2 * (at & 3) + second] = (int16_t)(*x++ - zero);
}
#endif

static void widen_patch_X(const conv_s8_params *p, const X_t *x, patch inside, input_block *blocks, int32_t second) {
    const window *g = &p->window;
    /* Without dilation, the taps of a row are one run of codes. */
    const int32_t runs = g->dilation_x == 1 ? 1 : inside.columns;
    const int32_t length = (g->dilation_x == 1 ? inside.columns : 1) * g->in_channels;
    for (int32_t row = 0; row < inside.rows; row++) {
        for (int32_t run = 0; run < runs; run++) {
            const int32_t from = inside.pixel + row * g->dilation_y * g->in_width + run * g->dilation_x;
            const int32_t tap = inside.tap + row * g->kernel_width + run;
            widen_X(x + from * g->in_channels, length, p->x_zero, blocks, tap * g->in_channels, second);
        }
    }
}

/* Four sums that stay in registers. */
typedef struct {
    int32_t a, b, c, d;
} four_sums;

/* Adds one block's products with two filters: a and b are the first filter's sums for both pixels, c and d the other's. */
#if WITH_DSP
static inline four_sums add_block(four_sums s, const input_block *x, const int8_t *w) {
    const pairs u = load_weights(w), v = load_weights(w + 4);
    s.a = __smlad(x->words[2], u.odd, __smlad(x->words[0], u.even, s.a));
    s.b = __smlad(x->words[3], u.odd, __smlad(x->words[1], u.even, s.b));
    s.c = __smlad(x->words[2], v.odd, __smlad(x->words[0], v.even, s.c));
    s.d = __smlad(x->words[3], v.odd, __smlad(x->words[1], v.even, s.d));
    return s;
}
#else
static inline four_sums add_block(four_sums s, const input_block *x, const int8_t *w) {
    for (int32_t k = 0; k < 4; k++) {
        s.a += x->inputs[2 * k] * w[k];
        s.b += x->inputs[2 * k + 1] * w[k];
        s.c += x->inputs[2 * k] * w[4 + k];
        s.d += x->inputs[2 * k + 1] * w[4 + k];
    }
    return s;
}
#endif

/* The sums of the two pixels in the blocks, channel by channel. */
static void multiply_blocks(
    const input_block *blocks, int32_t count, const int8_t *w, const int32_t *bias, int32_t channels, int32_t *sums
) {
    const input_block *const end = blocks + count;
    for (; channels > 0; channels -= 2, bias += 2, sums += 4) {
        four_sums s = {bias[0], bias[0], bias[1], bias[1]};
        for (const input_block *x = blocks; x != end; x++, w += 8) s = add_block(s, x, w);
        sums[0] = s.a;
        sums[1] = s.b;
        sums[2] = s.c;
        sums[3] = s.d;
    }
}

/* A filter is [ky][kx][in channel], filled with zeros to a multiple of four. Filters and biases come in pairs, and the
   two filters of a pair take turns after every four weights. The scratch holds the blocks, and the sums of two pixels. */
static void conv_X(
    const conv_s8_params *p, const int8_t *w, const int32_t *bias, const factor *factors, const X_t *x, X_t *y,
    void *scratch
) {
    const window *g = &p->window;
    const int32_t taps = g->kernel_height * g->kernel_width, pixels = g->out_height * g->out_width;
    const int32_t count = (taps * g->in_channels + 3) / 4;
    input_block *const blocks = (input_block *)scratch;
    int32_t *const sums = (int32_t *)scratch + 4 * count;
    memset(blocks, 0, (size_t)count * sizeof *blocks);
    for (int32_t image = 0; image < g->batch; image++) {
        for (int32_t i = 0; i < pixels; i += 2) {
            const int32_t j = i + 1 < pixels ? i + 1 : i;
            const patch first = patch_at(g, i / g->out_width, i % g->out_width);
            const patch second = patch_at(g, j / g->out_width, j % g->out_width);
            if (first.rows * first.columns < taps || second.rows * second.columns < taps) {
                memset(blocks, 0, (size_t)count * sizeof *blocks);
            }
            widen_patch_X(p, x, first, blocks, 0);
            widen_patch_X(p, x, second, blocks, 1);
            multiply_blocks(blocks, count, w, bias, g->out_channels, sums);
            store_pixel_X(p, factors, sums, 2, y + i * g->out_channels);
            store_pixel_X(p, factors, sums + 1, 2, y + j * g->out_channels);
        }
        x += g->in_height * g->in_width * g->in_channels;
        y += pixels * g->out_channels;
    }
}

/* Adds one tap's products for four channels. */
#if WITH_DSP
static inline four_sums add_tap_X(four_sums s, const X_t *x, int32_t zero, const int8_t *w) {
    const pairs inputs = load_inputs_X(x, zero), weights = load_weights(w);
    s.a = __smlabb(inputs.even, weights.even, s.a);
    s.b = __smlabb(inputs.odd, weights.odd, s.b);
    s.c = __smlatt(inputs.even, weights.even, s.c);
    s.d = __smlatt(inputs.odd, weights.odd, s.d);
    return s;
}
#else
static inline four_sums add_tap_X(four_sums s, const X_t *x, int32_t zero, const int8_t *w) {
    s.a += (x[0] - zero) * w[0];
    s.b += (x[1] - zero) * w[1];
    s.c += (x[2] - zero) * w[2];
    s.d += (x[3] - zero) * w[3];
    return s;
}
#endif

/* The sums of one pixel. */
static void sum_taps_X(
    const conv_s8_params *p, const int8_t *w, const int32_t *bias, const X_t *x, const tap_offsets *taps,
    const tap_offsets *end, int32_t *sums
) {
    const int32_t zero = p->x_zero;
    int32_t left = p->window.in_channels;
    for (; left >= 4; left -= 4, w += 4, bias += 4, x += 4, sums += 4) {
        four_sums s = {bias[0], bias[1], bias[2], bias[3]};
        for (const tap_offsets *tap = taps; tap != end; tap++) s = add_tap_X(s, x + tap->x, zero, w + tap->w);
        sums[0] = s.a;
        sums[1] = s.b;
        sums[2] = s.c;
        sums[3] = s.d;
    }
    for (int32_t c = 0; c < left; c++) {
        int32_t sum = bias[c];
        for (const tap_offsets *tap = taps; tap != end; tap++) sum += (x[tap->x + c] - zero) * w[tap->w + c];
        sums[c] = sum;
    }
}

/* The weights are [ky][kx][channel]. The scratch holds the offsets of the taps, and the sums of one pixel. */
static void depthwise_X(
    const conv_s8_params *p, const int8_t *w, const int32_t *bias, const factor *factors, const X_t *x, X_t *y,
    void *scratch
) {
    const window *g = &p->window;
    tap_offsets *const taps = (tap_offsets *)scratch, *end = taps;
    int32_t *const sums = (int32_t *)scratch + 2 * g->kernel_height * g->kernel_width;
    patch listed = {0, 0, 0, 0};
    for (int32_t image = 0; image < g->batch; image++, x += g->in_height * g->in_width * g->in_channels) {
        for (int32_t out_y = 0; out_y < g->out_height; out_y++) {
            for (int32_t out_x = 0; out_x < g->out_width; out_x++, y += g->out_channels) {
                const patch inside = patch_at(g, out_y, out_x);
                if (!are_alike(inside, listed)) {
                    listed = inside;
                    end = list_taps(g, inside, taps);
                }
                sum_taps_X(p, w, bias, x + inside.pixel * g->in_channels, taps, end, sums);
                store_pixel_X(p, factors, sums, 1, y);
            }
        }
    }
}

typedef struct {
    int32_t depth, columns, x_zero;
    int32_t per_channel; /* 1 if each column has a factor of its own, else 0 */
    coding y;
} dense_s8_params;

/* Adds the products of four inputs with four columns. */
#if WITH_DSP
static inline four_sums add_inputs_X(four_sums s, const X_t *x, int32_t zero, const int8_t *w) {
    const pairs inputs = load_inputs_X(x, zero);
    const pairs a = load_weights(w), b = load_weights(w + 4), c = load_weights(w + 8), d = load_weights(w + 12);
    s.a = __smlad(inputs.odd, a.odd, __smlad(inputs.even, a.even, s.a));
    s.b = __smlad(inputs.odd, b.odd, __smlad(inputs.even, b.even, s.b));
    s.c = __smlad(inputs.odd, c.odd, __smlad(inputs.even, c.even, s.c));
    s.d = __smlad(inputs.odd, d.odd, __smlad(inputs.even, d.even, s.d));
    return s;
}
#else
static inline four_sums add_inputs_X(four_sums s, const X_t *x, int32_t zero, const int8_t *w) {
    for (int32_t k = 0; k < 4; k++) {
        s.a += (x[k] - zero) * w[k];
        s.b += (x[k] - zero) * w[4 + k];
        s.c += (x[k] - zero) * w[8 + k];
        s.d += (x[k] - zero) * w[12 + k];
    }
    return s;
}
#endif

/* One row times a matrix. The weights are tiles of [4 columns][4 inputs], first along the inputs. Zeros fill the last
   tiles, and the biases. */
static void dense_X(
    const dense_s8_params *p, const int8_t *w, const int32_t *bias, const factor *factors, const X_t *x, X_t *y
) {
    const int32_t whole = p->depth - p->depth % 4, zero = p->x_zero;
    X_t rest[4] = {0, 0, 0, 0};
    for (int32_t k = whole; k < p->depth; k++) rest[k - whole] = x[k];
    for (int32_t c = 0; c < p->columns; c += 4) {
        four_sums s = {bias[c], bias[c + 1], bias[c + 2], bias[c + 3]};
        for (const X_t *next = x; next != x + whole; next += 4, w += 16) s = add_inputs_X(s, next, zero, w);
        if (whole < p->depth) {
            s = add_inputs_X(s, rest, zero, w);
            w += 16;
        }
        const int32_t sums[4] = {s.a, s.b, s.c, s.d};
        for (int32_t i = 0; i < 4 && c + i < p->columns; i++) {
            y[c + i] = (X_t)requantize(sums[i], factors[(c + i) * p->per_channel], &p->y);
        }
    }
}
