/* Four neighbouring channels, which stay in registers. */
typedef struct {
    float a, b, c, d;
} four_floats;

static inline four_floats load_four(const float *x) {
    const four_floats four = {x[0], x[1], x[2], x[3]};
    return four;
}

static inline four_floats add_scaled(four_floats s, four_floats w, float x) {
    s.a += w.a * x;
    s.b += w.b * x;
    s.c += w.c * x;
    s.d += w.d * x;
    return s;
}

/* Adds the biases, clips, and stores the first `count`, or all four. */
static inline void store_four(four_floats s, const float *bias, float low, float high, int32_t count, float *y) {
    y[0] = clip_f32(s.a + bias[0], low, high);
    if (count > 1) y[1] = clip_f32(s.b + bias[1], low, high);
    if (count > 2) y[2] = clip_f32(s.c + bias[2], low, high);
    if (count > 3) y[3] = clip_f32(s.d + bias[3], low, high);
}

/* Pixels whose sums run over the same weights. Each sum is over rows of runs of neighbouring inputs. */
typedef struct {
    int32_t pixels, x_per_pixel;
    int32_t rows, x_per_row, w_per_row;
    int32_t runs, x_per_run, length;
    int32_t channels, depth;
    float low, high;
} strip;

/* Four pixels by four channels. */
static void multiply_four_pixels(
    const strip *t, const float *w, const float *bias, int32_t count, const float *x, float *y
) {
    four_floats s0 = {0, 0, 0, 0}, s1 = s0, s2 = s0, s3 = s0;
    for (int32_t row = 0; row < t->rows; row++) {
        const float *weights = w + row * t->w_per_row;
        for (int32_t run = 0; run < t->runs; run++) {
            const float *x0 = x + row * t->x_per_row + run * t->x_per_run;
            const float *x1 = x0 + t->x_per_pixel, *x2 = x1 + t->x_per_pixel, *x3 = x2 + t->x_per_pixel;
            for (int32_t k = 0; k < t->length; k++, weights += 4) {
                const four_floats four = load_four(weights);
                s0 = add_scaled(s0, four, x0[k]);
                s1 = add_scaled(s1, four, x1[k]);
                s2 = add_scaled(s2, four, x2[k]);
                s3 = add_scaled(s3, four, x3[k]);
            }
        }
    }
    store_four(s0, bias, t->low, t->high, count, y);
    store_four(s1, bias, t->low, t->high, count, y + t->channels);
    store_four(s2, bias, t->low, t->high, count, y + 2 * t->channels);
    store_four(s3, bias, t->low, t->high, count, y + 3 * t->channels);
}

/* One pixel by four channels. */
static void multiply_one_pixel(
    const strip *t, const float *w, const float *bias, int32_t count, const float *x, float *y
) {
    four_floats s = {0, 0, 0, 0};
    for (int32_t row = 0; row < t->rows; row++) {
        const float *weights = w + row * t->w_per_row;
        for (int32_t run = 0; run < t->runs; run++) {
            const float *inputs = x + row * t->x_per_row + run * t->x_per_run;
            for (int32_t k = 0; k < t->length; k++, weights += 4) s = add_scaled(s, load_four(weights), inputs[k]);
        }
    }
    store_four(s, bias, t->low, t->high, count, y);
}

static void multiply_strip(const strip *t, const float *w, const float *bias, const float *x, float *y) {
    for (int32_t i = 0; i < t->pixels; i += t->pixels - i >= 4 ? 4 : 1) {
        for (int32_t c = 0; c < t->channels; c += 4) {
            const float *weights = w + c * t->depth, *inputs = x + i * t->x_per_pixel;
            float *results = y + i * t->channels + c;
            if (t->pixels - i >= 4) multiply_four_pixels(t, weights, bias + c, t->channels - c, inputs, results);
            else multiply_one_pixel(t, weights, bias + c, t->channels - c, inputs, results);
        }
    }
}

typedef struct {
    window window;
    float low, high; /* of a fused ReLU or Clip */
} conv_f32_params;

