/* One of the elements that a position of a resized axis is made from. */
typedef struct {
    int32_t offset;
    float weight;
} sample;

/* Resizes two axes. In the walk, b and c are where a position's samples begin among `rows` and `columns`. */
static void interpolate_f32(
    const axis *axes, int32_t height, const sample *rows, int32_t width, const sample *columns, const float *x, float *y
) {
    place at;
    FOR_EACH(at, axes) {
        float sum = 0;
        for (const sample *row = rows + at.b; row < rows + at.b + height; row++) {
            float line = 0;
            for (const sample *column = columns + at.c; column < columns + at.c + width; column++) {
                line += column->weight * x[at.a + row->offset + column->offset];
            }
            sum += row->weight * line;
        }
        y[at.y] = sum;
    }
}

/* One of the elements that a position of a resized axis is made from. Its weight has 22 bits after the point. */
typedef struct {
    int32_t offset, weight;
} fixed_sample;

/* One position, with 44 bits after the point. */
static int64_t weighted_X(
    int32_t height, const fixed_sample *rows, int32_t width, const fixed_sample *columns, int32_t zero, const X_t *x
) {
    int64_t sum = 0;
    for (const fixed_sample *row = rows; row < rows + height; row++) {
        int64_t line = 0;
        for (const fixed_sample *column = columns; column < columns + width; column++) {
            line += (int64_t)column->weight * (x[row->offset + column->offset] - zero);
        }
        sum += row->weight * line;
    }
    return sum;
}

/* Resizes two axes. In the walk, b and c are where a position's samples begin among `rows` and `columns`. */
static void interpolate_X_Y(
    const axis *axes, int32_t height, const fixed_sample *rows, int32_t width, const fixed_sample *columns,
    const mean_params *p, const X_t *x, Y_t *y
) {
    const factor finer = {p->factor.multiplier, p->factor.shift + 44};
    place at;
    FOR_EACH(at, axes) {
        const int64_t sum = weighted_X(height, rows + at.b, width, columns + at.c, p->x_zero, x + at.a);
        y[at.y] = (Y_t)requantize_wide(sum, finer, &p->y);
    }
}

/* Resizes two axes of plain integers, and truncates. What the rounded weights leave just short of a number reaches it. */
static void bilinear_X(
    const axis *axes, int32_t height, const fixed_sample *rows, int32_t width, const fixed_sample *columns,
    const X_t *x, X_t *y
) {
    const int64_t one = (int64_t)1 << 44, slack = one >> 12;
    place at;
    FOR_EACH(at, axes) {
        const int64_t sum = weighted_X(height, rows + at.b, width, columns + at.c, 0, x + at.a);
        y[at.y] = (X_t)((sum < 0 ? sum - slack : sum + slack) / one);
    }
}
