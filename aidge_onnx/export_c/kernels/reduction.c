/* Joins by F what G makes of the elements. Short runs are joined first, so that a long sum of floats does not drift. */
static void reduce_F_G_X(const axis *kept, const axis *along, const X_t *start, const X_t *x, X_t *y) {
    place at, in;
    FOR_EACH(at, kept) {
        X_t total = *start, run = *start;
        int32_t count = 0;
        FOR_EACH(in, along) {
            run = F_X(run, G_X(x[at.a + in.a]));
            if (++count % 64 == 0) {
                total = F_X(total, run);
                run = *start;
            }
        }
        y[at.y] = F_X(total, run);
    }
}

static void mean_X_Y(const axis *kept, const axis *along, int32_t count, const mean_params *p, const X_t *x, Y_t *y) {
    place at, in;
    FOR_EACH(at, kept) {
        int64_t sum = 0;
        FOR_EACH(in, along) sum += x[at.a + in.a];
        y[at.y] = (Y_t)encode_mean(p, sum - (int64_t)count * p->x_zero, count);
    }
}

/* Where along the row the element lies that F, which is min or max, chooses. NaN outranks all numbers. */
static void arg_F_X(const axis *kept, const axis *row, int32_t takes_last, const X_t *x, int64_t *y) {
    place at;
    FOR_EACH(at, kept) {
        int32_t best = 0;
        for (int32_t i = 1; i < row->size; i++) {
            const X_t held = x[at.a + best * row->a], v = x[at.a + i * row->a], chosen = F_X(held, v);
            const X_t favoured = takes_last ? v : held;
            const int wins = chosen == favoured || unequal_X(favoured, favoured);
            if (wins == takes_last) best = i;
        }
        y[at.y] = best;
    }
}

/* Running totals by F along the row. */
static void accumulate_F_X(const axis *kept, const axis *row, int32_t exclusive, const X_t *start, const X_t *x, X_t *y) {
    place at;
    FOR_EACH(at, kept) {
        X_t total = *start;
        for (int32_t i = 0; i < row->size; i++) {
            const X_t next = F_X(total, x[at.a + i * row->a]);
            y[at.y + i * row->y] = exclusive ? total : next;
            total = next;
        }
    }
}

static X_t row_max_X(const axis *row, const X_t *x) {
    X_t top = x[0];
    for (int32_t i = 1; i < row->size; i++) top = max_X(top, x[i * row->a]);
    return top;
}

/* The sum of exp(x - top) over the row, less the 1 of the first greatest element, by Kahan's summation. */
static float other_weights(const axis *row, const float *x, float top) {
    float sum = 0, lost = 0;
    int has_top = 0;
    for (int32_t i = 0; i < row->size; i++) {
        const float below = x[i * row->a] - top;
        if (below == 0 && !has_top) {
            has_top = 1;
        } else {
            const float term = expf(below) - lost, next = sum + term;
            lost = next - sum - term;
            sum = next;
        }
    }
    return sum;
}

static void softmax_f32(const axis *kept, const axis *row, const float *x, float *y) {
    place at;
    FOR_EACH(at, kept) {
        const float top = row_max_f32(row, x + at.a), sum = 1 + other_weights(row, x + at.a, top);
        for (int32_t i = 0; i < row->size; i++) y[at.y + i * row->y] = expf(x[at.a + i * row->a] - top) / sum;
    }
}

static void log_softmax_f32(const axis *kept, const axis *row, const float *x, float *y) {
    place at;
    FOR_EACH(at, kept) {
        const float top = row_max_f32(row, x + at.a), log_sum = log1pf(other_weights(row, x + at.a, top));
        for (int32_t i = 0; i < row->size; i++) y[at.y + i * row->y] = x[at.a + i * row->a] - top - log_sum;
    }
}

/* 2^30 * exp(-steps * scale). The table has that for each of the four hexadecimal digits of `steps`. */
static int64_t softmax_weight(const int32_t *table, int32_t steps) {
    int64_t weight = table[steps & 15];
    while (steps >>= 4) {
        table += 16;
        weight = (weight * table[steps & 15] + (1 << 29)) >> 30;
    }
    return weight;
}

typedef struct {
    factor factor; /* 1 / the scale of the result */
    coding y;
} softmax_params;

static void softmax_X_Y(
    const axis *kept, const axis *row, const int32_t *table, const softmax_params *p, const X_t *x, Y_t *y
) {
    const factor finer = {p->factor.multiplier, p->factor.shift + 30};
    place at;
    FOR_EACH(at, kept) {
        const int32_t top = row_max_X(row, x + at.a);
        int64_t sum = 0;
        for (int32_t i = 0; i < row->size; i++) sum += softmax_weight(table, top - x[at.a + i * row->a]);
        for (int32_t i = 0; i < row->size; i++) {
            const int64_t share = divide_to_odd(softmax_weight(table, top - x[at.a + i * row->a]) << 30, sum);
            y[at.y + i * row->y] = (Y_t)requantize_wide(share, finer, &p->y);
        }
    }
}