/* The weights are [out channel / 4][ky][kx][in channel][4], and zeros fill the last four. */
static void conv_f32(const conv_f32_params *p, const float *w, const float *bias, const float *x, float *y) {
    const window *g = &p->window;
    strip t;
    t.x_per_row = g->dilation_y * g->in_width * g->in_channels;
    t.w_per_row = 4 * g->kernel_width * g->in_channels;
    t.x_per_run = g->dilation_x * g->in_channels;
    t.channels = g->out_channels;
    t.depth = g->kernel_height * g->kernel_width * g->in_channels;
    t.low = p->low;
    t.high = p->high;
    for (int32_t image = 0; image < g->batch; image++, x += g->in_height * g->in_width * g->in_channels) {
        for (int32_t out_y = 0; out_y < g->out_height; out_y++) {
            for (int32_t out_x = 0; out_x < g->out_width; out_x += t.pixels, y += t.pixels * t.channels) {
                const patch inside = patch_at(g, out_y, out_x);
                t.pixels = 1;
                while (out_x + t.pixels < g->out_width && are_alike(inside, patch_at(g, out_y, out_x + t.pixels))) {
                    t.pixels++;
                }
                t.x_per_pixel = inside.rows && t.pixels > 1 ? g->stride_x * g->in_channels : 0;
                t.rows = inside.rows;
                /* Without dilation, the taps of a row are one run. */
                t.runs = g->dilation_x == 1 ? 1 : inside.columns;
                t.length = (g->dilation_x == 1 ? inside.columns : 1) * g->in_channels;
                multiply_strip(&t, w + 4 * inside.tap * g->in_channels, bias, x + inside.pixel * g->in_channels, y);
            }
        }
    }
}

/* The weights are [ky][kx][channel]. The scratch holds the offsets of the taps. */
static void depthwise_f32(
    const conv_f32_params *p, const float *w, const float *bias, const float *x, float *y, void *scratch
) {
    const window *g = &p->window;
    const int32_t channels = g->in_channels, whole = channels - channels % 4;
    const float low = p->low, high = p->high;
    tap_offsets *const taps = (tap_offsets *)scratch, *end = taps;
    patch listed = {0, 0, 0, 0};
    for (int32_t image = 0; image < g->batch; image++, x += g->in_height * g->in_width * channels) {
        for (int32_t out_y = 0; out_y < g->out_height; out_y++) {
            for (int32_t out_x = 0; out_x < g->out_width; out_x++, y += channels) {
                const patch inside = patch_at(g, out_y, out_x);
                const float *inputs = x + inside.pixel * channels;
                if (!are_alike(inside, listed)) {
                    listed = inside;
                    end = list_taps(g, inside, taps);
                }
                for (int32_t c = 0; c < whole; c += 4) {
                    four_floats s = {0, 0, 0, 0};
                    for (const tap_offsets *tap = taps; tap != end; tap++) {
                        const four_floats u = load_four(inputs + c + tap->x), v = load_four(w + c + tap->w);
                        s.a += u.a * v.a;
                        s.b += u.b * v.b;
                        s.c += u.c * v.c;
                        s.d += u.d * v.d;
                    }
                    store_four(s, bias + c, low, high, 4, y + c);
                }
                for (int32_t c = whole; c < channels; c++) {
                    float sum = 0;
                    for (const tap_offsets *tap = taps; tap != end; tap++) sum += inputs[c + tap->x] * w[c + tap->w];
                    y[c] = clip_f32(sum + bias[c], low, high);
                }
            }
        }
    }
}

typedef struct {
    int32_t rows, depth, columns;
    float low, high; /* of a fused ReLU or Clip */
} dense_f32_params;

/* The weights are [column / 4][depth][4], and zeros fill the last four. */
static void dense_f32(const dense_f32_params *p, const float *w, const float *bias, const float *x, float *y) {
    const strip t = {
        .pixels = p->rows, .x_per_pixel = p->depth, .rows = 1, .runs = 1, .length = p->depth,
        .channels = p->columns, .depth = p->depth, .low = p->low, .high = p->high
    };
    multiply_strip(&t, w, bias, x, y);
}
