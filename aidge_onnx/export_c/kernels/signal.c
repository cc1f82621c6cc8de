/* For the input and the result: how many numbers a row has, the step between them, and that to an imaginary part. */
typedef struct {
    int32_t length;
    int32_t x_count, x_step, x_is_complex, x_imaginary;
    int32_t y_count, y_step, y_is_complex, y_imaginary;
} fourier_params;

/* The Fourier transform of each weighted row, summed directly. `roots` has the `length` roots of unity. */
static void fourier_f32(
    const axis *rows, const fourier_params *p, const float *roots, const float *weights, const float *x, float *y
) {
    place at;
    FOR_EACH(at, rows) {
        for (int32_t k = 0; k < p->y_count; k++) {
            float real = 0, imaginary = 0;
            for (int32_t n = 0, turn = 0; n < p->x_count; n++, turn = (turn + k) % p->length) {
                const float *z = x + at.a + n * p->x_step, *root = roots + 2 * turn;
                const float a = weights[n] * z[0], b = p->x_is_complex ? weights[n] * z[p->x_imaginary] : 0;
                real += a * root[0] - b * root[1];
                imaginary += a * root[1] + b * root[0];
            }
            y[at.y + k * p->y_step] = real;
            if (p->y_is_complex) y[at.y + k * p->y_step + p->y_imaginary] = imaginary;
        }
    }
}
