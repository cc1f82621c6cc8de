/* Moves the offset by one set of indices, or returns 0 if one is out of range. Those below 0 count from the end.
   For each of the `coordinates`, `a` is the step in the data and `b` is where its index lies in the set. */
static int follow_I(const axis *coordinates, const I_t *indices, int32_t *offset) {
    for (; coordinates->size; coordinates++) {
        const int64_t index = indices[coordinates->b];
        if (index < -coordinates->size || index >= coordinates->size) return 0;
        *offset += (int32_t)(index < 0 ? index + coordinates->size : index) * coordinates->a;
    }
    return 1;
}

/* Fails on an index out of range. */
static int gather_X_I(const axis *axes, const axis *coordinates, const X_t *x, const I_t *indices, X_t *y) {
    place at;
    FOR_EACH(at, axes) {
        int32_t offset = at.a;
        if (!follow_I(coordinates, indices + at.b, &offset)) return 1;
        y[at.y] = x[offset];
    }
    return 0;
}

static X_t second_X(X_t a, X_t b) {
    (void)a;
    return b;
}

/* Joins the updates by F with what y holds. Fails on an index out of range. */
static int scatter_F_X_I(const axis *axes, const axis *coordinates, const X_t *updates, const I_t *indices, X_t *y) {
    place at;
    FOR_EACH(at, axes) {
        int32_t offset = at.y;
        if (!follow_I(coordinates, indices + at.b, &offset)) return 1;
        y[offset] = F_X(y[offset], updates[at.a]);
    }
    return 0;
}

/* NaN counts as the greatest. */
static int exceeds_X(X_t a, X_t b) { return a > b || (unequal_X(a, a) && !unequal_X(b, b)); }

/* Whether element i of the row ranks before element j. Of two equal ones, the first does. */
static int ranks_before_X(const axis *row, int32_t largest, const X_t *x, int32_t i, int32_t j) {
    const X_t a = x[(largest ? i : j) * row->a], b = x[(largest ? j : i) * row->a];
    return exceeds_X(a, b) || (!exceeds_X(b, a) && i < j);
}

/* The first k of each row, in order. They are kept by insertion in `indices`, which lie as y does. */
static void top_k_X(const axis *kept, const axis *row, int32_t k, int32_t largest, const X_t *x, X_t *y, int64_t *indices) {
    place at;
    FOR_EACH(at, kept) {
        int64_t *best = indices + at.y;
        for (int32_t i = 0; i < row->size; i++) {
            int32_t rank = i < k ? i : k;
            for (; rank > 0 && ranks_before_X(row, largest, x + at.a, i, (int32_t)best[(rank - 1) * row->y]); rank--) {
                if (rank < k) best[rank * row->y] = best[(rank - 1) * row->y];
            }
            if (rank < k) best[rank * row->y] = i;
        }
        for (int32_t rank = 0; rank < k; rank++) y[at.y + rank * row->y] = x[at.a + best[rank * row->y] * row->a];
    }
}
