typedef struct {
    window window;
    float low, high; /* of a fused ReLU or Clip */
} conv_f32_params;

/* The weights are [out channel][ky][kx][in channel]. */
static void conv_f32(const conv_f32_params *p, const float *w, const float *bias, const float *x, float *y) {
    const window *g = &p->window;
    pixel corner;
    for (int32_t n = 0; locate_window(g, n, &corner); n++) {
        const float *weights = w;
        for (int32_t c = 0; c < g->out_channels; c++) {
            float sum = 0;
            for (int32_t ky = 0; ky < g->kernel_height; ky++) {
                for (int32_t kx = 0; kx < g->kernel_width; kx++, weights += g->in_channels) {
                    const int32_t tap = tap_offset(g, &corner, ky, kx);
                    for (int32_t k = 0; tap >= 0 && k < g->in_channels; k++) sum += x[tap + k] * weights[k];
                }
            }
            *y++ = clip_f32(sum + bias[c], p->low, p->high);
        }
    }
}

/* The weights are [ky][kx][channel]. */
static void depthwise_f32(const conv_f32_params *p, const float *w, const float *bias, const float *x, float *y) {
    const window *g = &p->window;
    pixel corner;
    for (int32_t n = 0; locate_window(g, n, &corner); n++) {
        for (int32_t c = 0; c < g->out_channels; c++) {
            float sum = 0;
            for (int32_t ky = 0; ky < g->kernel_height; ky++) {
                for (int32_t kx = 0; kx < g->kernel_width; kx++) {
                    const int32_t tap = tap_offset(g, &corner, ky, kx);
                    if (tap >= 0) sum += x[tap + c] * w[(ky * g->kernel_width + kx) * g->out_channels + c];
                }
            }
            *y++ = clip_f32(sum + bias[c], p->low, p->high);
        }
    }
}

typedef struct {
    int32_t rows, depth, columns;
    float low, high; /* of a fused ReLU or Clip */
} dense_f32_params;

/* The weights are [column][depth]. */
static void dense_f32(const dense_f32_params *p, const float *w, const float *bias, const float *x, float *y) {
    for (int32_t row = 0; row < p->rows; row++, x += p->depth) {
        for (int32_t c = 0; c < p->columns; c++) {
            float sum = 0;
            for (int32_t k = 0; k < p->depth; k++) sum += x[k] * w[c * p->depth + k];
            *y++ = clip_f32(sum + bias[c], p->low, p->high);
        }
    }
}
