/* A convolution in groups. A transposed one has its input spread out, with zeros between the pixels. */
typedef struct {
    window window;
    int32_t groups, spread_y, spread_x;
    float low, high;
} grouped_f32_params;

/* The weights are [out channel][ky][kx][in channel of the group]. */
static void grouped_conv_f32(const grouped_f32_params *p, const float *w, const float *bias, const float *x, float *y) {
    const window *g = &p->window;
    const int32_t depth = g->in_channels / p->groups, per_group = g->out_channels / p->groups;
    const int32_t filter = g->kernel_height * g->kernel_width * depth;
    pixel corner;
    for (int32_t n = 0; locate_window(g, n, &corner); n++, y += g->out_channels) {
        for (int32_t c = 0; c < g->out_channels; c++) y[c] = 0;
        for (int32_t ky = 0; ky < g->kernel_height; ky++) {
            for (int32_t kx = 0; kx < g->kernel_width; kx++) {
                const int32_t row = corner.row + ky * g->dilation_y, column = corner.column + kx * g->dilation_x;
                const int32_t tap = pixel_offset(g, corner.image, row / p->spread_y, column / p->spread_x);
                if (tap < 0 || row % p->spread_y || column % p->spread_x) continue;
                for (int32_t c = 0; c < g->out_channels; c++) {
                    const float *in = x + tap + c / per_group * depth;
                    const float *weights = w + c * filter + (ky * g->kernel_width + kx) * depth;
                    float sum = 0;
                    for (int32_t k = 0; k < depth; k++) sum += in[k] * weights[k];
                    y[c] += sum;
                }
            }
        }
        for (int32_t c = 0; c < g->out_channels; c++) y[c] = clip_f32(y[c] + bias[c], p->low, p->high);
    }
}

/* Each element of y is a sum of products along `depth`. */
static void matmul_X(const axis *axes, const axis *depth, const X_t *a, const X_t *b, X_t *y) {
    place at, in;
    FOR_EACH(at, axes) {
        X_t sum = 0;
        FOR_EACH(in, depth) sum = add_X(sum, mul_X(a[at.a + in.a], b[at.b + in.b]));
        y[at.y] = sum;
    }
}

/* What a channel of an integer product has for itself. */
typedef struct {
    int32_t w_zero;
    factor factor;
} channel;

/* Sums and biases have `fraction` bits after the point, for a bias that is no whole number of steps. */
typedef struct {
    int32_t x_zero, fraction;
    coding y;
} product_params;

static int32_t encode_product(const product_params *p, int64_t sum, int64_t bias, factor f) {
    f.shift += p->fraction;
    return requantize_wide(sum * ((int64_t)1 << p->fraction) + bias, f, &p->y);
}

/* The sum of products of one filter, [ky][kx][depth], and the window of x. */
static int64_t window_sum_X_W(
    const window *g, const pixel *corner, int32_t depth, const W_t *w, int32_t w_zero, const X_t *x, int32_t x_zero
) {
    int64_t sum = 0;
    for (int32_t ky = 0; ky < g->kernel_height; ky++) {
        for (int32_t kx = 0; kx < g->kernel_width; kx++, w += depth) {
            const int32_t tap = tap_offset(g, corner, ky, kx);
            if (tap < 0) continue;
            for (int32_t k = 0; k < depth; k++) sum += (int64_t)(x[tap + k] - x_zero) * (w[k] - w_zero);
        }
    }
    return sum;
}

static int64_t row_sum_X_W(const axis *depth, const X_t *a, int32_t a_zero, const W_t *b, int32_t b_zero) {
    int64_t sum = 0;
    for (int32_t k = 0; k < depth->size; k++) sum += (int64_t)(a[k * depth->a] - a_zero) * (b[k * depth->b] - b_zero);
    return sum;
}

/* With sums of 64 bits. The weights are [out channel][ky][kx][in channel of the group]. */
static void grouped_conv_X_W_Y(
    const window *g, int32_t groups, const product_params *p, const channel *channels, const int64_t *bias,
    const W_t *w, const X_t *x, Y_t *y
) {
    const int32_t depth = g->in_channels / groups, per_group = g->out_channels / groups;
    pixel corner;
    for (int32_t n = 0; locate_window(g, n, &corner); n++) {
        for (int32_t c = 0; c < g->out_channels; c++) {
            const W_t *filter = w + c * g->kernel_height * g->kernel_width * depth;
            const X_t *group = x + c / per_group * depth;
            const int64_t sum = window_sum_X_W(g, &corner, depth, filter, channels[c].w_zero, group, p->x_zero);
            *y++ = (Y_t)encode_product(p, sum, bias[c], channels[c].factor);
        }
    }
}

/* With sums of 64 bits. The operand c is the channel and its bias. */
static void matmul_X_W_Y(
    const axis *axes, const axis *depth, const product_params *p, const channel *channels, const int64_t *bias,
    const X_t *a, const W_t *b, Y_t *y
) {
    place at;
    FOR_EACH(at, axes) {
        const int64_t sum = row_sum_X_W(depth, a + at.a, p->x_zero, b + at.b, channels[at.c].w_zero);
        y[at.y] = (Y_t)encode_product(p, sum, bias[at.c], channels[at.c].factor);
    }
}

/* ConvInteger. The weights are [out channel][ky][kx][in channel of the group]. */
static void conv_sums_X_W(
    const window *g, int32_t groups, const W_t *w, const W_t *w_zeros, const X_t *x, const X_t *x_zero, int32_t *y
) {
    const int32_t depth = g->in_channels / groups, per_group = g->out_channels / groups;
    pixel corner;
    for (int32_t n = 0; locate_window(g, n, &corner); n++) {
        for (int32_t c = 0; c < g->out_channels; c++) {
            const W_t *filter = w + c * g->kernel_height * g->kernel_width * depth;
            *y++ = (int32_t)window_sum_X_W(g, &corner, depth, filter, w_zeros[c], x + c / per_group * depth, *x_zero);
        }
    }
}

/* MatMulInteger. The operand c is the zero point of b. */
static void matmul_sums_X_W(
    const axis *axes, const axis *depth, const X_t *a, const X_t *a_zero, const W_t *b, const W_t *b_zeros, int32_t *y
) {
    place at;
    FOR_EACH(at, axes) y[at.y] = (int32_t)row_sum_X_W(depth, a + at.a, *a_zero, b + at.b, b_zeros[at.c]);
}
