static void max_pool_X(const window *g, const X_t *x, X_t *y) {
    pixel corner;
    for (int32_t n = 0; locate_window(g, n, &corner); n++, y += g->out_channels) {
        for (int32_t c = 0; c < g->out_channels; c++) y[c] = X_MIN;
        for (int32_t ky = 0; ky < g->kernel_height; ky++) {
            for (int32_t kx = 0; kx < g->kernel_width; kx++) {
                const int32_t tap = tap_offset(g, &corner, ky, kx);
                for (int32_t c = 0; tap >= 0 && c < g->out_channels; c++) y[c] = max_X(y[c], x[tap + c]);
            }
        }
    }
}

/* `counts` has the divisors of `period` pixels of the result, and then repeats. */
static void average_pool_f32(const window *g, const int32_t *counts, int32_t period, const float *x, float *y) {
    pixel corner;
    for (int32_t n = 0; locate_window(g, n, &corner); n++) {
        for (int32_t c = 0; c < g->out_channels; c++) {
            float sum = 0;
            for (int32_t ky = 0; ky < g->kernel_height; ky++) {
                float row = 0;
                for (int32_t kx = 0; kx < g->kernel_width; kx++) {
                    const int32_t tap = tap_offset(g, &corner, ky, kx);
                    if (tap >= 0) row += x[tap + c];
                }
                sum += row;
            }
            *y++ = sum / (float)counts[n % period];
        }
    }
}

typedef struct {
    int32_t x_zero;
    factor factor;
    coding y;
} mean_params;

/* The mean has 24 bits after the point until it is rounded. */
static int32_t encode_mean(const mean_params *p, int64_t sum, int32_t count) {
    const factor finer = {p->factor.multiplier, p->factor.shift + 24};
    return requantize_wide(divide_to_odd(sum * (1 << 24), count), finer, &p->y);
}

/* `counts` has the divisors of `period` pixels of the result, and then repeats. */
static void average_pool_X_Y(
    const window *g, const int32_t *counts, int32_t period, const mean_params *p, const X_t *x, Y_t *y
) {
    pixel corner;
    for (int32_t n = 0; locate_window(g, n, &corner); n++) {
        for (int32_t c = 0; c < g->out_channels; c++) {
            int64_t sum = 0;
            for (int32_t ky = 0; ky < g->kernel_height; ky++) {
                for (int32_t kx = 0; kx < g->kernel_width; kx++) {
                    const int32_t tap = tap_offset(g, &corner, ky, kx);
                    if (tap >= 0) sum += x[tap + c] - p->x_zero;
                }
            }
            *y++ = (Y_t)encode_mean(p, sum, counts[n % period]);
        }
    }
}
