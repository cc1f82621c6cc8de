typedef struct {
    window window;
    int32_t x_zero, per_channel; /* whether each channel has a factor of its own */
    coding y;
} conv_s8_params;

/* The weights are [out channel][ky][kx][in channel]. */
static void conv_s8(
    const conv_s8_params *p, const int8_t *w, const int32_t *bias, const factor *factors, const int8_t *x, int8_t *y
) {
    const window *g = &p->window;
    pixel corner;
    for (int32_t n = 0; locate_window(g, n, &corner); n++) {
        const int8_t *weights = w;
        for (int32_t c = 0; c < g->out_channels; c++) {
            int32_t sum = bias[c];
            for (int32_t ky = 0; ky < g->kernel_height; ky++) {
                for (int32_t kx = 0; kx < g->kernel_width; kx++, weights += g->in_channels) {
                    const int32_t tap = tap_offset(g, &corner, ky, kx);
                    for (int32_t k = 0; tap >= 0 && k < g->in_channels; k++) sum += (x[tap + k] - p->x_zero) * weights[k];
                }
            }
            *y++ = (int8_t)requantize(sum, factors[p->per_channel * c], &p->y);
        }
    }
}

/* The weights are [ky][kx][channel]. */
static void depthwise_s8(
    const conv_s8_params *p, const int8_t *w, const int32_t *bias, const factor *factors, const int8_t *x, int8_t *y
) {
    const window *g = &p->window;
    pixel corner;
    for (int32_t n = 0; locate_window(g, n, &corner); n++) {
        for (int32_t c = 0; c < g->out_channels; c++) {
            int32_t sum = bias[c];
            for (int32_t ky = 0; ky < g->kernel_height; ky++) {
                for (int32_t kx = 0; kx < g->kernel_width; kx++) {
                    const int32_t tap = tap_offset(g, &corner, ky, kx);
                    if (tap >= 0) sum += (x[tap + c] - p->x_zero) * w[(ky * g->kernel_width + kx) * g->out_channels + c];
                }
            }
            *y++ = (int8_t)requantize(sum, factors[p->per_channel * c], &p->y);
        }
    }
}

typedef struct {
    int32_t rows, depth, columns;
    int32_t x_zero, per_channel; /* whether each column has a factor of its own */
    coding y;
} dense_s8_params;

/* The weights are [column][depth]. */
static void dense_s8(
    const dense_s8_params *p, const int8_t *w, const int32_t *bias, const factor *factors, const int8_t *x, int8_t *y
) {
    for (int32_t row = 0; row < p->rows; row++, x += p->depth) {
        for (int32_t c = 0; c < p->columns; c++) {
            int32_t sum = bias[c];
            for (int32_t k = 0; k < p->depth; k++) sum += (x[k] - p->x_zero) * w[c * p->depth + k];
            *y++ = (int8_t)requantize(sum, factors[p->per_channel * c], &p->y);
        }
    }
}
